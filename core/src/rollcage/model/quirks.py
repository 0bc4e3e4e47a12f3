"""What one server has been found to refuse, so that later requests are written to suit it."""

import re

from rollcage.errors import ProviderError
from rollcage.model.dialects.wire import Json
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
            if not passed_through:
                lessons.update(n for n in _harness_sampling(request) if re.search(_SAMPLING[n], text, re.I))
        self.found |= lessons
        return lessons

    def sampling(self, request: Request) -> Json:
        """The request's, less what the harness set and the server refuses. What the user set stays."""
        if not self.found or not (refused := self.found.intersection(_harness_sampling(request))):
            return request.sampling
        request.dropped |= refused
        return {name: value for name, value in request.sampling.items() if name not in refused}

    def adjust(self, body: Json) -> None:
        if "max_completion_tokens" in self.found and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if "include" in self.found:
            body.pop("include", None)


def _harness_sampling(request: Request) -> list[str]:
    own = request.native.sampling if request.native else {}
    return [name for name in _SAMPLING if name in own and own[name] == request.sampling.get(name)]
