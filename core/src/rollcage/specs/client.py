from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from rollcage.records.messages import Message, ToolSpec
from rollcage.records.trace import Finish, Tokens, Usage
from rollcage.specs.plugin import Plugin


@dataclass(slots=True, kw_only=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    model: str = ""
    sampling: dict[str, Any] = field(default_factory=dict)
    """The keys of the config's `[sampling]` table that are set."""
    session_id: str = ""
    """The trace's id, the same on each turn of a rollout."""
    turn: int = 0
    """How many of the rollout's calls were answered before this one."""


@dataclass(slots=True, kw_only=True)
class Completion:
    message: Message
    finish: Finish = "stop"
    usage: Usage | None = None
    model: str = ""
    """The name that the endpoint reported."""
    tokens: Tokens | None = None


class Client(Plugin):
    """Gets one completion from a model. Limits, retries and recording are the core's work."""

    class Config(Plugin.Config):
        resumable = frozenset({"retries", "max_concurrent"})

        retries: NonNegativeInt = 5
        max_concurrent: PositiveInt | None = None
        """The most calls in flight. Time in the queue is not the agent's."""

    default_model: str | None = None
    """The model to use when the user names none."""

    secrets: Sequence[str] = ()
    """The keys that it holds once started. The core keeps them out of the run folder."""

    @abstractmethod
    async def complete(self, request: Request) -> Completion:
        """Make one attempt. Return a whole reply, or raise `ProviderError` or `ContextOverflow`."""
