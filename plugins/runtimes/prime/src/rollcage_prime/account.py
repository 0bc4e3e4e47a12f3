"""Calls to Prime, with patience for rate limits and its errors put in the user's words."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

import prime_sandboxes as prime

import rollcage as rc

T = TypeVar("T")

BACKOFF_SECONDS = (1, 2, 4, 8, 16)
"""These come on top of the SDK's own three attempts."""
_SIGN_IN = "Set PRIME_API_KEY, or run `prime login`"
# The SDK gives a status only as text. The Connect protocol reports a bare 429 as `unavailable`.
_TOO_MANY = re.compile(r"^HTTP 429|\(resource_exhausted\)|Too Many Requests")
_QUOTA = re.compile("quota|concurren|(image|storage|sandbox|cpu|gpu|memory) limit", re.I)


class Account:
    """One client for the run, so that the SDK can batch the boxes' status polls."""

    def __init__(self) -> None:
        try:
            self.key: str = prime.Config().api_key
        except ValueError as error:
            raise rc.UsageError(f"Cannot read Prime's settings: {error}.") from None
        if not self.key:
            raise rc.UsageError(f"There is no key for Prime. {_SIGN_IN}.")
        self.client = prime.AsyncSandboxClient()
        self.notice: Callable[[str], None] = lambda _: None
        self.boxes: set[rc.Box] = set()
        """Those that are not yet destroyed."""
        self.has_created = False

    async def verify(self) -> None:
        try:
            await self.call(partial(self.client.list, per_page=1))
        except rc.BoxError as error:
            raise rc.UsageError(f"{error}.") from None

    async def call(self, request: Callable[[], Awaitable[T]], *, also: re.Pattern[str] | None = None) -> T:
        """Any failure is a `BoxError`, whose cause is the SDK's. `also` matches more errors to wait out."""
        delays = iter(BACKOFF_SECONDS)
        while True:
            try:
                return await _cancellable(request())
            except rc.RollcageError:
                raise
            except Exception as error:
                passes = _is_rate_limit(error) or (also and also.search(str(error)))
                if not (passes and (delay := next(delays, None))):
                    raise self._explained(error) from error
                if _is_rate_limit(error):
                    self.notice("Prime is limiting the rate of requests, so some are waiting.")
            await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def sandboxes(self, labels: Mapping[str, str]) -> dict[str, dict[str, str]]:
        """The labels, by id, of the live ones that have all these."""
        found, cursor = {}, None
        ask = partial(self.client.list, labels=as_list(labels), per_page=100, exclude_terminated=True)
        while True:
            page = await self.call(partial(ask, cursor=cursor))
            for sandbox in page.sandboxes:
                own = dict(label.partition("=")[::2] for label in sandbox.labels)
                if (
                    labels.items() <= own.items()
                ):  # The SDK does not say whether its filter is "all" or "any".
                    found[sandbox.id] = own
            if not (cursor := page.next_cursor):
                return found

    async def delete(self, id: str) -> None:
        try:
            await self.call(partial(self.client.delete, id))
        except rc.BoxError as error:
            if not str(error.__cause__).startswith("HTTP 404"):
                raise

    async def remove(self, labels: Mapping[str, str]) -> None:
        found = await self.sandboxes(labels)
        for outcome in await asyncio.gather(*map(self.delete, found), return_exceptions=True):
            if outcome:
                raise outcome

    def _explained(self, error: Exception) -> rc.BoxError:
        said = (str(error).replace(self.key, "***").strip().rstrip(".") or type(error).__name__)[:2000]
        if isinstance(error, prime.UnauthorizedError):
            return rc.BoxError(f"Prime refuses the key. {_SIGN_IN}", retryable=False, fatal=True)
        if isinstance(error, prime.PaymentRequiredError):
            return rc.BoxError(
                "Prime asks for payment. Add funds to the account", retryable=False, fatal=True
            )
        if _is_rate_limit(error):
            return rc.BoxError(
                f"Prime's rate limit did not lift ({said}). Lower runtime.creations_per_second"
            )
        if said.startswith("HTTP 4") and _QUOTA.search(said):
            return rc.BoxError(f"Prime's quota is used up ({said}). Lower -c, or raise the quota")
        if re.match("HTTP (400|403|422)", said):
            return rc.BoxError(f"Prime refuses the request: {said}", retryable=False)
        return rc.BoxError(f"a request to Prime failed: {said}")


def as_list(labels: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in labels.items()]


async def _cancellable(work: Awaitable[T]) -> T:
    """The SDK's RPCs use `wait_for`, which in Python 3.11 loses a cancel that comes with the reply."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()


def _is_rate_limit(error: Exception) -> bool:
    return bool(_TOO_MANY.search(str(error))) and not _QUOTA.search(str(error))
