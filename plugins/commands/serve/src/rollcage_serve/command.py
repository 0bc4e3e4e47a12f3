"""`rollcage serve`."""

import asyncio
import ipaddress
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

import rollcage as rc

TOKEN_VARIABLE = "ROLLCAGE_SERVE_TOKEN"
_MIN_TOKEN_LENGTH = 16


class Serve(rc.Command):
    """Serve rollouts over HTTP, for a trainer in another environment."""

    takes_config = True

    def configure(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", help=f"any other than loopback needs ${TOKEN_VARIABLE}"
        )
        parser.add_argument("--port", type=int, default=8750, help="0 takes a free one (default: 8750)")
        text = "the most rollouts that are accepted and not yet delivered (default: 4096)"
        parser.add_argument("--max-queue", type=int, default=4096, metavar="N", help=text)
        text = "a model server that a trainer may switch to"
        parser.add_argument("--allow-endpoint", action="append", default=[], metavar="URL", help=text)

    def run(self, arguments: Namespace, config: dict[str, Any]) -> int:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (token or is_loopback(arguments.host)):
            raise rc.UsageError(
                f"Serving on {arguments.host or 'every address'} needs a token in {TOKEN_VARIABLE}."
            )
        if token and len(token) < _MIN_TOKEN_LENGTH:
            raise rc.UsageError(
                f"The token in {TOKEN_VARIABLE} needs at least {_MIN_TOKEN_LENGTH} characters."
            )
        if not (0 <= arguments.port < 2**16 and arguments.max_queue > 0):
            raise rc.UsageError("--port takes 0 to 65535, and --max-queue a number above 0.")
        with suppress(asyncio.CancelledError):
            asyncio.run(_serve(arguments, config, token))
        return 130


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _serve(arguments: Namespace, config: dict[str, Any], token: str) -> None:
    from aiohttp import web

    from rollcage_serve.routes import Routes

    main = asyncio.current_task()
    assert main
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, lambda: main.cancelling() or main.cancel())
    async with rc.astream(arguments.tasks, **config) as stream:
        if stream.task_count is None:
            raise rc.UsageError("The taskset never ends. Say how many tasks to serve, with -n.")
        app = Routes(stream, token, arguments.max_queue, arguments.allow_endpoint).application()
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, arguments.host, arguments.port).start()
            except OSError as error:
                raise rc.UsageError(
                    f"Cannot listen on {arguments.host}:{arguments.port}: {error.strerror}."
                ) from None
            host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
            print(f"http://{host}:{runner.addresses[0][1]}", flush=True)
            print(f"Serving {stream.task_count:,} tasks. Ctrl-C stops it.", file=sys.stderr)
            await asyncio.Future()
        finally:
            await runner.cleanup()


@rc.hookimpl
def rollcage_command() -> type[rc.Command]:
    return Serve
