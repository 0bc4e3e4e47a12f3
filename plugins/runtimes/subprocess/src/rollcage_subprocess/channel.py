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

    async def send(self, message: tuple[Any, ...], descriptors: Sequence[int] = ()) -> None:
        body = marshal.dumps(message)
        data = len(body).to_bytes(4, "big") + body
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
