from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from typing import Any, ClassVar


class Command(ABC):
    """A subcommand of `rollcage`, named by its entry point. Its package's summary is its line in the help."""

    takes_config: ClassVar[bool] = False
    """Whether it has the TASKS argument and the flags of `eval` that set config keys."""

    def configure(self, parser: ArgumentParser) -> None:  # noqa: B027
        """Add its own arguments."""

    @abstractmethod
    def run(self, arguments: Namespace, config: dict[str, Any]) -> int:
        """Return the exit status. `config` holds those flags, as keywords for `rc.evaluate`."""
