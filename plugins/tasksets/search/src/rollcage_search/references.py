"""Options that name code: a known word, `file.py:name`, `module:name`, or a Python object."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

import rollcage as rc

_OBJECT = "Python object "


def as_written(value: Any) -> Any:
    """The core puts the config's folder in front of any option that may be a path. Only files keep it."""
    if not isinstance(value, Path):
        return value
    return str(value) if value.name.partition(":")[0].endswith(".py") else value.name


def label(value: Any) -> str | None:
    """What the run folder stores."""
    if value is None or isinstance(value, str):
        return value
    return _OBJECT + getattr(value, "__name__", type(value).__name__)


def load(value: Any, option: str, known: str) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith(_OBJECT):
        raise rc.UsageError(
            f"This run's taskset.{option} was a Python object. "
            f'Use rc.resume(run, taskset={{"{option}": ...}}).'
        )
    source, _, name = value.rpartition(":")
    if not (source and name):
        raise rc.UsageError(f"taskset.{option} is '{value}'. Give {known}, file.py:Name or module:Name.")
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise rc.UsageError(f"taskset.{option}: cannot import {source}: {described(error)}") from error
    if not hasattr(module, name):
        raise rc.UsageError(f"taskset.{option}: {source} has no '{name}'.")
    return getattr(module, name)


def described(error: BaseException) -> str:
    text = str(error) if isinstance(error, rc.RollcageError) else f"{type(error).__name__}: {error}"
    return text.removesuffix(": ")[:1000]


def _import_file(path: Path) -> Any:
    name = f"rollcage_search_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    # Cached bytecode would miss an edit of the same length made within a second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
