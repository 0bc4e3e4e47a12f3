services:
  main:
    depends_on: [stock]
  stock:
    image: python:3.11-slim
    init: true
    working_dir: /srv
    command:
      - sh
      - -c
      - |
        echo '{"bolts": 120, "nuts": 75, "washers": 312}' >stock.json
        exec python3 -m http.server 8000
