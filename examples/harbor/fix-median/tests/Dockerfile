FROM python:3.11-slim
COPY test.sh /tests/
RUN chmod 700 /tests
