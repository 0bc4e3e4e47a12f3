"""A task, and the box that it needs."""

import hashlib
import json
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from rollcage.records.codec import Maybe, Sparse, plain
from rollcage.records.messages import Message, Value


class Network(Value):
    """What a box may reach."""

    model_config = ConfigDict(extra="forbid")

    mode: Literal["public", "none", "allowlist"] = "public"
    hosts: Sparse[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _accept_mode_alone(cls, data: Any) -> Any:
        return {"mode": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _hosts_need_allowlist(self) -> Self:
        if self.hosts and self.mode != "allowlist":
            raise ValueError("hosts are only for the mode 'allowlist'")
        return self


class BoxSpec(Value):
    """What a task needs of its box. A runtime that cannot honour a field refuses the task."""

    model_config = ConfigDict(extra="forbid")

    image: Maybe[str] = None
    workdir: Maybe[str] = None
    user: Maybe[str] = None
    env: Sparse[dict[str, str]] = Field(default_factory=dict)
    cpus: Maybe[PositiveFloat] = None
    memory_mb: Maybe[PositiveInt] = None
    disk_mb: Maybe[PositiveInt] = None
    gpus: Maybe[PositiveInt] = None
    network: Maybe[Network] = None
    """In force from the agent's start. Setup has the runtime's usual network."""

    @property
    def needs(self) -> set[str]:
        """The fields that ask something of the runtime."""
        return {name for name, value in self if value and value != Network()}


class Task(Value):
    """One problem, as frozen and serialisable data. Subclass it for typed fields."""

    model_config = ConfigDict(extra="forbid")

    key: str = ""
    """Names the task across runs. The default is a hash of the other fields."""
    prompt: str | tuple[Message, ...]
    system_prompt: Maybe[str] = None
    answer: Any = None
    info: dict[str, Any] = Field(default_factory=dict)
    box: Maybe[BoxSpec] = None

    def model_post_init(self, context: Any) -> None:
        if not self.key:
            self.__dict__["key"] = self.content_hash()
            self.__pydantic_fields_set__.discard("key")

    def content_hash(self) -> str:
        # Stored runs hold these hashes. Defaults are left out so that a new field changes none of them.
        content = plain(self.model_dump(exclude={"key"}, exclude_defaults=True, warnings=False))
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def messages(self) -> list[Message]:
        """The conversation that the agent starts from, as a new list."""
        system = [Message(role="system", content=self.system_prompt)] if self.system_prompt else []
        if isinstance(self.prompt, str):
            return [*system, Message(role="user", content=self.prompt)]
        return [*system, *self.prompt]


class StoredTask(Task):
    """A task read from a run folder. A subclass's fields are kept, without importing the subclass."""

    model_config = ConfigDict(extra="allow")
