"""Keeping the head and tail of long output, in flat memory."""


class CappedOutput:
    __slots__ = ("_head", "_limit", "_tail", "_total")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = b""
        self._tail = bytearray()
        self._total = 0

    @property
    def truncated(self) -> bool:
        return self._total > self._limit

    def add(self, data: bytes) -> None:
        self._total += len(data)
        half = self._limit // 2
        if (room := half - len(self._head)) > 0:
            self._head += data[:room]
            data = data[room:]
        self._tail += data
        del self._tail[: max(0, len(self._tail) - (self._limit - half))]

    def text(self) -> str:
        """Bytes that are not UTF-8 become U+FFFD."""
        mark = f"\n[... {self._total - self._limit} bytes cut ...]\n".encode() if self.truncated else b""
        return (self._head + mark + self._tail).decode(errors="replace")


def cap_text(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - limit} characters cut ...]\n{text[half - limit :]}"
