#!/bin/bash
python3 >/app/total.txt <<'END'
import json
from urllib.request import urlopen

print(sum(json.load(urlopen("http://stock:8000/stock.json")).values()))
END
