"""The life of a rollout: open the box, set up, let the agent work, score, close."""

import asyncio
import copy
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from rollcage.config.settings import Settings
from rollcage.engine.behaviour import Behaviour, harness_tools
from rollcage.engine.boxes import Boxes
from rollcage.engine.connections import Connections
from rollcage.engine.ending import stop_reason
from rollcage.engine.rollout import Rollout
from rollcage.engine.scoring import Scorer
from rollcage.engine.tools import Toolbox
from rollcage.engine.usercode import UserCode
from rollcage.errors import (
    BoxError,
    ContextOverflow,
    HarnessError,
    LimitReached,
    RolloutError,
    TaskError,
    describe,
)
from rollcage.mcp.servers import all_ready
from rollcage.mcp.tools import by_name
from rollcage.model.endpoint import Endpoint
from rollcage.model.session import Model, ModelSession
from rollcage.records.codec import plain
from rollcage.records.task import BoxSpec, Task
from rollcage.records.trace import Stop, Trace
from rollcage.specs.client import Client
from rollcage.specs.deadline import Deadline, Expired
from rollcage.specs.harness import Harness
from rollcage.specs.mcp_server import McpServer
from rollcage.specs.runtime import Runtime

if TYPE_CHECKING:
    from rollcage.mcp.session import Session


