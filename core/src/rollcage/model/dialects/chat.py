"""OpenAI's chat completions."""

from collections.abc import Iterable, Sequence
from typing import Any

from rollcage.records.codec import loads
from rollcage.records.messages import Image, Message, Reasoning, Text, ToolCall
from rollcage.records.trace import Finish, Usage
from rollcage.specs.client import Completion, Request

Json = dict[str, Any]

ROUTE = "chat/completions"
_FINISHES: dict[str, Finish] = {"length": "length", "max_tokens": "length", "content_filter": "refusal"}
_FAILED = ("error", "abort", "insufficient_system_resource", "network_error")
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class Incomplete(ValueError):
    """A reply that is in the dialect, but is not a whole turn."""


class Reported(Exception):
    """An error inside a reply whose status was 200."""

    def __init__(self, body: Any) -> None:
        self.body = body


def encode_request(request: Request, *, stream: bool) -> Json:
    body = {"model": request.model, "messages": _encode_messages(request.messages), **request.sampling}
    if request.tools:
        body["tools"] = [{"type": "function", "function": dict(tool)} for tool in request.tools]
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body


def _encode_messages(messages: Sequence[Message]) -> list[Json]:
    wire: list[Json] = []
    held: list[Json] = []  # Nothing may come between a call and its results.
    for message in messages:
        if held and message.role in ("user", "assistant"):
            wire, held = wire + held, []
        if message.role == "assistant":
            wire.append(_encode_assistant(message))
        elif message.role == "user":
            wire.append({"role": "user", "content": _encode_content(message.content)})
        elif message.role == "tool":
            wire.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text})
            if images := [part for part in message.content if isinstance(part, Image)]:
                held.append({"role": "user", "content": _encode_content(images)})
        # Many chat templates refuse a system message anywhere but first.
        elif not wire:
            wire.append({"role": "system", "content": message.text})
        elif wire[-1]["role"] == "system":
            wire[-1]["content"] += f"\n\n{message.text}"
        else:
            held.append({"role": "user", "content": f"<system>\n{message.text}\n</system>"})
    return wire + held


def _encode_content(content: str | Sequence[Text | Image]) -> Any:
    if isinstance(content, str):
        return content
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": part.model_dump(exclude={"type"})}
        for part in content
    ]


def _encode_assistant(message: Message) -> Json:
    wire: Json = {"role": "assistant", "content": message.text}
    if message.tool_calls:
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _valid(call)}}
            for call in message.tool_calls
        ]
    for reasoning in message.reasoning:
        if reasoning.dialect == "chat":
            wire[reasoning.echo.get("field", _REASONING_FIELDS[0])] = reasoning.text
            if details := reasoning.echo.get("details"):
                wire["reasoning_details"] = details
    return wire


def _valid(call: ToolCall) -> str:
    """Servers parse the arguments of earlier calls, and refuse the request if one is not an object."""
    try:
        return call.arguments if isinstance(loads(call.arguments), dict) else "{}"
    except ValueError:
        return "{}"


def decode_reply(body: Json) -> Completion:
    if body.get("error"):
        raise Reported(body)
    if not body.get("choices"):
        raise Incomplete("it has no choices")
    choice = body["choices"][0]
    if choice.get("error") or choice.get("finish_reason") in _FAILED:
        raise Reported(choice)
    wire = choice["message"]
    finish = _FINISHES.get(choice.get("finish_reason"), "tool_calls" if wire.get("tool_calls") else "stop")
    if not choice.get("finish_reason") and not wire.get("content") and finish == "stop":
        raise Incomplete("it has neither content nor a finish reason")
    if choice.get("finish_reason") == "tool_calls" and finish == "stop" and not wire.get("content"):
        raise Incomplete("it announces tool calls, and has none")
    content = wire.get("content") or wire.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content)
    return Completion(
        message=Message(
            role="assistant",
            content=content,
            tool_calls=wire.get("tool_calls") or (),
            reasoning=_decode_reasoning(wire),
        ),
        finish="refusal" if wire.get("refusal") else finish,
        usage=_decode_usage(body["usage"]) if body.get("usage") else None,
        model=str(body.get("model") or ""),
    )


def _decode_reasoning(wire: Json) -> tuple[Reasoning, ...]:
    field = next((name for name in _REASONING_FIELDS if wire.get(name)), None)
    details = wire.get("reasoning_details")
    if not (field or details):
        return ()
    echo = {"field": field or "reasoning"} | ({"details": details} if details else {})
    return (Reasoning(text=wire[field] if field else "", dialect="chat", echo=echo),)


def _decode_usage(usage: Json) -> Usage:
    return Usage(
        input=usage.get("prompt_tokens") or 0,
        output=usage.get("completion_tokens") or 0,
        cached=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        reasoning=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
    )


def assemble(events: Iterable[bytes]) -> Json:
    """The body that the same reply would have had without streaming."""
    body: Json = {}
    texts: dict[str, list[str]] = {}
    details: list[Any] = []
    calls: list[Json] = []
    open_calls: dict[Any, Json] = {}
    finish = None
    for data in events:
        if data.strip() in (b"[DONE]", b""):
            continue
        chunk = loads(data)
        if chunk.get("error") or chunk.get("object") == "error":
            raise Reported(chunk)
        body |= {key: chunk[key] for key in ("id", "created", "model", "usage") if chunk.get(key)}
        for choice in chunk.get("choices") or ():
            finish = choice.get("finish_reason") or finish
            delta = choice.get("delta") or {}
            for field in ("content", "refusal", *_REASONING_FIELDS):
                if delta.get(field):
                    texts.setdefault(field, []).append(delta[field])
            details += delta.get("reasoning_details") or ()
            for piece in delta.get("tool_calls") or ():
                _add_to_call(piece, calls, open_calls)
    if not finish:
        raise Incomplete("the stream ended before the turn did")
    message: Json = {"role": "assistant", "content": None} | {key: "".join(v) for key, v in texts.items()}
    message |= {key: v for key, v in (("tool_calls", calls), ("reasoning_details", details)) if v}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return body | {"object": "chat.completion", "choices": [choice]}


def _add_to_call(piece: Json, calls: list[Json], open_calls: dict[Any, Json]) -> None:
    call, function = open_calls.get(piece.get("index")), piece.get("function") or {}
    # Some servers number every call 0, and tell them apart by id alone.
    if call is None or (function.get("name") and piece.get("id") and call["id"] not in ("", piece["id"])):
        call = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
        open_calls[piece.get("index")] = call
        calls.append(call)
    call["id"] = call["id"] or piece.get("id") or ""
    if (name := function.get("name")) and name != call["function"]["name"]:
        call["function"]["name"] += name
    call["function"]["arguments"] += function.get("arguments") or ""
