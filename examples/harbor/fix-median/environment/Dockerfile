FROM python:3.11-slim
WORKDIR /app
RUN printf '%s\n' 'import sys' 'numbers = sorted(sys.argv[1:])' 'print(numbers[len(numbers) // 2])' >median.py
