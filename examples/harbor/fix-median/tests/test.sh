#!/bin/bash
# The agent's code runs as nobody, so it can neither read the cases nor write the reward.
chmod 755 /logs/verifier
reward=1
while read -r expected numbers; do
    got=$(timeout 5 setpriv --reuid=65534 --regid=65534 --clear-groups python3 -I /app/median.py $numbers </dev/null)
    echo "$numbers: expected $expected, got $got"
    [ "${got%.0}" = "$expected" ] || reward=0
done <<'END'
2 3 1 2
9 10 9 8
2.5 1 2 3 4
END
echo $reward >/logs/verifier/reward.txt
