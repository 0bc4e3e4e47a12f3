"""What one server has been found to refuse, so that later requests are written to suit it."""

import re
from dataclasses import replace

from rollcage.errors import ProviderError
from rollcage.model.dialects.wire import Json, is_text
from rollcage.records.messages import Text
from rollcage.specs.client import Request

# Harnesses set these with their makers' models in mind.
_SAMPLING = {
    "reasoning_effort": r"\beffort\b|reasoning_effort|adaptive thinking|'reasoning'",
    "top_k": r"\btop_k\b",
    "top_p": r"\btop_p\b",
    "temperature": r"\btemperature\b",
}
_LATE_SYSTEM = re.compile(
    r"system (message|role|prompt)|role.{0,80}(system|developer)|\.role\b|alternate", re.I
)
_NO_IMAGE = Text(text="[an image that the model cannot be shown]")


class Quirks:
    def __init__(self) -> None:
        self.found: set[str] = set()

    def learn(self, error: ProviderError, request: Request, body: Json, passed_through: bool) -> set[str]:
        """What this failure shows about a request. If that is anything, a rewritten one may succeed."""
        text, lessons = str(error), set()
        if passed_through and error.status in (400, 422, 500) and _LATE_SYSTEM.search(text):
            assert request.native
            if not request.native.essential and any(m.role == "system" for m in request.messages[1:]):
                lessons.add("late system")
        if error.status in (400, 422):
            if "max_tokens" in body and re.search(r"Use '?max_completion_tokens", text):
                lessons.add("max_completion_tokens")  # OpenAI's newer models
            if "include" in body and "ncrypted content is not supported" in text:
                lessons.add("include")
            thinks = (body.get("thinking") or {}).get("type") not in (None, "disabled")
            if (
                thinks
                and re.search(r"(?i)thinking", text)
                and re.search(r"temperature|top_[kp]|tool_choice", text)
            ):
                lessons.add("thinking")  # Anthropic allows it only with the default sampling.
            elif not passed_through:
                lessons.update(n for n in _harness_sampling(request) if re.search(_SAMPLING[n], text, re.I))
        self.found |= lessons
        return lessons

    def sampling(self, request: Request) -> Json:
        """The request's, less what the harness set and the server refuses. What the user set stays."""
        if not self.found or not (refused := self.found.intersection(_harness_sampling(request))):
            return request.sampling
        request.dropped |= refused
        return {name: value for name, value in request.sampling.items() if name not in refused}

    def adjust(self, body: Json, dropped: set[str]) -> None:
        if "thinking" in self.found and body.pop("thinking", None):
            dropped.add("thinking")
        if "max_completion_tokens" in self.found and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if "include" in self.found:
            body.pop("include", None)


def without_found_images(request: Request, error: ProviderError) -> Request | None:
    """The request less the images that the agent came upon, if the server has refused an image.

    The agent's choice to look at a file must not take its episode out of the mean. The task's images stay.
    """
    if error.status not in (400, 415, 422, 500) or not re.search(r"(?i)image|multimodal", str(error)):
        return None
    messages = list(request.messages)
    first_reply = next(
        (n for n, message in enumerate(messages) if message.role == "assistant"), len(messages)
    )
    for number, message in enumerate(messages):
        if number > first_reply and not is_text(message):
            parts = tuple(part if isinstance(part, Text) else _NO_IMAGE for part in message.parts)
            messages[number] = message.model_copy(update={"content": parts})
    if messages == list(request.messages) or (request.native and request.native.essential):
        return None
    request.dropped.add("images that the server refused")
    return replace(request, messages=messages, native=None)


def _harness_sampling(request: Request) -> list[str]:
    own = request.native.sampling if request.native else {}
    return [name for name in _SAMPLING if name in own and own[name] == request.sampling.get(name)]
