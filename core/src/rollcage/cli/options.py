"""From parsed flags to overrides of the config."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from rollcage.cli.parser import FLAG_KEYS
from rollcage.cli.terminal import say
from rollcage.config.draft import Typed, draft_for
from rollcage.config.resolve import RunConfig, resolve
from rollcage.errors import UsageError
from rollcage.plugins import Registry


def overrides(arguments: Namespace) -> dict[str, Any]:
    given = {key: value for key in FLAG_KEYS if (value := getattr(arguments, key, None)) is not None}
    for setting in arguments.set:
        key, equals, value = setting.partition("=")
        if not (equals and all(key.strip().split("."))):
            raise UsageError(f"-s takes KEY=VALUE, as in -s limits.turns=20, not '{key}'.")
        given[key.strip()] = value if key.strip().split(".")[1:] == ["id"] else Typed(value)
    return given


def partial_config(arguments: Namespace, registry: Registry, kinds: Iterable[str]) -> RunConfig:
    return resolve(draft_for(arguments.tasks, overrides(arguments), registry, say), registry, kinds)
