"""What an agent's rollouts share."""

import asyncio
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from rollcage.config.settings import Settings
from rollcage.engine.behaviour import Behaviour, harness_tools
from rollcage.engine.boxes import Boxes
from rollcage.engine.connections import Connections
from rollcage.engine.ending import stop_reason
from rollcage.engine.lifecycle import Lifecycle
from rollcage.engine.rollout import Rollout
from rollcage.engine.scoring import Scorer
from rollcage.engine.usercode import UserCode
from rollcage.errors import ContextOverflow, HarnessError, LimitReached, RolloutError
from rollcage.model.endpoint import Endpoint
from rollcage.model.session import Model
from rollcage.records.task import Task
from rollcage.records.trace import Stop, Trace
from rollcage.specs.client import Client
from rollcage.specs.deadline import Deadline, Expired
from rollcage.specs.harness import Harness
from rollcage.specs.runtime import Runtime


class Agent:
    """A harness, a runtime and a client, already started, with the limits that they work under."""

    def __init__(
        self,
        settings: Settings,
        behaviour: Behaviour,
        plugins: tuple[Harness, Runtime | None, Client],
        notice: Callable[[str], None],
        folder: Path | None = None,
    ) -> None:
        """Artifacts go under `folder`, the run's. Without one, they last only as long as their rollout."""
        self.harness, runtime, client = plugins
        self.behaviour, self.folder = behaviour, folder
        self.limits = limits = settings.limits
        sampling = settings.sampling.model_dump(exclude_none=True)
        self.model = Model(settings.model or "", Endpoint(client), sampling, limits.turns, limits.tokens)
        self.code = UserCode(notice)
        self.scorer = Scorer(behaviour, self.code, limits.scoring_seconds)
        self.phases: Counter[str] = Counter()
        """How many rollouts are in each phase."""
        self.boxes = Boxes(runtime, limits.setup_seconds, notice) if runtime else None
        self.connections = Connections()
        self.always_boxed = self.harness.box != "unused" or behaviour.wants_box
        self.tools = harness_tools(self.harness, has_box=runtime is not None) | behaviour.tools
        self.tool_owners = behaviour.tool_owners(self.harness, has_box=runtime is not None)

    async def aclose(self) -> None:
        self.code.close()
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
