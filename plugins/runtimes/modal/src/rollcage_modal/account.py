"""Calls to Modal, with patience for rate limits and its errors put in the user's words."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

import modal
from modal import exception
from modal.config import config

import rollcage as rc

T = TypeVar("T")

BACKOFF_SECONDS = (1, 2, 4, 8, 16, 30)
"""The SDK waits by itself only if the refusal says for how long."""
_KEYS = ("token_id", "token_secret", "access_token", "oauth_refresh_token", "oauth_jwt_key")
_SIGN_IN = "Run `modal token new`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"
# Quotas and rate limits share one status.
_QUOTA = re.compile("quota|capacity|concurren|spend|billing|budget", re.I)


def keys() -> list[str]:
    return [value for name in _KEYS if (value := config.get(name))]


class Account:
    app: modal.App | None = None

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self.boxes: set[rc.Box] = set()
        """Those that are not yet destroyed."""
        self.has_created = False

    @classmethod
    async def connect(cls, app: str, create: bool, notice: Callable[[str], None]) -> Self:
        async def look_up() -> None:
            await self.call((await modal.Client.from_env.aio()).hello.aio)
            with suppress(*([] if create else [exception.NotFoundError])):
                self.app = await modal.App.lookup.aio(app, create_if_missing=create)

        self = cls(notice)
        try:
            await self.call(look_up)
        except rc.BoxError as error:
            raise rc.UsageError(f"{error}.") from None
        return self

    async def call(self, request: Callable[[], Awaitable[T]]) -> T:
        """Any failure is a `BoxError`, whose cause is the SDK's."""
        delays = iter(BACKOFF_SECONDS)
        while True:
            try:
                return await request()
            except rc.RollcageError:
                raise
            except Exception as error:
                if not (_is_rate_limit(error) and (delay := next(delays, None))):
                    raise _explained(error) from error
            self._notice("Modal is limiting the rate of requests, so some are waiting.")
            await asyncio.sleep(delay * random.uniform(0.5, 1))

    async def sandboxes(self, tags: Mapping[str, str]) -> list[modal.Sandbox]:
        """The running ones that have all these tags. The SDK does the paging."""

        async def every(app: modal.App) -> list[modal.Sandbox]:
            return [one async for one in modal.Sandbox.list.aio(app_id=app.app_id, tags=dict(tags))]

        return await self.call(partial(every, self.app)) if self.app else []

    async def terminate(self, sandbox: modal.Sandbox) -> None:
        try:
            await self.call(sandbox.terminate.aio)
        except rc.BoxError as error:
            if not isinstance(error.__cause__, exception.NotFoundError):
                raise
        finally:
            await self.call(sandbox.detach.aio)

    async def remove(self, tags: Mapping[str, str]) -> None:
        found = await self.sandboxes(tags)
        for outcome in await asyncio.gather(*map(self.terminate, found), return_exceptions=True):
            if outcome:
                raise outcome


def _is_rate_limit(error: Exception) -> bool:
    return isinstance(error, exception.ResourceExhaustedError) and not _QUOTA.search(str(error))


def _explained(error: Exception) -> rc.BoxError:
    said = (str(error).strip().rstrip(".") or type(error).__name__)[-2000:]
    if isinstance(error, exception.AuthError):
        problem = (
            f"Modal refuses the credentials ({said})" if keys() else "There are no credentials for Modal"
        )
        return rc.BoxError(f"{problem}. {_SIGN_IN}", retryable=False, fatal=True)
    if _is_rate_limit(error):
        return rc.BoxError(f"Modal's rate limit did not lift ({said}). Lower runtime.creations_per_second")
    if isinstance(error, exception.ResourceExhaustedError):
        return rc.BoxError(f"Modal's quota or capacity is used up ({said}). Lower -c, or raise the quota")
    if isinstance(error, exception.InvalidError | exception.PermissionDeniedError):
        return rc.BoxError(f"Modal refuses the request: {said}", retryable=False)
    if isinstance(error, exception.ImageBuildError):
        return rc.BoxError(said)
    return rc.BoxError(f"a request to Modal failed: {said}")
