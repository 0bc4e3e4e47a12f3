"""What an agent's rollouts share."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from rollcage.engine.behaviour import harness_tools
from rollcage.engine.boxes import Boxes
from rollcage.engine.connections import Connections
from rollcage.engine.ending import stop_reason
from rollcage.engine.lifecycle import Lifecycle
from rollcage.engine.plan import Plan
from rollcage.engine.rollout import Rollout
from rollcage.engine.scoring import Scorer
from rollcage.engine.usercode import UserCode
from rollcage.errors import ContextOverflow, HarnessError, LimitReached, RolloutError, UsageError
from rollcage.model.endpoint import Endpoint
from rollcage.model.session import Model
from rollcage.records.task import Task
from rollcage.records.trace import Stop, Trace
from rollcage.specs.client import Client
from rollcage.specs.deadline import Deadline, Expired
from rollcage.specs.harness import Harness


@dataclass
class Status:
    phases: dict[str, int] = field(default_factory=dict)
    """How many rollouts are in each."""
    tokens: int = 0
    trouble: str = ""
    """Why the latest model call is being tried again, until one succeeds."""


class Agent:
    """A harness, a runtime and a client, already started, with the limits that they work under."""

    def __init__(self, plan: Plan, harness: Harness, client: Client, folder: Path | None = None) -> None:
        """Artifacts go under `folder`, the run's. Without one, they last only as long as their rollout."""
        settings, behaviour, runtime, notice = plan.config.settings, plan.behaviour, plan.runtime, plan.notice
        self.plan, self.harness, self.behaviour, self.folder = plan, harness, behaviour, folder
        self._later_clients: list[Client] = []
        self.limits = limits = settings.limits
        sampling = settings.sampling.model_dump(exclude_none=True)
        self.model = Model(Endpoint(client, settings.model or ""), sampling, limits.turns, limits.tokens)
        self.code = UserCode(notice)
        self.scorer = Scorer(behaviour, self.code, limits.scoring_seconds)
        self.phases: Counter[str] = Counter()
        """How many rollouts are in each phase."""
        self.boxes = Boxes(runtime, limits.setup_seconds, notice) if runtime else None
        self.connections = Connections()
        self.always_boxed = self.harness.box != "unused" or behaviour.wants_box
        self.tools = harness_tools(self.harness, has_box=runtime is not None) | behaviour.tools
        self.tool_owners = behaviour.tool_owners(self.harness, has_box=runtime is not None)

    @classmethod
    def of(cls, plan: Plan, folder: Path | None) -> Self:
        return cls(plan, plan.plugins["harness"], plan.plugins["client"], folder)

    def status(self) -> Status:
        phases = {name: count for name, count in dict(self.phases).items() if count}
        return Status(phases, self.model.tokens_used, self.model.endpoint.trouble)

    async def switch(self, **changes: Any) -> None:
        """Give later model calls another `base_url`, `model`, `policy_version` or `default_version`."""
        endpoint = self.model.endpoint
        old = endpoint.client
        if changes.get("base_url") not in (None, getattr(old.config, "base_url", None)):
            try:
                config = type(old.config)(**{**dict(old.config), "base_url": changes["base_url"]})
            except ValueError:
                raise UsageError("The client takes no base_url, or not that one.") from None
            client = replace(self.plan.config.plugins["client"], config=config, instance=None).build()
            self._later_clients.append(client)
            await client.start(self.plan.context)
            endpoint.client = client
        for name in changes.keys() - {"base_url"}:
            setattr(endpoint, name, changes[name])
        for client in [c for c in self._later_clients if not endpoint.uses(c)]:
            self._later_clients.remove(client)
            await client.close()

    async def aclose(self) -> None:
        self.code.close()
        for client in self._later_clients:
            await client.close()
        await self.connections.close()
        if self.boxes:
            await self.boxes.all_closed()

    async def run(self, task: Task, index: int = 0) -> Trace:
        """A failure that is not the agent's own is returned as `trace.error`, with no reward."""
        return await Lifecycle(self, task, index).run()

    async def work(self, rollout: Rollout, clock: Deadline) -> Stop:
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
        refusal = await self.connections.end(rollout, crashed=crash is not None)
        if refusal and not rollout.model.is_over:
            raise HarnessError(f"the harness ended after {refusal}", retryable=False) from crash
        return stop_reason(rollout, clock.expired, crash)
