"""Growing a trace's tree, so that each message is stored once."""

from collections.abc import Sequence

from rollcage.records.messages import Message, ToolSpec
from rollcage.records.trace import Node, Trace


class Tree:
    __slots__ = ("_children", "_trace")

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._children: dict[int | None, list[int]] = {}

    def place(self, messages: Sequence[Message]) -> int:
        """Follow a conversation down the tree, add what is new, and return its last node."""
        nodes = self._trace.nodes
        at = None
        for message in messages:
            for child in reversed(self._children.get(at, ())):
                known = nodes[child].message
                if known is message or known == message:
                    at = child
                    break
            else:
                at = self.add(at, message)
        if at is None:
            raise ValueError("a model call needs at least one message")
        return at

    def add(self, parent: int | None, message: Message, *, sampled: bool = False) -> int:
        nodes = self._trace.nodes
        nodes.append(Node(parent=parent, message=message, sampled=sampled))
        self._children.setdefault(parent, []).append(len(nodes) - 1)
        return len(nodes) - 1

    def toolset(self, tools: Sequence[ToolSpec]) -> int | None:
        if not tools:
            return None
        toolsets, tools = self._trace.toolsets, tuple(tools)
        if tools not in toolsets:
            toolsets.append(tools)
        return toolsets.index(tools)
