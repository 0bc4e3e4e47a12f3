from collections.abc import Mapping
from operator import add
from typing import Any, NamedTuple


class Spent(NamedTuple):
    """What some answered calls cost. `+` adds two."""

    input: int = 0
    output: int = 0
    usd: float = 0.0
    """Of those whose cost is known."""
    unpriced: int = 0
    uncounted: int = 0
    """Those of the unpriced that came with no usage at all."""

    @classmethod
    def of(cls, usage: Mapping[str, Any] | None) -> "Spent":
        if not usage:
            return cls(0, 0, 0.0, 1, 1)
        usd = usage.get("usd")
        return cls(usage["input"], usage["output"], usd or 0.0, int(usd is None), 0)

    def __add__(self, other: Any) -> "Spent":
        return Spent._make(map(add, self, other))

    @property
    def tokens(self) -> int:
        return self.input + self.output
