"""Validating a draft, once, against the settings and the chosen plugins' own configs."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from rollcage.config.draft import DEFAULT_IDS, OBJECT_ID, Draft, Key, id_of
from rollcage.config.mcp_paths import anchored
from rollcage.config.settings import Settings
from rollcage.errors import UsageError, suggest
from rollcage.plugins import KINDS, Registry, blame, split_file_id
from rollcage.records.codec import plain
from rollcage.specs.mcp_server import McpServer
from rollcage.specs.plugin import Options

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Choice:
    """A plugin with its options."""

    id: str
    cls: type[Any]
    config: Options
    instance: Any = None

    def build(self) -> Any:
        if self.instance is not None:
            return self.instance
        if missing := sorted(self.cls.__abstractmethods__):
            raise UsageError(f"{self.cls.__name__} must define {', '.join(f'{m}()' for m in missing)}.")
        try:
            plugin = self.cls(self.config) if inspect.signature(self.cls).parameters else self.cls()
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"Cannot create {self.cls.__name__}: {blame(error)}") from error
        plugin.config = self.config
        return plugin


@dataclass(frozen=True)
class RunConfig:
    settings: Settings
    plugins: dict[str, Choice]
    """By kind. A run without a runtime has no entry for it."""
    file: Path | None = None

    def dump(self) -> dict[str, Any]:
        tables = {kind: {"id": choice.id, **plain(choice.config)} for kind, choice in self.plugins.items()}
        return {**self.settings.model_dump(), **tables}


def resolve(draft: Draft, registry: Registry, kinds: Iterable[str] = KINDS) -> RunConfig:
    """The tables of kinds that are not in `kinds` are ignored, and their plugins need not be installed."""
    rest = {key: value for key, value in draft.values.items() if key not in KINDS}
    settings = _validate(Settings, rest, (), draft)
    servers = {name: anchored(name, server, draft) for name, server in settings.mcp.items()}
    settings = settings.model_copy(update={"mcp": servers})
    plugins = {kind: choice for kind in kinds if (choice := _choose(kind, draft, registry))}
    if (client := plugins.get("client")) and not settings.model:
        settings = settings.model_copy(update={"model": (client.instance or client.cls).default_model})
        if not settings.model:
            raise UsageError(
                "No model is named. Give -m NAME and --base-url URL for a server, "
                "or --client local to run a small model on this machine."
            )
    return RunConfig(settings, plugins, draft.file.resolve() if draft.file else None)


def _choose(kind: str, draft: Draft, registry: Registry) -> Choice | None:
    options = dict(draft.table(kind))
    id = options.pop("id", DEFAULT_IDS.get(kind))
    if id is None and kind in ("runtime", "executor") and not options:
        return None
    if (id := id or {"executor": "processes"}.get(kind)) is None:
        raise UsageError(f"'{kind}.id' is missing {draft.place((kind,))}. {registry.advice(kind)}")
    base, instance = KINDS[kind].base, None
    if isinstance(id, str):
        if id.startswith(OBJECT_ID):
            raise UsageError(f"This run's {kind} was a Python object. Use rc.resume(run, {kind}=...).")
        if file := split_file_id(id):
            id = f"{draft.resolve_path((kind, 'id'), file[0])}:{file[1]}".removesuffix(":")
        cls = registry.load(kind, id)
    elif isinstance(id, base) or (isinstance(id, type) and issubclass(id, base)):
        cls, instance = (id, None) if isinstance(id, type) else (type(id), id)
        id = id_of(cls)
    else:
        raise UsageError(f"The {kind} must be an id or an rc.{base.__name__}, not {id!r}.")

    if not issubclass(cls.Config, base.Config):
        raise UsageError(f"{cls.__name__}.Config must be a subclass of rc.{base.__name__}.Config.")
    if kind == "client" and _wants_a_server(draft, cls):
        draft.values[kind] = {key: options[key] for key in options if draft.is_overridden((kind, key))}
        return _choose(kind, draft, registry)
    if instance is not None:
        options = {**dict(getattr(instance, "config", {})), **options}
    for name, field in cls.Config.model_fields.items():
        if _is_path(field.annotation) and isinstance(options.get(name), str | Path):
            options[name] = draft.resolve_path((kind, name), options[name])
    config = _validate(cls.Config, options, (kind,), draft)
    if instance is not None:
        instance.config = config
    return Choice(id, cls, config, instance)


def _wants_a_server(draft: Draft, cls: type[Any]) -> bool:
    """Whether `--base-url` was given over a config whose client has no URL, such as `local`."""
    given = draft.overridden
    return (
        ("client", "base_url") in given
        and ("client", "id") not in given
        and "base_url" not in cls.Config.model_fields
    )


def _is_path(annotation: Any) -> bool:
    return annotation is Path or Path in get_args(annotation)


def _validate(model: type[M], values: dict[str, Any], prefix: Key, draft: Draft) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
    problems: dict[Key, str] = {}
    for error in errors:
        path, table = _locate(error["loc"], values)
        key = prefix + path
        text = draft.overridden.get(key)
        if text is not None and table[path[-1]] != text and error["type"] in ("string_type", "list_type"):
            table[path[-1]] = text
            return _validate(model, values, prefix, draft)
        name = ".".join(key)
        if error["type"] == "extra_forbidden":
            problem = f"Unknown key '{name}' {draft.place(key)}.{_nearest_key(model, prefix, path)}"
        elif error["type"] == "missing":
            problem = f"'{'.'.join(map(str, prefix + error['loc']))}' is required."
        else:
            # The value is not shown, since it may be a secret.
            problem = f"Bad '{name}' {draft.place(key)}: {error['msg'].removeprefix('Value error, ')}."
        problems.setdefault(key, problem)
    raise UsageError("\n".join(problems.values()))


def _locate(location: tuple[int | str, ...], values: dict[str, Any]) -> tuple[Key, dict[str, Any]]:
    """The part of pydantic's location that the user wrote, and the table that holds its last key."""
    path: Key = ()
    table = value = values
    for name in location:
        if not (isinstance(value, dict) and name in value):
            break
        path, table, value = (*path, str(name)), value, value[name]
    return path, table


def _nearest_key(model: type[BaseModel], prefix: Key, path: Key) -> str:
    if model is Settings and path[0] == "mcp":
        if path[-1] == "type":  # as the `mcpServers` files of other programs call it
            return " Did you mean 'transport'?"
        model, path = McpServer, path[2:]
    for name in path[:-1]:
        nested = model.model_fields[name].annotation if name in model.model_fields else None
        if not (isinstance(nested, type) and issubclass(nested, BaseModel)):
            return ""
        model = nested
    known = list(model.model_fields)
    if model is Settings:
        known += KINDS
        for table in ("sampling", "limits"):
            if path[-1] in getattr(Settings(), table).model_dump():
                return f" Did you mean '{table}.{path[-1]}'?"
        if path[-1] == "workers":
            return " Did you mean 'executor.workers'?"
        if path[-1] in ("base_url", "api_key_env"):
            return f" Did you mean 'client.{path[-1]}'?"
    elif path[-1] in Settings.model_fields:
        return f" Put '{path[-1]}' at the top of the file, above every [table]."
    elif prefix:
        known.append("id")
    return suggest(path[-1], known) or f" The keys are: {', '.join(known)}."
