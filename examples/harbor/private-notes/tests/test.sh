#!/bin/bash
file=/home/writer/notes.txt content=0 private=0
[ "$(head -c 100 $file)" = 'buy milk' ] && content=1
[ "$(stat -c '%U %a' $file)" = 'writer 600' ] && private=1
echo "{\"reward\": $((content * private)), \"content\": $content, \"private\": $private}" >/logs/verifier/reward.json
