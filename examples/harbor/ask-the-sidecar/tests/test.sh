#!/bin/bash
if [ "$(head -c 100 /app/total.txt)" = 507 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
