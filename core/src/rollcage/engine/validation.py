"""Checking a taskset with no model: the reference solution must score, and doing nothing must not."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NoReturn

from rollcage.engine.agent import Agent
from rollcage.engine.plan import Plan
from rollcage.engine.rollout import Rollout
from rollcage.engine.scheduler import Group, Scheduler
from rollcage.errors import RolloutError, TaskError, UsageError, describe
from rollcage.model.scripted import Scripted
from rollcage.model.tree import Tree
from rollcage.records.codec import dumps, new_id
from rollcage.records.episode import Episode
from rollcage.records.messages import Message
from rollcage.records.task import Task
from rollcage.records.trace import Stop, Trace
from rollcage.specs.deadline import Deadline, Expired
from rollcage.specs.harness import Harness

REFERENCE, NOTHING = 0, 1


@dataclass
class Verdict:
    key: str
    prompt: str
    reference: float | None
    nothing: float | None
    has_reference: bool
    reference_passed: bool
    problems: list[str]


async def validate(plan: Plan, on_verdict: Callable[[Verdict], None]) -> None:
    """Each task is a group of two, so that a group reward ranks the reference against doing nothing."""
    if not (plan.behaviour.rewards or plan.behaviour.group_rewards):
        raise UsageError("There is nothing to validate: the taskset has no @rc.reward.")

    def has_reference(task: Task) -> bool:
        return plan.behaviour.solve is not None or task.answer is not None

    groups = (Group(task, [REFERENCE, NOTHING] if has_reference(task) else [NOTHING]) for task in plan.tasks)
    async with plan.started(new_id()), aclosing(_Checker(plan)) as agent:
        scheduler = Scheduler(agent=agent, concurrency=plan.concurrency, retries=plan.config.settings.retries)
        async with aclosing(scheduler.run(groups)) as finished:
            async for group in finished:
                on_verdict(_judge(group, plan.config.settings.pass_threshold))


def _judge(group: Group, threshold: float) -> Verdict:
    episodes = {episode.index: episode for episode in group.episodes}
    reference, nothing = episodes.get(REFERENCE), episodes[NOTHING]
    score = reference.reward if reference else None
    passed = score is not None and score >= threshold - 1e-9
    problems = []
    if reference and score is None:
        problems.append(f"the reference solution {_error(reference)}")
    elif reference and not passed:
        problems.append(f"the reference solution scores {score:g}, under the pass_threshold of {threshold:g}")
    if nothing.reward is None:
        problems.append(f"doing nothing {_error(nothing)}")
    elif nothing.reward > 0:
        problems.append(f"doing nothing scores {nothing.reward:g}")
    prompt = group.task.messages[-1].text.strip()[:80]
    return Verdict(group.task.key, prompt, score, nothing.reward, reference is not None, passed, problems)


def _error(episode: Episode) -> str:
    return f"ends in a {episode.errors[0].owner} error: {episode.errors[0].message}"


class _Idle(Harness):
    async def run(self, rollout: Rollout) -> None:
        raise NotImplementedError("the checker does the agent's work itself")


class _NoBox:
    """Lets `solve(task, box)` go without a runtime, for as long as it leaves the box alone."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __getattr__(self, name: str) -> NoReturn:
        raise self._plan.no_runtime("The taskset's solve()")


class _Checker(Agent):
    """The usual lifecycle, with the reference solution or an empty reply in the harness's place."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(
            plan.config.settings, plan.behaviour, (_Idle(), plan.runtime, Scripted()), plan.notice
        )
        self._plan = plan
        self.always_boxed |= bool(plan.behaviour.solve and "box" in plan.behaviour.solve.wants)

    async def work(self, rollout: Rollout, clock: Deadline) -> Stop:
        trace, tree = rollout.trace, Tree(rollout.trace)
        trace.leaf = tree.place(rollout.task.messages)
        reply = await self._solve(rollout, trace) if rollout.index == REFERENCE else ""
        trace.leaf = tree.add(trace.leaf, Message(role="assistant", content=reply), sampled=True)
        return "done"

    async def _solve(self, rollout: Rollout, trace: Trace) -> str:
        task, solve = rollout.task, self.behaviour.solve
        if solve is None:
            return task.answer if isinstance(task.answer, str) else dumps(task.answer).decode()
        box: Any = rollout.box or (_NoBox(self._plan) if solve.needs_box else None)
        offered = {"task": task, "trace": trace, "box": box, "state": rollout.state}
        try:
            reply = await self.code.call(solve, offered, self.limits.seconds)
        except (RolloutError, UsageError):
            raise
        except Expired:
            raise TaskError(f"solve() timed out after {self.limits.seconds:g} s") from None
        except Exception as error:
            raise TaskError(f"solve() failed: {describe(error)}") from error
        return reply if isinstance(reply, str) else ""
