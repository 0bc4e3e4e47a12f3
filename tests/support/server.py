"""A model server on a real socket. It is the only stand-in that the tests use."""

import asyncio
import inspect
import json
import threading
import time
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    time: float
    transport: asyncio.Transport | None = None

    @property
    def prompt(self):
        return next(m["content"] for m in self.body["messages"] if m["role"] == "user")

    @property
    def turn(self):
        return sum(m["role"] == "assistant" for m in self.body["messages"])


def call(name, arguments, id="call_1"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def chat(content=None, *calls, finish=None, **more):
    message = {"role": "assistant", "content": content, **({"tool_calls": calls} if calls else {}), **more}
    choice = {"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    return {"model": "served", "choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def failure(status, message="it failed", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def events(*chunks):
    text = "".join(f"data: {c if isinstance(c, str) else json.dumps(c)}\n\n" for c in chunks)
    return web.Response(text=text, content_type="text/event-stream")


class ModelServer:
    """`answer(seen)` gives text, a JSON body or a response. It may be async."""

    def __init__(self, ssl=None):
        self.seen = []
        self.answer = lambda seen: "42"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = self._run(self._start(ssl))
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}/v1"

    def script(self, *answers):
        """One answer for each request, in order. The last repeats."""
        first = len(self.seen) + 1

        def answer(seen):
            chosen = answers[min(len(self.seen) - first, len(answers) - 1)]
            return chosen() if callable(chosen) else chosen

        self.answer = answer

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, ssl):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=ssl, backlog=2048).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = json.loads(await request.read())
        seen = Seen(request.raw_path, headers, body, time.monotonic(), request.transport)
        self.seen.append(seen)
        answer = self.answer(seen)
        answer = await answer if inspect.isawaitable(answer) else answer
        answer = chat(answer) if isinstance(answer, str) else answer
        return web.json_response(answer) if isinstance(answer, dict) else answer
