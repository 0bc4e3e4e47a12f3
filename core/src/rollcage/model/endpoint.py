"""A client as a run's rollouts share it: one queue, one back-off, and retries."""

import asyncio
import math
import random
import re
from dataclasses import replace
from time import monotonic

from rollcage.errors import ContextOverflow, LimitReached, ProviderError, describe
from rollcage.model.prices import Prices
from rollcage.records.spent import Spent
from rollcage.records.trace import Attempt, Call
from rollcage.specs.client import Client, Completion, Request
from rollcage.specs.deadline import Deadline

MAX_RETRY_AFTER = 900.0


class Endpoint:
    def __init__(self, client: Client, model: str, table: str = "client") -> None:
        self.client, self.model, self._table = client, model, table
        self.policy_version: str | None = None
        self.default_version: str | None = None
        """For tokens of which neither the trainer nor the server says the version."""
        limit = client.config.max_concurrent
        self._slots = asyncio.Semaphore(limit) if limit else None
        self._closed_until = 0.0
        self._answered = 0
        self._prices = Prices()
        self.spent = Spent()
        self._in_flight: list[Client] = []
        self.trouble = ""
        """Why a call is being tried again. It is cleared by the next that succeeds."""

    async def complete(self, request: Request, call: Call, clock: Deadline) -> Completion:
        """Note each failed attempt on `call`. Only the attempt that succeeds costs the agent time."""
        retries, answered = 0, self._answered
        while True:
            if self._slots or self._closed_until:
                with clock.paused():
                    await self._take_turn()
            started, client = monotonic(), self.client
            request.model, version = self.model, self.policy_version  # A trainer may have moved them on.
            self._in_flight.append(client)
            try:
                completion = await client.complete(request)
                if not isinstance(completion, Completion):
                    raise TypeError(f"complete() returned {type(completion).__name__}, not a Completion")
            except ProviderError as error:
                failure = error
                name_table(failure, client, self._table)
            except (asyncio.CancelledError, LimitReached):  # A replay ends where its recording timed out.
                call.seconds = round(monotonic() - started, 4)
                raise
            except Exception as error:
                raise ProviderError(f"the client failed: {describe(error)}", retryable=False) from error
            else:
                call.seconds, self.trouble = round(monotonic() - started, 4), ""
                self._answered += 1
                self._count(completion, client, request.model)
                if tokens := completion.tokens:
                    version = version or tokens.policy_version or self.default_version
                    completion.tokens = tokens.model_copy(update={"policy_version": version})
                return completion
            finally:
                self._in_flight.remove(client)
                if self._slots:
                    self._slots.release()

            lost = monotonic() - started
            clock.extend(lost)
            if failure.status == 403 and self._answered:
                failure.fatal = False  # The key works, so it is this prompt that is refused.
            if failure.status == 429 and self._answered > answered:
                retries = 0  # The limit lets calls through, and this one's turn will come.
            answered = self._answered
            shorter = _fit(request, failure)
            wait = 0.0 if shorter else self._wait(failure, retries)
            call.failed_attempts.append(
                Attempt(error=str(failure), status=failure.status, seconds=round(lost, 4), waited=wait or 0)
            )
            if shorter:
                request, call.sampling = shorter, shorter.sampling
            elif wait is None:
                raise failure
            else:
                retries, self.trouble = retries + 1, str(failure)
                with clock.paused():
                    await asyncio.sleep(wait)

    def uses(self, client: Client) -> bool:
        return client is self.client or client in self._in_flight

    def _count(self, completion: Completion, client: Client, model: str) -> None:
        usage = completion.usage
        if usage and (usd := self._prices.of(usage, client, completion.model, model)) is not None:
            usage = completion.usage = usage.model_copy(update={"usd": round(usd, 12)})
        self.spent += Spent.of(vars(usage) if usage else None)

    async def _take_turn(self) -> None:
        while True:
            while (wait := self._closed_until - monotonic()) > 0:
                await asyncio.sleep(wait * random.uniform(1, 1.05))  # not all in the same instant
            if self._slots:
                await self._slots.acquire()
            if self._closed_until <= monotonic():
                self._closed_until = 0.0
                return
            if self._slots:
                self._slots.release()

    def _wait(self, failure: ProviderError, retries: int) -> float | None:
        """Seconds until the next attempt, or None to give up. A rate limit holds back every rollout."""
        wait = failure.retry_after
        if not failure.retryable or (wait or 0) > MAX_RETRY_AFTER:
            return None
        if wait is None:
            wait = round(min(0.5 * 2 ** min(retries, 10), 30) * random.uniform(0.75, 1.25), 3)
        if failure.retry_after is not None or failure.status == 429:
            self._closed_until = max(self._closed_until, monotonic() + wait)
        return wait if retries < self.client.config.retries else None


def name_table(error: Exception, client: Client, table: str) -> None:
    """A client's advice names keys under `client`. Those of a role's own client are in another table."""
    if table != "client":
        options = "|".join(type(client.config).model_fields)
        text = re.sub(rf"(?<![\w./])client(?=\.({options})\b)", lambda _: table, str(error))
        text = text.replace("--base-url URL", f"-s {table}.base_url=URL")
        error.args = (text.replace("--base-url", f"{table}.base_url").replace("--client ", f"-s {table}="),)


def _fit(request: Request, failure: ProviderError) -> Request | None:
    """The request with a smaller `max_tokens`, if the prompt fits the window and only that did not."""
    if isinstance(failure, ContextOverflow) and failure.window and failure.prompt is not None:
        room = failure.window - failure.prompt
        if 0 < room < request.sampling.get("max_tokens", math.inf):  # A dialect may have a default.
            return replace(request, sampling={**request.sampling, "max_tokens": room})
    return None
