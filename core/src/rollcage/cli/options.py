"""From parsed flags to overrides of the config."""

from argparse import Namespace
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from rollcage.cli.parser import FLAG_KEYS
from rollcage.cli.terminal import say
from rollcage.config.draft import DEFAULT_IDS, Draft, Typed, draft_for
from rollcage.config.resolve import RunConfig, resolve
from rollcage.errors import UsageError
from rollcage.plugins import KINDS, Registry


def overrides(arguments: Namespace) -> dict[str, Any]:
    given = {key: value for key in FLAG_KEYS if (value := getattr(arguments, key, None)) is not None}
    for setting in arguments.set:
        key, equals, value = setting.partition("=")
        if not (equals and all(key.strip().split("."))):
            raise UsageError(f"-s takes KEY=VALUE, as in -s limits.turns=20, not '{key}'.")
        *tables, name = key.strip().split(".")
        is_id = (name == "id" and tables[-1:] and tables[-1] in KINDS) or (name, value) == ("harness", "null")
        given[key.strip()] = value if is_id else Typed(value)
    return given


def partial_config(arguments: Namespace, registry: Registry, kinds: Collection[str]) -> RunConfig:
    return resolve(draft_for(arguments.tasks, overrides(arguments), registry, say), registry, kinds)


def chosen_plugins(
    arguments: Namespace, kinds: list[str], stored: dict[str, Any]
) -> dict[tuple[str, str], Callable[[], Any]]:
    """By kind and id, a way to make each plugin that the flags or a run name, or else each installed one."""
    registry = Registry()
    draft = Draft({kind: dict(stored[kind]) for kind in kinds if kind in stored})
    draft.update(overrides(arguments))

    def make(kind: str, id: str) -> Any:
        table = {**draft.table(kind), "id": id}
        return (
            resolve(replace(draft, values={"model": "any", kind: table}), registry, [kind])
            .plugins[kind]
            .build()
        )

    named: dict[str, Any] = {
        kind: draft.table(kind).get("id", DEFAULT_IDS.get(kind)) for kind in kinds if draft.table(kind)
    }
    for kind, id in named.items():
        if not id:
            raise UsageError(f"Say which {kind} those options are for, with --{kind} ID.")
        make(kind, id)
    pairs = named.items() if named or stored else [(kind, id) for kind in kinds for id in registry.ids(kind)]
    return {pair: partial(make, *pair) for pair in pairs}
