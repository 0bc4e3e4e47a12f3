"""Keeping the secrets in a config out of the run folder."""

import re
from collections.abc import Iterator
from typing import Any

CONCEALED = "<secret>"

_OPEN_TABLES = ("headers", "env", "body")
_SECRET_OPTION = re.compile(r"(^|_)(api_?key|token|secret|password)$", re.I)
_SECRET_NAME = re.compile(r"auth|key|token$|secret|passw|cookie|credential|signature", re.I)
_SECRET_VALUE = re.compile(r"^(bearer |basic |sk-|hf_)", re.I)
_RANDOM_TEXT = re.compile(r"(?=[\w+=-]{0,200}\d)[\w+=-]{24}")
_MODEL_TOKEN = re.compile(r"(^|_)(bos|eos|pad|unk|sep|mask|start|stop|end|think|answer)_token$", re.I)
_SECRET_URL = re.compile(r"^\w+://([^/]*@|.*[?&][^=]*(key|token|secret|sig|code)[^=]*=)", re.I)
_VARIABLE = re.compile(r"\$\{\w+\}")


def conceal(config: dict[str, Any]) -> list[str]:
    """Replace what looks like a secret in a dumped config, in place. Return what was taken out."""
    taken = []
    for path, table, value in leaves(config):
        if _is_secret(path, value):
            table[path[-1]] = CONCEALED
            taken += [value, value.rpartition(" ")[2]]
    return taken


def leaves(table: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, str]]:
    """Each text in nested tables, with its keys and the table that holds it."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        elif isinstance(value, str):
            yield (*path, key), table, value


def _is_secret(path: tuple[str, ...], value: str) -> bool:
    if not value or _VARIABLE.search(value) or _MODEL_TOKEN.search(path[-1]):
        return False
    if _SECRET_URL.search(value):
        return True
    if any(name in _OPEN_TABLES for name in path[:-1]):
        random = "body" not in path and _RANDOM_TEXT.search(value)  # In a body, that is a model or a prompt.
        return bool(_SECRET_NAME.search(path[-1]) or _SECRET_VALUE.search(value) or random)
    return bool(_SECRET_OPTION.search(path[-1]))
