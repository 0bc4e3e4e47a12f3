"""The life of a rollout: open the box, set up, let the agent work, score, close."""

import asyncio
import copy
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from rollcage.engine.rollout import Rollout
from rollcage.engine.tools import Toolbox
from rollcage.errors import BoxError, HarnessError, RolloutError, TaskError, describe
from rollcage.mcp.servers import all_ready
from rollcage.mcp.tools import by_name
from rollcage.model.session import ModelSession
from rollcage.records.codec import plain
from rollcage.records.task import BoxSpec, Network, Task
from rollcage.records.trace import Stop, Trace
from rollcage.specs.box import Box
from rollcage.specs.deadline import Deadline, Expired
from rollcage.specs.harness import Harness
from rollcage.specs.mcp_server import McpServer

if TYPE_CHECKING:
    from rollcage.engine.agent import Agent
    from rollcage.mcp.session import Session

T = TypeVar("T")


class Lifecycle:
    def __init__(self, agent: "Agent", task: Task, index: int) -> None:
        self._agent, self._task, self._index = agent, _own_copy(task), index
        self._limits = agent.limits.for_task(task)
        self._trace = trace = Trace()
        self._offered: dict[str, Any] = {"task": self._task, "trace": trace, "state": trace.state}
        self._offered |= {"box": None, "boxes": agent.boxes, "artifacts": None}
        self._box: Box | None = None
        self._spec: BoxSpec | None = None
        self._opening: asyncio.Task[Box] | None = None
        self._end_turn: Callable[[], None] | None = None
        self._sessions: list[Session] = []
        self._phase, self._since = "", 0.0

    async def run(self) -> Trace:
        trace = self._trace
        try:
            await self._live()
        except RolloutError as error:
            failure = (self._box and self._box.failure) or error  # The box's death explains the rest.
            trace.error, trace.reward, trace.rewards = failure.record(self._phase), None, {}
        finally:
            self._enter("")
            closing = self._release()
        if closing:
            self._enter("close")
            try:
                await asyncio.shield(asyncio.gather(*closing))
            except asyncio.CancelledError:
                pass  # The work is finished, so it is returned. The caller sees `Task.cancelling()`.
            finally:
                self._enter("")
        if trace.state:
            trace.state = plain(trace.state)
        return trace

    async def _live(self) -> None:
        agent, trace = self._agent, self._trace
        servers = agent.behaviour.servers.of(self._task)
        if agent.boxes:
            await self._open_box(bool(servers) and any(server.where == "box" for server in servers.values()))
        self._enter("setup")
        rollout = self._rollout()
        try:
            await self._set_up(rollout, servers)
            if not (agent.behaviour.next_step and await self._take_steps(rollout)):
                trace.stop = await self._act(rollout, self._spec)
        finally:
            agent.connections.revoke(rollout)
        await agent.scorer.score(trace, self._offered, self._limits.scoring_seconds)
        if self._box and self._box.failure:
            raise self._box.failure

    async def _open_box(self, for_a_server: bool) -> None:
        agent = self._agent
        assert agent.boxes
        specs = agent.behaviour.box_specs(self._task)
        if specs or agent.always_boxed or for_a_server:
            spec = self._spec = agent.boxes.adapt(specs[0] if specs else BoxSpec())
            if turn := agent.boxes.admit(spec):
                self._enter("build")
                self._end_turn = await turn
            if build := agent.boxes.build(spec):
                self._enter("build")
                await build
            self._enter("box")
            self._opening = agent.boxes.start_opening(spec, self._limits.setup_seconds)
            self._box = self._offered["box"] = await asyncio.shield(self._opening)

    def _rollout(self) -> Rollout:
        agent, trace, limits = self._agent, self._trace, self._limits
        if agent.behaviour.wants_artifacts:
            self._offered["artifacts"] = self._artifacts_folder()
        rollout = self._offered["rollout"] = Rollout(
            task=self._task,
            index=self._index,
            model=ModelSession(agent.model, trace, self._index),
            tools=Toolbox(agent.tools, agent.code, self._offered, limits.tool_seconds, limits.tool_output),
            box=self._box,
            limits=limits,
            state=trace.state,
            trace=trace,
            _connections=agent.connections,
        )
        return rollout

    async def _set_up(self, rollout: Rollout, servers: Mapping[str, McpServer]) -> None:
        agent = self._agent
        if setup := agent.behaviour.setup:
            call = agent.code.call(setup, self._offered, self._limits.setup_seconds)
            await self._bounded(TaskError, "setup()", call)
        if type(agent.harness).setup is not Harness.setup:
            await self._bounded(HarnessError, "the harness's setup", agent.harness.setup(rollout))
        if servers:
            for name, server in servers.items():
                self._sessions.append(agent.behaviour.servers.open(name, server, self._box))
            await self._bounded(TaskError, "starting the MCP servers", all_ready(self._sessions))
            rollout.tools.add(by_name(self._sessions, agent.tool_owners))

    async def _take_steps(self, whole: Rollout) -> bool:
        """Give the agent each step that the taskset names. Return whether there was any."""
        agent, function, stops = self._agent, self._agent.behaviour.next_step, []
        assert function
        seconds = self._limits.setup_seconds + self._limits.scoring_seconds
        while step := await self._bounded(
            TaskError, "next_step()", agent.code.call(function, self._offered, seconds), seconds
        ):
            if not isinstance(step, Task):
                raise TaskError(f"next_step() returned {type(step).__name__}, not a Task", retryable=False)
            spec = agent.boxes.adapt(step.box) if agent.boxes and step.box else self._spec
            box = self._box.as_user(spec.user) if self._box and spec else None
            rollout = replace(whole, task=step, box=box, limits=agent.limits.for_task(step))
            self._offered |= {"rollout": rollout, "box": box}
            stops.append(await self._act(rollout, spec))
            self._offered["box"] = self._box
            self._trace.stop = next((stop for stop in stops if stop != "done"), "done")
        return bool(stops)

    async def _act(self, rollout: Rollout, spec: BoxSpec | None) -> Stop:
        if rollout.box and spec:
            await self._apply(spec.network)
            rollout.box.network = spec.network or spec.setup_network or Network()
        self._enter("agent")
        clock = Deadline(rollout.limits.seconds)
        rollout.model.begin(clock)
        stop = await self._agent.work(rollout, clock)
        for session in self._sessions:
            await session.check()
        self._enter("scoring")
        if spec:
            await self._apply(spec.scoring_network)
        return stop

    async def _apply(self, network: Network | None) -> None:
        if network and self._box:
            await self._bounded(BoxError, "applying the network policy", self._box.set_network(network))

    async def _bounded(
        self, blame: type[RolloutError], name: str, work: Awaitable[T], seconds: float | None = None
    ) -> T:
        seconds = seconds or self._limits.setup_seconds
        try:
            with Deadline(seconds):
                return await work
        except Expired:
            raise blame(f"{name} timed out after {seconds:g} s (limits.setup_seconds)") from None
        except RolloutError:
            raise
        except Exception as error:
            raise blame(f"{name} failed: {describe(error)}") from error

    def _artifacts_folder(self) -> Path:
        try:
            if not self._agent.folder:
                return Path(tempfile.mkdtemp(prefix="rollcage-artifacts-"))
            (folder := self._agent.folder.absolute() / "artifacts" / self._trace.id).mkdir(parents=True)
        except OSError as error:
            raise TaskError(f"cannot create a folder for artifacts: {error.strerror}", fatal=True) from None
        return folder

    def _release(self) -> list[Awaitable[object]]:
        """Start closing all that the rollout holds. No cancellation stops that."""
        if (artifacts := self._offered["artifacts"]) and not self._agent.folder:
            shutil.rmtree(artifacts, ignore_errors=True)
        elif artifacts:
            try:
                artifacts.rmdir()
            except OSError:
                self._trace.artifacts = f"artifacts/{self._trace.id}"
        self._offered.clear()  # It is part of a cycle, which would keep the trace until a full collection.
        closing: list[Awaitable[object]] = []
        if self._opening and self._agent.boxes:
            closing.append(closed := self._agent.boxes.close(self._opening))
            if end_turn := self._end_turn:
                closed.add_done_callback(lambda _: end_turn())
        elif self._end_turn:
            self._end_turn()
        for session in self._sessions:
            if not session.server.shared:
                session.close()
                closing.append(session.life)
        return closing

    def _enter(self, phase: str) -> None:
        """Time the phase that ends, and keep the counts that the display shows."""
        now, timings, counts = monotonic(), self._trace.timings, self._agent.phases
        if self._phase:
            timings[self._phase] = round(timings.get(self._phase, 0) + now - self._since, 4)
            counts[self._phase] -= 1
        if phase:
            counts[phase] += 1
        self._phase, self._since = phase, now


def _own_copy(task: Task) -> Task:
    """A task is frozen, but not its dicts and lists. What one rollout does to those must stay with it."""
    own = copy.copy(task)
    for name, value in vars(task).items():
        if name != "prompt" and not isinstance(value, str | int | float | None):
            with suppress(Exception):  # A lock or a connection cannot be copied, and is meant to be shared.
                vars(own)[name] = {} if isinstance(value, dict) and not value else copy.deepcopy(value)
    return own
