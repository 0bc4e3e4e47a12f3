"""Listening on loopback until the user stops it."""

import asyncio
import os
import signal
import sys
import threading
import webbrowser
from collections.abc import Sequence

from aiohttp import web

import rollcage as rc
from rollcage_view.library import Library
from rollcage_view.routes import Routes

_HOST = "127.0.0.1"


def serve(library: Library, ports: Sequence[int], *, opens_browser: bool) -> None:
    """On the first of `ports` that is free."""
    # Unlike `asyncio.run`, this does not wait at the end for a thread that is reading a big run.
    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(_serve(library, ports, opens_browser))
    finally:
        loop.close()


async def _serve(library: Library, ports: Sequence[int], opens_browser: bool) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    app = Routes(library).application()
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _listen(runner, ports)
        print(url := f"http://{_HOST}:{runner.addresses[0][1]}/", flush=True)
        count = len(library.folders())
        print(f"Showing {count:,} run{'s' * (count != 1)}. Ctrl-C stops it.", file=sys.stderr)
        if opens_browser and _has_browser():
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        await stopped.wait()
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, ports: Sequence[int]) -> None:
    for port in ports:
        try:
            return await web.TCPSite(runner, _HOST, port).start()
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise rc.UsageError(f"Cannot listen on {_HOST}:{port}: {reason}. --port 0 takes a free one.")


def _has_browser() -> bool:
    """With no display, `webbrowser` would start one in the terminal, which cannot show the page."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
