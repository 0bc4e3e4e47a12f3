"""One rollout's way to its model: the one place that applies limits and sampling, and records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rollcage.errors import ContextOverflow, LimitReached, ProviderError
from rollcage.model.endpoint import Endpoint
from rollcage.model.tree import Tree
from rollcage.records.codec import new_id
from rollcage.records.messages import Message, ToolSpec
from rollcage.records.trace import Call, Stop, Trace
from rollcage.specs.client import Completion, Request
from rollcage.specs.deadline import Deadline


@dataclass
class Model:
    """What the sessions of one agent share."""

    name: str
    endpoint: Endpoint
    sampling: dict[str, Any] = field(default_factory=dict)
    max_turns: int = 100
    max_tokens: int | None = None
    tokens_used: int = 0


class ModelSession:
    def __init__(self, model: Model, trace: Trace, clock: Deadline, index: int = 0) -> None:
        self.name = model.name
        self._model = model
        self._trace = trace
        self._tree = Tree(trace)
        self._clock = clock
        self._sampling = model.sampling
        if index and "seed" in model.sampling:
            # With one seed, a group would be the same rollout several times.
            self._sampling = {**model.sampling, "seed": model.sampling["seed"] + index}
        self._turns = 0
        self._tokens = 0
        self.in_flight = 0
        # These outlive the exceptions, which a harness may swallow.
        self.stop: Stop | None = None
        self.failure: ProviderError | None = None

    async def complete(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> Message:
        """The model's next message. Pass the whole conversation each time."""
        return (await self.send(Request(messages=messages, tools=tools))).message

    async def send(self, request: Request) -> Completion:
        trace, model = self._trace, self._model
        prompt = trace.leaf = self._tree.place(request.messages)
        self._check_limits()
        request.model, request.session_id, request.turn = model.name, trace.id, self._turns
        request.sampling = {**request.sampling, **self._sampling}
        call = Call(prompt=prompt, tools=self._tree.toolset(request.tools), sampling=request.sampling)
        trace.calls.append(call)
        self.in_flight += 1
        try:
            completion = await model.endpoint.complete(request, call, self._clock)
        except ProviderError as error:
            self.failure = error
            raise
        finally:
            self.in_flight -= 1
        if isinstance(self.failure, ContextOverflow):
            self.failure = None  # The harness made room.

        if completion.message.tool_calls:
            completion.message = _with_call_ids(completion.message)
        call.reply = trace.leaf = self._tree.add(prompt, completion.message, sampled=True)
        call.model, call.finish = completion.model, completion.finish
        call.usage, call.tokens = completion.usage, completion.tokens
        self._turns += 1
        if usage := completion.usage:
            self._tokens += usage.input + usage.output
            model.tokens_used += usage.input + usage.output
        elif model.max_tokens:
            trace.warn("limits.tokens is not enforced: the endpoint reports no usage")
        return completion

    def _check_limits(self) -> None:
        if self.failure and not isinstance(self.failure, ContextOverflow):
            raise self.failure
        if self._clock.expired:
            self.stop = "timeout"
        elif self._turns + self.in_flight >= self._model.max_turns:
            self.stop = "turn_limit"
        elif self._model.max_tokens and self._tokens >= self._model.max_tokens:
            self.stop = "token_limit"
        if self.stop:
            raise LimitReached(self.stop)


def _with_call_ids(message: Message) -> Message:
    """Some servers give calls no id, or all the same one, and then refuse the results."""
    ids = [call.id for call in message.tool_calls]
    if all(ids) and len(set(ids)) == len(ids):
        return message
    calls = tuple(call.model_copy(update={"id": f"call_{new_id()}"}) for call in message.tool_calls)
    return message.model_copy(update={"tool_calls": calls})