class Agent:
    """A harness, a runtime and a client, already started, with the limits that they work under."""

    def __init__(
        self,
        settings: Settings,
        behaviour: Behaviour,
        plugins: tuple[Harness, Runtime | None, Client],
        notice: Callable[[str], None],
    ) -> None:
        self.harness, runtime, client = plugins
        self.behaviour = behaviour
        self.limits = limits = settings.limits
        sampling = settings.sampling.model_dump(exclude_none=True)
        self.model = Model(settings.model or "", Endpoint(client), sampling, limits.turns, limits.tokens)
        self.code = UserCode(notice)
        self.scorer = Scorer(behaviour, self.code, limits.scoring_seconds)
        self.phases: Counter[str] = Counter()
        """How many rollouts are in each phase."""
        self._boxes = Boxes(runtime, limits.setup_seconds, notice) if runtime else None
        self._connections = Connections()
        self._always_boxed = self.harness.box != "unused" or behaviour.wants_box
        self._tools = harness_tools(self.harness, has_box=runtime is not None) | behaviour.tools
        self._tool_owners = behaviour.tool_owners(self.harness, has_box=runtime is not None)

    async def aclose(self) -> None:
        self.code.close()
        await self._connections.close()
        if self._boxes:
            await self._boxes.all_closed()

    async def run(self, task: Task, index: int = 0) -> Trace:
        """A failure that is not the agent's own is returned as `trace.error`, with no reward."""
        trace, task = Trace(), _own_copy(task)
        phase = _Phases(trace, self.phases)
        offered: dict[str, Any] = {"task": task, "trace": trace, "box": None, "state": trace.state}
        opening = None
        sessions: list[Session] = []
        try:
            servers = self.behaviour.servers.of(task)
            has_boxed_server = bool(servers) and any(server.where == "box" for server in servers.values())
            if self._boxes and (self._always_boxed or task.box or has_boxed_server):
                phase.enter("box")
                opening = self._boxes.open(task.box or BoxSpec())
                offered["box"] = await asyncio.shield(opening)
            phase.enter("setup")
            clock = Deadline(self.limits.seconds)
            rollout = offered["rollout"] = Rollout(
                task=task,
                index=index,
                model=ModelSession(self.model, trace, clock, index),
                tools=Toolbox(
                    self._tools, self.code, offered, self.limits.tool_seconds, self.limits.tool_output
                ),
                box=offered["box"],
                limits=self.limits,
                state=trace.state,
                trace=trace,
                _connections=self._connections,
            )
            try:
                await self._set_up(rollout, offered, servers, sessions)
                phase.enter("agent")
                trace.stop = await self._work(rollout, clock)
            finally:
                self._connections.revoke(rollout)
            for session in sessions:
                await session.check()
            phase.enter("scoring")
            await self.scorer.score(trace, offered)
            if rollout.box and rollout.box.failure:
                raise rollout.box.failure
        except RolloutError as error:
            trace.error, trace.reward, trace.rewards = error.record(phase.name), None, {}
        finally:
            offered.clear()  # It is part of a cycle, which would keep the trace until a full collection.
            phase.enter("")
            closing: asyncio.Future[Any] | None = (
                self._boxes.close(opening) if self._boxes and opening else None
            )
            if own := [session for session in sessions if not session.server.shared]:
                for session in own:
                    session.close()
                closing = asyncio.gather(*(session.life for session in own), *([closing] if closing else []))
        if closing:
            phase.enter("close")
            try:
                await asyncio.shield(closing)
            except asyncio.CancelledError:
                pass  # The work is finished, so it is returned. The caller sees `Task.cancelling()`.
            finally:
                phase.enter("")
        if trace.state:
            trace.state = plain(trace.state)
        return trace

    async def _set_up(
        self,
        rollout: Rollout,
        offered: dict[str, Any],
        servers: Mapping[str, McpServer],
        sessions: list["Session"],
    ) -> None:
        """Each server that is opened is added to `sessions`, for the caller to close."""
        if setup := self.behaviour.setup:
            await self._step(TaskError, "setup()", self.code.call(setup, offered, self.limits.setup_seconds))
        if type(self.harness).setup is not Harness.setup:
            await self._step(HarnessError, "the harness's setup", self.harness.setup(rollout))
        if servers:
            await self._step(TaskError, "starting the MCP servers", self._serve(rollout, servers, sessions))
        if rollout.box and rollout.task.box and (network := rollout.task.box.network):
            await self._step(BoxError, "applying the network policy", rollout.box.set_network(network))
            rollout.box.network = network

    async def _serve(
        self, rollout: Rollout, servers: Mapping[str, McpServer], sessions: list["Session"]
    ) -> None:
        for name, server in servers.items():
            sessions.append(self.behaviour.servers.open(name, server, rollout.box))
        await all_ready(sessions)
        rollout.tools.add(by_name(sessions, self._tool_owners))

    async def _step(self, blame: type[RolloutError], name: str, work: Awaitable[object]) -> None:
        seconds = self.limits.setup_seconds
        try:
            with Deadline(seconds):
                await work
        except Expired:
            raise blame(f"{name} timed out after {seconds:g} s (limits.setup_seconds)") from None
        except RolloutError:
            raise
        except Exception as error:
            raise blame(f"{name} failed: {describe(error)}") from error

    async def _work(self, rollout: Rollout, clock: Deadline) -> Stop:
        """Run the harness. Return why it stopped if it can be graded, and raise if it cannot."""
        crash: BaseException | None = None
        try:
            with clock:
                await self.harness.run(rollout)
        except (Expired, LimitReached, ContextOverflow):
            pass
        except RolloutError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            crash = error
        refusal = self._connections.revoke(rollout)
        if crash and refusal and not rollout.model.is_over:
            raise HarnessError(f"the harness crashed after {refusal}", retryable=False) from crash
        return stop_reason(rollout, clock.expired, crash)


def _own_copy(task: Task) -> Task:
    """A task is frozen, but not its dicts and lists. What one rollout does to those must stay with it."""
    own = copy.copy(task)
    for name, value in vars(task).items():
        if name != "prompt" and not isinstance(value, str | int | float | None):
            with suppress(Exception):  # A lock or a connection cannot be copied, and is meant to be shared.
                vars(own)[name] = {} if isinstance(value, dict) and not value else copy.deepcopy(value)
    return own


class _Phases:
    """Times a rollout's phases, and keeps the count that the display shows."""

    __slots__ = ("_counts", "_since", "_trace", "name")

    def __init__(self, trace: Trace, counts: Counter[str]) -> None:
        self._trace, self._counts = trace, counts
        self._since = 0.0
        self.name = ""

    def enter(self, name: str) -> None:
        now = monotonic()
        if self.name:
            self._trace.timings[self.name] = round(now - self._since, 4)
            self._counts[self.name] -= 1
        if name:
            self._counts[name] += 1
        self.name, self._since = name, now
