"""Telling a reply that a harness has sent back in its own spelling from one that it has changed."""

from typing import Any

from rollcage.model.dialects.wire import as_object
from rollcage.records.codec import dumps
from rollcage.records.messages import Message, ToolCall


def is_echo(echo: Message, sampled: Message) -> bool:
    """Harnesses re-space text and arguments, fill in defaults, and often leave the reasoning out."""
    if len(echo.tool_calls) != len(sampled.tool_calls):
        return False
    # An empty message is invalid in some dialects, so a harness may put a placeholder in it.
    is_empty = not (sampled.tool_calls or sampled.text.strip()) and len(echo.text) < 40
    if not is_empty and _bare(echo.text) != _bare(sampled.text):
        return False
    return all(map(_same_call, echo.tool_calls, sampled.tool_calls))


def _same_call(echo: ToolCall, sampled: ToolCall) -> bool:
    if (echo.id, echo.name) != (sampled.id, sampled.name):
        return False
    if echo.arguments == sampled.arguments or (written := as_object(sampled)) is None:
        return True  # Each harness has its own stand-in for arguments that are no object.
    echoed = as_object(echo) or {}
    if echoed == {"input": sampled.arguments}:  # a free-form tool that the model called as a function
        return True
    return all(_same_value(echoed.get(name), value) for name, value in written.items())


def _same_value(echo: Any, written: Any) -> bool:
    if echo == written:
        return True
    echo, written = (_bare(v if isinstance(v, str) else dumps(v).decode()) for v in (echo, written))
    # Claude Code takes a `cd` to the current folder off the front of a command.
    return bool(echo == written or (written.startswith("cd") and written.partition("&&")[2] == echo))


def _bare(text: str) -> str:
    return "".join(text.split())
