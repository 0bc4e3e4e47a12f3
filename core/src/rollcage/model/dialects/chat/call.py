"""Writing a chat request, and reading its reply."""

from collections.abc import Iterable, Sequence
from typing import Any

from rollcage.model.dialects.shapes import free_form_call
from rollcage.model.dialects.wire import (
    Incomplete,
    Json,
    Reported,
    is_text,
    openai_usage,
    own_reasoning,
    parsed,
    split_system,
    valid_arguments,
)
from rollcage.records.messages import Image, Message, Reasoning, Text, ToolCall
from rollcage.records.trace import Finish
from rollcage.specs.client import Completion, Request

_FINISHES: dict[str, Finish] = {"length": "length", "max_tokens": "length", "content_filter": "refusal"}
_FAILED = ("error", "abort", "insufficient_system_resource", "network_error")
REASONING_FIELDS = ("reasoning_content", "reasoning")


def encode_request(request: Request) -> Json:
    body: Json = {"messages": _encode_messages(request)}
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
        if isinstance(choice := request.tool_choice, dict):
            body["tool_choice"] = {"type": "function", "function": choice}
        elif choice:
            body["tool_choice"] = choice
        if request.parallel_tools is not None:
            body["parallel_tool_calls"] = request.parallel_tools
    if (format := request.output_format) and "schema" in format:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", **format}}
    elif format is not None:
        body["response_format"] = {"type": "json_object"}
    return body


def set_sampling(body: Json, sampling: dict[str, Any], dropped: set[str]) -> None:
    body |= sampling
    if "max_tokens" in sampling and "max_completion_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")


def _encode_messages(request: Request) -> list[Json]:
    system, messages = split_system(request.messages)
    wire: list[Json] = [{"role": "system", "content": system}] if system else []
    held: list[Json] = []  # A result holds only text, and nothing may come between a call and its results.
    for message in messages:
        if held and message.role != "tool":
            wire, held = wire + held, []
        if message.role == "assistant":
            wire.append(_encode_assistant(message, request.dropped))
        elif message.role == "user":
            content = message.text if is_text(message) else _encode_parts(message.parts)
            wire.append({"role": "user", "content": content})
        else:
            wire.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text})
            if not is_text(message):
                images = [part for part in message.parts if isinstance(part, Image)]
                held.append({"role": "user", "content": _encode_parts(images)})
            if message.is_error and request.native:
                request.dropped.add("is_error")
    return wire + held


def _encode_parts(parts: Sequence[Text | Image]) -> list[Json]:
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": part.model_dump(exclude={"type"})}
        for part in parts
    ]


def _encode_assistant(message: Message, dropped: set[str]) -> Json:
    wire: Json = {"role": "assistant", "content": message.text}
    if message.tool_calls:
        wire["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": valid_arguments(c)}}
            | ({"extra_content": c.extra_content} if c.extra_content else {})
            for c in message.tool_calls
        ]
    for reasoning in own_reasoning(message, "chat", dropped):
        wire[reasoning.echo.get("field", REASONING_FIELDS[0])] = reasoning.text
        if details := reasoning.echo.get("details"):
            wire["reasoning_details"] = details
    return wire


def decode_reply(body: Json) -> Completion:
    if body.get("error"):
        raise Reported(body)
    if not body.get("choices"):
        raise Incomplete("it has no choices")
    choice = body["choices"][0]
    reason, wire = choice.get("finish_reason"), choice.get("message")
    if choice.get("error") or reason in _FAILED:
        raise Reported(choice)
    message = decode_assistant(wire)
    finish = _FINISHES.get(reason, "tool_calls" if message.tool_calls else "stop")
    if finish == "stop" and not message.content and reason in (None, "", "tool_calls"):
        raise Incomplete(
            "it lacks its tool calls" if reason else "it has neither content nor a finish reason"
        )
    usage = body.get("usage")
    return Completion(
        message=message,
        finish="refusal" if wire.get("refusal") else finish,
        usage=openai_usage(usage, "prompt_tokens", "completion_tokens") if usage else None,
        model=str(body.get("model") or ""),
    )


def decode_assistant(wire: Json) -> Message:
    content = wire.get("content") or wire.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part.get("text") or part.get("refusal") or "" for part in content)
    calls = [_decode_call(call) for call in wire.get("tool_calls") or ()]
    return Message(role="assistant", content=content, tool_calls=calls, reasoning=_decode_reasoning(wire))  # type: ignore[arg-type]


def _decode_call(call: Json) -> ToolCall | Json:
    if custom := call.get("custom"):
        return free_form_call(call.get("id") or "", custom["name"], custom["input"])
    return call


def _decode_reasoning(wire: Json) -> tuple[Reasoning, ...]:
    field = next((name for name in REASONING_FIELDS if wire.get(name)), None)
    details = wire.get("reasoning_details")
    if not (field or details):
        return ()
    echo = {"field": field or "reasoning"} | ({"details": details} if details else {})
    return (Reasoning(text=wire[field] if field else "", dialect="chat", echo=echo),)


def assemble(events: Iterable[bytes]) -> Json:
    body: Json = {}
    texts: dict[str, list[str]] = {}
    lists: dict[str, list[Any]] = {"tool_calls": [], "reasoning_details": [], "annotations": []}
    logprobs: list[Any] = []
    open_calls: dict[Any, Json] = {}
    finish = None
    for chunk in parsed(events):
        if chunk.get("error") or chunk.get("object") == "error":
            raise Reported(chunk)
        body |= {key: value for key, value in chunk.items() if value and key != "choices"}
        for choice in chunk.get("choices") or ():
            finish = choice.get("finish_reason") or finish
            logprobs += (choice.get("logprobs") or {}).get("content") or ()
            delta = choice.get("delta") or {}
            for field in ("content", "refusal", *REASONING_FIELDS):
                if delta.get(field):
                    texts.setdefault(field, []).append(delta[field])
            for field in ("reasoning_details", "annotations"):
                lists[field] += delta.get(field) or ()
            for piece in delta.get("tool_calls") or ():
                _add_to_call(piece, lists["tool_calls"], open_calls)
    if not finish:
        raise Incomplete("the stream ended before the turn did")
    message: Json = {"role": "assistant", "content": None} | {key: "".join(v) for key, v in texts.items()}
    message |= {key: items for key, items in lists.items() if items}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    if logprobs:
        choice["logprobs"] = {"content": logprobs}
    return body | {"object": "chat.completion", "choices": [choice]}


def _add_to_call(piece: Json, calls: list[Json], open_calls: dict[Any, Json]) -> None:
    kind, field = ("custom", "input") if piece.get("custom") else ("function", "arguments")
    call, more = open_calls.get(piece.get("index")), piece.get(kind) or {}
    # Some servers number every call 0, and tell them apart by id alone.
    if call is None or (more.get("name") and piece.get("id") and call["id"] not in ("", piece["id"])):
        call = open_calls[piece.get("index")] = {"id": "", "type": kind, kind: {"name": "", field: ""}}
        calls.append(call)
    call["id"] = call["id"] or piece.get("id") or ""
    call |= {key: v for key, v in piece.items() if v and key not in ("index", "id", "type", kind)}
    if (name := more.get("name")) and name != call[kind]["name"]:
        call[kind]["name"] += name
    if more.get(field):
        call[kind][field] += more[field]
