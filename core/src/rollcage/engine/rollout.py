from dataclasses import dataclass
from typing import Any

from rollcage.config.settings import Limits
from rollcage.engine.tools import Toolbox
from rollcage.model.session import ModelSession
from rollcage.records.task import Task
from rollcage.records.trace import Trace
from rollcage.specs.box import Box


@dataclass(slots=True, kw_only=True)
class Rollout:
    """All that a harness has for one try at one task."""

    task: Task
    index: int
    """Its place in the task's group."""
    model: ModelSession
    """`await model.complete(messages, tools)` gives the next message."""
    tools: Toolbox
    """`tools.specs` describes them, and `await tools.call_all(reply.tool_calls)` runs them."""
    box: Box | None
    limits: Limits
    state: dict[str, Any]
    trace: Trace
