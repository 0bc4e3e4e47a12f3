"""The `http` client: any endpoint that speaks one of the dialects."""

import base64
import os
import re
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field, PositiveFloat, field_validator

from rollcage import __version__
from rollcage.errors import ProviderError, UsageError
from rollcage.model import failures
from rollcage.model.dialects import chat
from rollcage.model.sse import EventParser
from rollcage.records.codec import dumps, loads
from rollcage.specs.client import Client, Completion, Request
from rollcage.specs.hooks import hookimpl
from rollcage.specs.plugin import RunContext


class Http(Client):
    """Calls a model server over HTTP."""

    class Config(Client.Config):
        resumable = frozenset(
            {"base_url", "api_key_env", "headers", "stream", "connect_timeout", "read_timeout"}
        )

        base_url: str | None = None
        dialect: Literal["chat"] = "chat"
        api_key_env: str | None = None
        headers: dict[str, str] = Field(default_factory=dict)
        """`${NAME}` in a value stands for that variable."""
        body: dict[str, Any] = Field(default_factory=dict)
        stream: bool = False
        connect_timeout: PositiveFloat = 10
        read_timeout: PositiveFloat = 600

        @field_validator("base_url")
        @classmethod
        def _is_a_url(cls, url: str | None) -> str | None:
            if url is not None and not re.match(r"https?://[^/\s]", url.strip(), re.I):
                raise ValueError("it must start with http:// or https://")
            _ = urlsplit(url or "").port  # It raises for a bad one.
            return url and url.strip()

        @field_validator("body")
        @classmethod
        def _adds_only(cls, body: dict[str, Any]) -> dict[str, Any]:
            for name in body.keys() & {"model", "messages", "input", "stream"}:
                raise ValueError(f"it cannot set '{name}', or the trace would not show what was sent")
            return body

        @field_validator("api_key_env")
        @classmethod
        def _is_a_name(cls, name: str | None) -> str | None:
            if name is not None and not re.fullmatch(r"[A-Za-z_]\w{0,39}|[A-Z_][A-Z0-9_]*", name):
                raise ValueError("it takes the name of a variable, not the key itself")
            return name

    config: Config
    _transport = None
    _max_tokens_field = "max_tokens"

    async def start(self, run: RunContext) -> None:
        config = self.config
        if not config.base_url:
            raise UsageError("No server is named. Give --base-url URL, or use --client local.")
        self._secrets: list[str] = []
        self.secrets = self._secrets
        self._headers = self._own_headers(config.base_url)

        from rollcage.model import transport

        self._chunks = transport.chunks
        url = endpoint_url(config.base_url, chat.ROUTE)
        self._transport = transport.Transport(url, config.connect_timeout, config.read_timeout)

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()

    async def complete(self, request: Request) -> Completion:
        body = chat.encode_request(request, stream=self.config.stream) | self.config.body
        if "max_tokens" in body:
            body[self._max_tokens_field] = body.pop("max_tokens")
        try:
            return await self._post(body, {"x-session-id": request.session_id, **self._headers})
        except ProviderError as error:
            if "max_tokens" in body and re.search(r"Use '?max_completion_tokens", str(error)):
                self._max_tokens_field = "max_completion_tokens"  # OpenAI's newer models
                return await self.complete(request)
            error.args = (self._scrub(str(error)) + self._advice(error.status),)
            raise

    async def _post(self, body: dict[str, Any], headers: dict[str, str]) -> Completion:
        assert self._transport, "the client has not been started"
        where = self._transport.where
        async with self._transport.post(dumps(body), headers) as response:
            data = b"".join([chunk async for chunk in self._chunks(response)])
        if response.status_code >= 300:
            text = response.headers.get("location") or self._text(data)
            raise failures.from_status(response.status_code, text, response.headers, where)
        try:
            if "text/event-stream" in response.headers.get("content-type", ""):
                parser = EventParser()
                return chat.decode_reply(chat.assemble(parser.feed(data) + parser.end()))
            return chat.decode_reply(loads(data))
        except chat.Reported as error:
            text = self._text(dumps(error.body))
            message = f"{where} reported an error: {failures.excerpt(text)}"
            raise failures.as_overflow(text, message) or ProviderError(message) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            reason = error if isinstance(error, chat.Incomplete) else "it is not in the chat dialect"
            start = " ".join(self._text(data)[:300].split())
            raise ProviderError(f"bad reply from {where}: {reason}. It starts: {start!r}") from None

    def _own_headers(self, base_url: str) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": f"rollcage/{__version__}"}
        if (url := urlsplit(base_url)).username:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}"
            headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        if name := self.config.api_key_env:
            headers["authorization"] = f"Bearer {self._secret(name, 'client.api_key_env')}"
        for name, value in self.config.headers.items():
            headers[name.lower()] = re.sub(r"\$\{(\w+)\}", lambda m: self._secret(m[1], "a header"), value)
        for name, value in headers.items():
            if not (re.fullmatch(r"[a-z0-9_.-]+", name) and value.isascii() and value.isprintable()):
                raise UsageError(f"The header '{name}' holds a character that HTTP does not allow.")
            if re.search("auth|key|token|secret|cookie", name):
                self._secrets.append(value.rpartition(" ")[2])
        return headers

    def _secret(self, variable: str, user: str) -> str:
        if not (value := os.environ.get(variable, "").strip()):
            raise UsageError(f"The variable {variable} is not set, and {user} names it.")
        self._secrets.append(value)
        return value

    def _text(self, data: bytes) -> str:
        # Scrubbed before it is cut, which could leave half a key.
        return self._scrub(data[:20_000].decode(errors="replace"))

    def _scrub(self, text: str) -> str:
        for secret in self._secrets:
            if len(secret) >= 4:
                text = text.replace(secret, "<secret>")
        return text

    def _advice(self, status: int | None) -> str:
        if status == 404:
            return " (check --base-url and the model's name)"
        if status not in (401, 403):
            return ""
        if self.config.api_key_env:
            return f" (check the key in {self.config.api_key_env})"
        return " (to send a key, name its variable: -s client.api_key_env=NAME)"


def endpoint_url(base_url: str, route: str) -> str:
    """The route under a base URL, with `/v1` added unless the path has a version or is the whole URL."""
    url = urlsplit(base_url)
    path = url.path.rstrip("/")
    if not path.endswith(f"/{route}"):
        version = "" if re.search(r"/v\d+((alpha|beta)\d*)?(/|$)", path) else "/v1"
        path = f"{path}{version}/{route}"
    return url._replace(netloc=url.netloc.rpartition("@")[2], path=path, fragment="").geturl()


@hookimpl
def rollcage_client() -> type[Client]:
    return Http
