"""JSON for a browser and text for SQLite, whatever a run holds."""

import json
from typing import Any

from pydantic_core import from_json

DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What reading JSON of the wrong shape can raise."""


def loads(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # The slower parser also takes half a surrogate pair.
        return json.loads(data)


def dumps(value: Any) -> str:
    """ASCII, with null for NaN and infinity."""
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def storable(text: str) -> str:
    """Neither SQLite nor a URL can hold half a surrogate pair."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
