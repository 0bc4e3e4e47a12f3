"""Conversations in ATIF, Harbor's trajectory format."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

import rollcage as rc
from rollcage_harbor.documents import Table, parse_json, read_text, validate
from rollcage_harbor.trees import confined


class _Media(Table):
    path: str


class _Part(Table):
    type: Literal["text", "image"]
    text: str = ""
    source: _Media | None = None


class _Call(Table):
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]


class _Result(Table):
    source_call_id: str | None = None
    content: list[_Part] | str | None = None


class _Observation(Table):
    results: list[_Result]


class _Step(Table):
    step_id: int
    source: Literal["system", "user", "agent"]
    message: list[_Part] | str
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None


class _Trajectory(Table):
    steps: Annotated[list[_Step], Field(min_length=1)]


def read(file: Path, task: Path) -> list[rc.Message]:
    def content(parts: list[_Part] | str | None) -> str | tuple[rc.Text | rc.Image, ...]:
        if not isinstance(parts, list):
            return parts or ""
        return tuple(rc.Text(text=p.text) if p.type == "text" else _image(p, file, task) for p in parts)

    messages: list[rc.Message] = []
    steps = validate(_Trajectory, parse_json(read_text(file), file), file).steps
    for number, step in enumerate(steps, 1):
        calls = tuple(
            rc.ToolCall(id=c.tool_call_id, name=c.function_name, arguments=json.dumps(c.arguments))
            for c in step.tool_calls or ()
        )
        results = step.observation.results if step.observation else []
        if step.step_id != number:
            raise rc.UsageError(f"{file}: step {number} has the step_id {step.step_id}.")
        if step.source != "agent" and (calls or step.reasoning_content):
            raise rc.UsageError(f"{file}: step {number} has tool calls or reasoning, and is not the agent's.")
        if unknown := {r.source_call_id for r in results} - {None, *(call.id for call in calls)}:
            raise rc.UsageError(
                f"{file}: step {number} has a result for {unknown.pop()!r}, and no such call."
            )
        reasoning = (rc.Reasoning(text=step.reasoning_content),) if step.reasoning_content else ()
        role: Any = "assistant" if step.source == "agent" else step.source
        messages.append(
            rc.Message(role=role, content=content(step.message), tool_calls=calls, reasoning=reasoning)
        )
        answers = {result.source_call_id: result.content for result in results}
        # Providers refuse a call that has no result.
        messages += [
            rc.Message(role="tool", tool_call_id=c.id, content=content(answers.get(c.id))) for c in calls
        ]
        loose = (result.content for result in results if result.source_call_id is None)
        messages += [rc.Message(role="user", content=content(parts)) for parts in loose if parts]
    return messages


def write(messages: Sequence[rc.Message]) -> str:
    steps: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "tool" and steps:
            result = {"source_call_id": message.tool_call_id, "content": message.text}
            steps[-1].setdefault("observation", {"results": []})["results"].append(result)
            continue
        source = {"assistant": "agent", "system": "system"}.get(message.role, "user")
        steps.append({"step_id": len(steps) + 1, "source": source, "message": message.text})
        if thoughts := "".join(part.text for part in message.reasoning):
            steps[-1]["reasoning_content"] = thoughts
        if message.tool_calls:
            steps[-1]["tool_calls"] = [
                {"tool_call_id": call.id, "function_name": call.name, "arguments": _arguments(call)}
                for call in message.tool_calls
            ]
    agent = {"name": "rollcage", "version": rc.__version__}
    return json.dumps({"schema_version": "ATIF-v1.8", "agent": agent, "steps": steps})


def _arguments(call: rc.ToolCall) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments), dict):
            return arguments
    return {"raw": call.arguments}


def _image(part: _Part, file: Path, task: Path) -> rc.Image:
    path = part.source.path if part.source else ""
    if path.startswith(("https://", "data:")):
        return rc.Image(url=path)
    try:
        if not (image := confined(file.parent / path, task)).is_file():
            raise ValueError("there is no such file")
        return rc.Image.from_file(image)
    except (OSError, ValueError) as error:
        raise rc.UsageError(f"{file}: cannot read the image {path!r}: {error}.") from None
