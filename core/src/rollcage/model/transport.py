"""HTTP to one endpoint: httpx's interface on aiohttp's connections, with no ceiling on the pool."""

import urllib.request
from collections.abc import Mapping

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from rollcage.errors import ProviderError, UsageError

MAX_REPLY_BYTES = 2**27


class Transport:
    def __init__(self, url: str, connect_timeout: float, read_timeout: float) -> None:
        """Takes its proxy and certificates from the usual variables."""
        try:
            self._url = httpx.URL(url)
            proxy = _proxy_for(self._url)
            self._transport = AiohttpTransport(
                # Loading the certificates is slow, and plain HTTP has no use for them.
                verify=self._url.scheme == "https" or proxy is not None,
                proxy=proxy,
                # Servers commonly drop an idle connection at 5 s, and reusing it then would fail.
                limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
            )
        except (httpx.InvalidURL, ValueError) as error:
            raise UsageError(f"Cannot use client.base_url or its proxy: {error}") from None
        except OSError as error:
            raise UsageError(f"Cannot load the certificates that SSL_CERT_FILE names: {error}") from None
        self._timeouts = {"connect": connect_timeout, "read": read_timeout}
        self.where = str(self._url.copy_with(userinfo=b"", query=None))

    async def post(
        self, body: bytes, headers: Mapping[str, str], url: str | None = None
    ) -> tuple[int, Mapping[str, str], bytes]:
        """The status, lower-case headers and body of the reply. `url` is another route of the same server."""
        # httpx's client would double the cost of a call, to add cookies and redirects. Neither is wanted:
        # a redirect would take the prompt to a host that the user did not name.
        # Given a stream, it spends no time on the headers that aiohttp adds anyway.
        stream, extensions = httpx.ByteStream(body), {"timeout": self._timeouts}
        request = httpx.Request(
            "POST", url or self._url, stream=stream, headers=headers, extensions=extensions
        )
        request.read()
        try:
            response = await self._transport.handle_async_request(request)
            try:
                answered = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in response.headers.raw}
                return response.status_code, answered, await _read(response, "content-encoding" in answered)
            finally:
                await response.aclose()
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            raise no_answer(error, self.where, self._timeouts["read"]) from None

    async def close(self) -> None:
        await self._transport.aclose()


def no_answer(error: BaseException, where: str, read_timeout: float) -> ProviderError:
    cause = error
    while cause.__cause__ and not isinstance(cause, aiohttp.ClientError):
        cause = cause.__cause__
    if isinstance(cause, aiohttp.SocketTimeoutError):
        return ProviderError(f"{where} sent nothing for {read_timeout:g} s (client.read_timeout)")
    if isinstance(cause, aiohttp.ClientSSLError):
        message = f"TLS to {where} failed: {cause}. SSL_CERT_FILE can name your own authority."
        return ProviderError(message, retryable=False, fatal=True)
    if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        reason = getattr(cause, "os_error", "timed out")
        return ProviderError(f"cannot connect to {where}: {reason}", fatal=True)
    # The text of a response error holds the whole URL, with any key in it.
    detail = cause.message if isinstance(cause, aiohttp.ClientResponseError) else str(cause)
    return ProviderError(f"the connection to {where} broke: {detail or type(cause).__name__}")


async def _read(response: httpx.Response, is_encoded: bool) -> bytes:
    chunks, size = [], 0
    assert isinstance(response.stream, httpx.AsyncByteStream)
    async for chunk in response.aiter_bytes() if is_encoded else response.stream:
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise ProviderError(f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB", retryable=False)
        chunks.append(chunk)
    return b"".join(chunks)


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    if address.startswith("socks"):
        raise ValueError("SOCKS proxies are not supported; name an HTTP proxy, or add the host to NO_PROXY")
    return httpx.Proxy(address if "://" in address else f"http://{address}")
