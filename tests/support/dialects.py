"""A model that speaks all three dialects, strictly. It shares no code with the product."""

import json
import re
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

DIALECTS = ("chat", "responses", "messages")
USAGE = {"input": 100, "cached": 60, "output": 7}
_ids = count(10**6)  # all of one length, so that a stream's is the same each time


@dataclass
class Turn:
    """What the model says. Each call is a name and its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    cut: bool = False


@dataclass
class View:
    """What a request holds, whatever its dialect."""

    dialect: str
    tools: dict
    results: list
    replies: int
    text: str

    def tool(self, ending):
        return next(name for name in self.tools if name.endswith(ending))


def speaking(decide):
    """An `answer` for the model server, from a function of a View that gives a Turn, text or a response."""

    def answer(seen):
        try:
            view = read(seen)
        except AssertionError as error:
            return web.json_response({"error": {"message": f"invalid request: {error}"}}, status=400)
        turn = decide(view)
        if not isinstance(turn, Turn | str):
            return turn
        body, events = write(view.dialect, Turn(turn) if isinstance(turn, str) else turn)
        if not seen.body.get("stream"):
            return body
        return web.Response(body=sse(events), content_type="text/event-stream")

    return answer


def sse(events):
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    lines = (
        f"{name}data: {json.dumps(e, ensure_ascii=False)}\n\n" for name, e in zip(names, events, strict=True)
    )
    return "".join(lines).encode()


def read(seen):
    route, body = seen.path.partition("?")[0].rpartition("/")[2], seen.body
    dialect = "chat" if route == "completions" else route
    tools, steps = {"chat": _read_chat, "responses": _read_responses, "messages": _read_messages}[dialect](
        body
    )
    waiting, results, replies, last = set(), [], 0, None
    for kind, id, text in steps:
        replies += kind in ("call", "reply") and last not in ("call", "reply")
        if kind == "call":
            waiting.add(id)
        elif kind == "result":
            assert id in waiting, "a result without its call"
            waiting.remove(id)
            results.append(text if isinstance(text, str) else json.dumps(text))
        else:
            assert kind == "reply" or not waiting, "a call without its result"
        last = kind
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in tools), "a bad tool name"
    return View(dialect, tools, results, replies, json.dumps(body, ensure_ascii=False))


def _read_chat(body):
    steps = []
    for number, message in enumerate(body["messages"]):
        role = message["role"]
        assert role in ("user", "assistant", "tool") or not number, "System message must be at the beginning"
        kind = {"tool": "result", "assistant": "reply"}.get(role, "given")
        steps.append((kind, message.get("tool_call_id"), message.get("content")))
        for call in message.get("tool_calls") or ():
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "arguments that are no object"
            steps.append(("call", call["id"], None))
    return {t["function"]["name"]: t["function"].get("parameters") for t in body.get("tools", ())}, steps


def _read_responses(body):
    steps, tools = [], {}
    for item in [{"role": "user"}] if isinstance(body["input"], str) else body["input"]:
        kind = item.get("type", "message")
        if kind == "reasoning":
            assert item["encrypted_content"] == "sealed", "reasoning that cannot be decrypted"
        elif kind.endswith(("_call", "_output")):
            steps.append(
                ("call" if kind.endswith("_call") else "result", item["call_id"], item.get("output"))
            )
        else:
            steps.append(("reply" if item.get("role") == "assistant" else "given", None, None))
    for tool in body.get("tools", ()):
        for member in tool.get("tools", [tool]):
            prefix = f"{tool['name']}--" if member is not tool else ""
            tools[prefix + member.get("name", member["type"])] = member.get("parameters")
    return tools, steps


def _read_messages(body):
    assert body.get("max_tokens"), "max_tokens is required"
    steps = []
    for message in body["messages"]:
        content = message["content"]
        assert content, "empty content"
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            assert block.get("text", "x").strip(), "a blank text block"
            assert block["type"] != "thinking" or block["signature"] == "signed", "a bad signature"
            if block["type"] == "tool_use":
                assert isinstance(block["input"], dict), "input that is no object"
                steps.append(("call", block["id"], None))
            elif block["type"] == "tool_result":
                steps.append(("result", block["tool_use_id"], block.get("content")))
            else:
                steps.append(("reply" if message["role"] == "assistant" else "given", None, None))
    return {tool["name"]: tool.get("input_schema") for tool in body.get("tools", ())}, steps


def write(dialect, turn, pieces=lambda text: [text[:2], text[2:]]):
    """The reply as a body, and as a stream's events."""
    calls = [
        (f"call_{next(_ids)}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        for name, arguments in turn.calls
    ]
    return {"chat": _chat, "responses": _responses, "messages": _messages}[dialect](turn, calls, pieces)


def _chat(turn, calls, pieces):
    head = {"id": "chatcmpl-1", "created": 1, "model": "served"}
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    message, deltas = {"role": "assistant", "content": turn.text or None}, [{"role": "assistant"}]
    if turn.thinking:
        message["reasoning_content"] = turn.thinking
        deltas += [{"reasoning_content": piece} for piece in pieces(turn.thinking)]
    deltas += [{"content": piece} for piece in pieces(turn.text)]
    for index, (id, name, arguments) in enumerate(calls):
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        deltas.append({"tool_calls": [{**call, "index": index, "function": {"name": name}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in pieces(arguments)
        ]
    finish = "length" if turn.cut else "tool_calls" if calls else "stop"
    choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas]
    choices.append([{"index": 0, "delta": {}, "finish_reason": finish}])
    events = [{**head, "object": "chat.completion.chunk", "choices": choice} for choice in [*choices, []]]
    events[-1]["usage"] = usage
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _responses(turn, calls, pieces):
    items = []
    if turn.thinking:
        summary = [{"type": "summary_text", "text": turn.thinking}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"})
    if turn.text or not calls:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"})
        items[-1]["content"] = content
    for id, name, arguments in calls:
        namespace, _, name = name.rpartition("--")
        items.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name})
        items[-1] |= {"arguments": arguments} | ({"namespace": namespace} if namespace else {})
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "served", "output": items}
    body |= {
        "status": "completed",
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "usage": usage,
    }
    if turn.cut:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    events = [{"type": "response.created", "response": {**body, "output": [], "status": "in_progress"}}]
    events += [{"type": "response.output_text.delta", "delta": piece} for piece in pieces(turn.text)]
    events += [
        {"type": "response.output_item.done", "output_index": n, "item": i} for n, i in enumerate(items)
    ]
    return body, [*events, {"type": f"response.{body['status']}", "response": body}]


def _messages(turn, calls, pieces):
    blocks, events = [], []

    def add(block, empty, deltas):
        at = {"index": len(blocks)}
        blocks.append(block)
        events.append({"type": "content_block_start", **at, "content_block": {**block, **empty}})
        events.extend({"type": "content_block_delta", **at, "delta": delta} for delta in deltas)
        events.extend([{"type": "content_block_stop", **at}, {"type": "ping"}])

    if turn.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(turn.thinking)]
        deltas.append({"type": "signature_delta", "signature": "signed"})
        block = {"type": "thinking", "thinking": turn.thinking, "signature": "signed"}
        add(block, {"thinking": "", "signature": ""}, deltas)
    if turn.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(turn.text)]
        add({"type": "text", "text": turn.text}, {"text": ""}, deltas)
    for id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(arguments)]
        try:
            whole = json.loads(arguments)
        except ValueError:
            whole = arguments
        add({"type": "tool_use", "id": id, "name": name, "input": whole}, {"input": {}}, deltas)
    stop = {
        "stop_reason": "max_tokens" if turn.cut else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
    }
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7}
    head = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": "served"}
    start = {
        "type": "message_start",
        "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}},
    }
    end = [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}}, {"type": "message_stop"}]
    return {**head, **stop, "content": blocks, "usage": usage}, [start, *events, *end]
