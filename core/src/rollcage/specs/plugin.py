"""What the four kinds of plugin have in common: a config, and a life as long as the run."""

from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """A table of the config file. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    resumable: ClassVar[frozenset[str]] = frozenset()
    """The fields that cannot change a result, so that `resume` may change them. Subclasses add to it."""


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What a plugin is told when the run starts."""

    id: str
    model: str = ""
    concurrency: int = 1
    notice: Callable[[str], None] = print
    """Tells the user something, once however often it is said."""


class Plugin(ABC):
    class Config(Options):
        """Subclass it to take options. A `Path` is resolved against the file that gave it."""

    config: Any

    def __init__(self, config: Any = None, /, **options: Any) -> None:
        """Keep this cheap, and acquire resources in `start`."""
        self.config = config if config is not None else self.Config(**options)

    async def start(self, run: RunContext) -> None:  # noqa: B027
        """Acquire what the rollouts share. Raise `UsageError` if the run cannot work as configured."""

    async def close(self) -> None:  # noqa: B027
        """Release it. This is also called if `start` failed."""
