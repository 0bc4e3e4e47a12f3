from abc import abstractmethod
from typing import ClassVar

from rollcage.errors import UsageError
from rollcage.records.task import BoxSpec
from rollcage.specs.box import Box
from rollcage.specs.plugin import Plugin


class Runtime(Plugin):
    """Lives for a run, and opens a box for each rollout that needs one."""

    supports: ClassVar[frozenset[str]] = frozenset({"env"})
    """The fields of `BoxSpec` that it honours."""

    def check(self, spec: BoxSpec) -> None:
        """Raise `UsageError` if the box cannot be provided. This is asked before any spending."""
        if missing := sorted(spec.needs - self.supports):
            raise UsageError(f"it cannot provide a box with {' or '.join(map(repr, missing))} set")

    @abstractmethod
    async def open(self, spec: BoxSpec) -> Box:
        """Return a fresh box, or raise `BoxError`.

        An interrupt does not cancel this call: the core lets it end and closes the box. Only the setup
        deadline cancels it, and then it must remove what it has made.
        """
