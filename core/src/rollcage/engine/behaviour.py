"""A taskset's functions, found and checked once, before any spending."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rollcage.engine.tools import Tool
from rollcage.engine.usercode import UserFunction
from rollcage.errors import TaskError, UsageError, describe
from rollcage.mcp.servers import Servers
from rollcage.records.task import BoxSpec, Task
from rollcage.specs.harness import Harness
from rollcage.specs.marks import Mark, Role, marked
from rollcage.specs.mcp_server import McpServer
from rollcage.specs.taskset import Taskset

TOOL_NAMES = ("task", "trace", "box", "state")
ROLLOUT_NAMES = (*TOOL_NAMES, "boxes", "artifacts")
_NAMES = {"tool": TOOL_NAMES, "solve": TOOL_NAMES, "group_reward": ("task", "traces", "episodes")}


class Behaviour:
    def __init__(self, taskset: Taskset, servers: Mapping[str, McpServer]) -> None:
        self.servers = Servers(taskset, servers)
        functions = [
            UserFunction(name, mark, function, _NAMES.get(mark.role, ROLLOUT_NAMES))
            for name, mark, function in marked(taskset)
        ]
        names = Counter((f.mark.role.removeprefix("group_"), f.name) for f in functions)
        for (role, name), count in names.items():
            if count > 1:
                raise UsageError(f"{type(taskset).__name__} has {count} {role}s named '{name}'.")
        self.tools = {f.name: Tool(f) for f in functions if f.mark.role == "tool"}
        self.rewards = [f for f in functions if f.mark.role == "reward"]
        self.metrics = [f for f in functions if f.mark.role == "metric"]
        self.group_rewards = [f for f in functions if f.mark.role == "group_reward"]
        self.weights = {f.name: float(f.mark.weight) for f in functions if f.mark.weight != 1}
        self.setup = _by_name(taskset, "setup")
        self.solve = _by_name(taskset, "solve")
        self.next_step = _by_name(taskset, "next_step")
        self._taskset = taskset
        in_rollouts = [*functions, *filter(None, [self.setup, self.next_step])]
        self.wants_artifacts = any("artifacts" in f.wants for f in in_rollouts)
        self.box_user = next((f for f in in_rollouts if f.needs_box), None)
        """A function that cannot work without a box."""
        self.wants_box = any("box" in f.wants for f in in_rollouts)

    def box_specs(self, task: Task) -> Sequence[BoxSpec]:
        try:
            return self._taskset.box_specs(task)
        except Exception as error:
            raise TaskError(
                f"the task {task.key!r} cannot run: {describe(error)}", retryable=False
            ) from error

    def tool_owners(self, harness: Harness | None, *, has_box: bool) -> dict[str, str]:
        """The names that an outside server's tools cannot have, and whose they are."""
        own = harness_tools(harness, has_box=has_box) if harness else {}
        return dict.fromkeys(own, "the harness") | dict.fromkeys(self.tools, "the taskset")


def harness_tools(harness: Harness, *, has_box: bool) -> dict[str, Tool]:
    functions = [
        UserFunction(name, mark, function, (*TOOL_NAMES, "rollout"))
        for name, mark, function in marked(harness)
        if mark.role == "tool"
    ]
    return {f.name: Tool(f) for f in functions if has_box or not f.needs_box}


def _by_name(taskset: Taskset, role: Role) -> UserFunction | None:
    function = getattr(taskset, role, None)
    return UserFunction(role, Mark(role), function, _NAMES.get(role, ROLLOUT_NAMES)) if function else None
