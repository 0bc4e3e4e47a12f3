"""What users' programs may rely on. surface.txt only grows: run this file to add to it."""

import importlib
import inspect
import typing
from argparse import ArgumentParser
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

import rollcage as rc
from rollcage.cli import parser as grammar
from rollcage.config.settings import RoleSettings, Settings
from rollcage.gateway import server as gateway
from rollcage.plugins import ALL_KINDS, Registry
from rollcage_serve.bodies import openapi
from rollcage_tokens import TokenClient

PINNED = Path(__file__).with_name("surface.txt")
CORE = [getattr(rc, name) for name in rc.__all__]
PLUGINS = [kind.base for kind in ALL_KINDS.values()]


def parameters(name, function):
    """A line for each, with its place if it has one, so that a new keyword changes no line."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    yield f"{name}()"
    for place, p in enumerate(found):
        yield (
            f"{name}({p.name})" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else f"{name}({place}: {p.name})"
        )


def members(name, cls):
    """Without those that it inherits from another public class, or overrides there."""
    yield name
    if cls not in (*CORE, TokenClient) and issubclass(cls, (*PLUGINS, rc.Taskset.Config)):
        return  # Of one of our plugins, only the id and the config keys are public.
    public = [base for base in cls.__mro__[1:] if base in CORE or not base.__module__.startswith("rollcage")]
    own = [base for base in cls.__mro__ if base not in public]
    for member in {key for base in own for key in (*vars(base), *inspect.get_annotations(base))}:
        if member.startswith(("_", "test_", "model_")) or any(hasattr(base, member) for base in public):
            continue
        value = inspect.getattr_static(cls, member, None)
        if inspect.isfunction(value := getattr(value, "__func__", value)):
            yield from parameters(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"


def names():
    entries = [
        entry
        for kind in ALL_KINDS.values()
        for entry in metadata.entry_points(group=f"rollcage.{kind.plural}")
    ]
    for package in {"rollcage.testing", *(entry.value.partition(".")[0] for entry in entries)}:
        module = importlib.import_module(package)
        for name in getattr(module, "__all__", ()):
            value, full = getattr(module, name), f"name {package}.{name}"
            if inspect.isclass(value):
                yield from members(full, value)
            else:
                yield from parameters(full, value) if inspect.isfunction(value) else [full]


def keys(prefix, model):
    for name, field in model.model_fields.items():
        yield f"key {prefix}{name}"
        for inner in (field.annotation, *typing.get_args(field.annotation)):
            if inspect.isclass(inner) and issubclass(inner, BaseModel) and inner is not model:
                yield from keys(f"{prefix}{name}.", inner)


def surface():
    registry = Registry()
    commands = dict(grammar._build()[1].choices)
    for id in registry.ids("command"):
        command = registry.load("command", id)()
        command.configure(commands.setdefault(id, ArgumentParser()))
        if command.takes_config:
            grammar.add_config_flags(commands[id])
    found = {*names(), *keys("", Settings), *keys("roles.", RoleSettings)}
    found |= {f"flag {name} {flag}" for name, sub in commands.items() for flag in sub._option_string_actions}
    for kind in ALL_KINDS.keys() - {"command"}:
        for id in registry.ids(kind):
            found |= {f"id {kind} {id}", *keys(f"{kind}[{id}].", registry.load(kind, id).Config)}
    found |= {f"route gateway {path}" for path in (*gateway._CALLS, *gateway._COUNTS)}
    return found | {
        f"route serve {verb} {path}" for path, verbs in openapi()["paths"].items() for verb in verbs
    }


def test_nothing_that_was_public_has_gone_and_nothing_is_public_by_accident():
    pinned, found = set(PINNED.read_text().splitlines()), surface()
    assert sorted(pinned - found) == [], "programs written against a release would break"
    assert sorted(found - pinned) == [], "if these are to be public for good, add them"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*PINNED.read_text().splitlines(), *surface()})))
