"""A task that needs tools, and is graded on what the agent did with them.

rollcage validate examples/warehouse.py
rollcage eval examples/warehouse.py -m MODEL --base-url URL
"""

import random
from collections.abc import Iterator
from typing import Any

import rollcage as rc

ITEMS = ("bolts", "nuts", "washers")


class Order(rc.Task):
    stock: dict[str, int]
    target: int


class Warehouse(rc.Taskset):
    """Count the stock, then order exactly what is missing."""

    def load(self) -> Iterator[Order]:
        rng = random.Random(self.config.seed)
        for _ in range(20):
            target = rng.randint(50, 90)
            yield Order(
                prompt=f"Bring our stock of {', '.join(ITEMS)} up to exactly {target} each.",
                stock={item: rng.randint(0, 49) for item in ITEMS},
                target=target,
            )

    def setup(self, task: Order, state: dict[str, Any]) -> None:
        state.update(task.stock)

    @rc.tool
    def count(self, item: str, state: dict[str, Any]) -> int:
        """Count the stock of an item."""
        if item not in state:
            raise ValueError(f"we stock only {', '.join(ITEMS)}")
        return int(state[item])

    @rc.tool
    def order(self, item: str, quantity: int, state: dict[str, Any]) -> str:
        """Order more of an item. An order cannot be undone.

        Args:
            quantity: How many to add to the stock.
        """
        if quantity < 1:
            raise ValueError("the quantity must be at least 1")
        state[item] = self.count(item, state) + quantity
        return "Delivered."

    @rc.reward
    def stocked(self, task: Order, state: dict[str, Any]) -> float:
        return sum(state[item] == task.target for item in ITEMS) / len(ITEMS)

    @rc.metric
    def turns(self, trace: rc.Trace) -> int:
        return trace.turns

    def solve(self, task: Order, state: dict[str, Any]) -> None:
        for item in ITEMS:
            self.order(item, task.target - self.count(item, state), state)
