#!/bin/bash
count=$(head -c 100 /app/count.txt)
echo "count.txt holds: $count"
if [ "$count" = 3 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
