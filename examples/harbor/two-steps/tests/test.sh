#!/bin/bash
if cmp /tests/expected.txt /srv/sorted.txt; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
