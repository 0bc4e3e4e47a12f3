"""A server on the host for a box to reach."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

ECHO_CLIENT = 'exec 3<>"/dev/tcp/$0/$1"; cat sent >&3 & head -c "$2" <&3 > received'
"""For bash, with a host, a port and a size. It sends the file `sent`, and keeps what comes back."""


@asynccontextmanager
async def echo_server() -> AsyncIterator[int]:
    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
