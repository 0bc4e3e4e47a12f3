"""The runner's end of a socket to a keeper."""

import asyncio
import errno
import marshal
import socket
from collections.abc import Sequence
from typing import Any

import rollcage as rc


class Channel:
    def __init__(self, ours: socket.socket) -> None:
        ours.setblocking(False)
        self.socket = ours
        self._sending = asyncio.Lock()
        self._senders = 0

    async def send(self, message: tuple[Any, ...], descriptors: Sequence[int] = ()) -> None:
        self._senders += 1
        try:
            await self._send(_framed(message), descriptors)
        finally:
            self._senders -= 1

    async def _send(self, data: bytes, descriptors: Sequence[int]) -> None:
        async with self._sending:
            sent = 0
            try:
                while sent < len(data):
                    try:
                        sent += socket.send_fds(self.socket, [data[sent:]], () if sent else descriptors)
                    except OSError as error:
                        if error.errno not in (errno.EAGAIN, errno.ETOOMANYREFS, errno.ENOBUFS):
                            raise
                        await asyncio.sleep(0.005)
            except OSError as error:
                raise rc.BoxError(f"the box is closed, or its keeper has died: {error.strerror}") from None
            finally:
                if 0 < sent < len(data):
                    self.socket.shutdown(socket.SHUT_WR)  # Nothing can follow half a message.

    def send_now(self, message: tuple[Any, ...]) -> bool:
        """Send a short message, unless that would mean a wait or the keeper has died."""
        data = _framed(message)
        try:
            return not self._senders and self.socket.send(data) == len(data)
        except OSError:
            return False


def _framed(message: tuple[Any, ...]) -> bytes:
    body = marshal.dumps(message)
    return len(body).to_bytes(4, "big") + body
