FROM debian:bookworm-slim
RUN useradd --create-home writer
WORKDIR /home/writer
