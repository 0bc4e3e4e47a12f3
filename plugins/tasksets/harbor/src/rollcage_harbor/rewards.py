"""From the verifier's reward files to one number."""

import json
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import rollcage as rc

FILES = ("reward.json", "reward.txt")
"""The first that exists decides, even if it is broken."""
MAX_BYTES = 2**20

Rewards = dict[str, float]


def parse(name: str, data: bytes) -> Rewards:
    """Raise `ValueError` with what is wrong with the file."""
    text = data.decode("utf-8-sig", errors="replace")
    if not text.strip():
        raise ValueError("is empty")
    try:
        values = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
    except (ValueError, RecursionError):
        kind = "JSON" if name.endswith(".json") else "a number"
        raise ValueError(f"holds {reprlib.repr(text.strip())}, which is not {kind}") from None
    if not isinstance(values, dict) or not values:
        raise ValueError(f"holds {reprlib.repr(values)}, and not an object with at least one number")
    return {key: _number(key, value) for key, value in values.items()}


def reaches(rewards: Rewards, least: Mapping[str, float]) -> bool:
    return all(key in rewards and rewards[key] >= value for key, value in least.items())


def combine(steps: Sequence[Rewards], strategy: str) -> Rewards:
    if strategy == "final":
        return steps[-1]
    keys = dict.fromkeys(key for step in steps for key in step)
    return {key: sum(step.get(key, 0) for step in steps) / len(steps) for key in keys}


def split(rewards: Rewards, wanted: str | None, notice: Callable[[str], None]) -> tuple[float, Rewards]:
    """The reward, and the keys that are left as metrics."""
    key = "reward" if "reward" in rewards else next(iter(rewards)) if len(rewards) == 1 else wanted
    if key is None:
        notice("A reward.json has no key 'reward', so its mean counts. taskset.reward_key can name one.")
        return sum(rewards.values()) / len(rewards), rewards
    if key not in rewards:
        raise rc.GraderError(
            f"reward.json has no key '{key}' (taskset.reward_key), only {reprlib.repr(list(rewards))}",
            retryable=False,
        )
    return rewards[key], {name: value for name, value in rewards.items() if name != key}


def _number(key: str, value: Any) -> float:
    if not isinstance(value, int | float) or not abs(value) < 1e308:
        raise ValueError(f"gives {reprlib.repr(key)} as {reprlib.repr(value)}, not a finite number")
    return float(value)
