"""mcp_config.yaml, as servers that run in a rollout's box."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

import rollcage as rc
from rollcage_workdir import text
from rollcage_workdir.placing import ENTER

# It goes in before parsing, since the braces are not valid in YAML's [a, b]. Its length keeps the columns.
_FOLDER = "/__sync_workdir__/_"
_USED = ("command", "args", "env", "url", "headers", "transport", "type")
_IGNORED = ("cwd", "timeout", "description", "icon", "keep_alive")


class Server(rc.McpServer):
    prefix: str = ""
    """Goes before the name of each of its tools."""


class _Loader(yaml.SafeLoader):
    """Arguments and variables are text, so `010`, `1.10` and `no` stay as written."""

    yaml_implicit_resolvers = {
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read(path: Path, allowed: Sequence[str] | None, seconds: float) -> dict[str, rc.McpServer]:
    tables = _tables(path)
    prefixes = {name: f"{name}_" if len(tables) > 1 else "" for name in tables}
    tools: dict[str, list[str]] = {name: [] for name in tables}
    for tool in allowed or ():
        if not (owners := [name for name, prefix in prefixes.items() if tool.startswith(prefix)]):
            raise rc.UsageError(
                f"taskset.allowed_tools has '{tool}'. With several servers, a tool's name starts with its "
                f"server's: {', '.join(prefixes.values())}."
            )
        owner = max(owners, key=len)
        tools[owner].append(tool.removeprefix(prefixes[owner]))
    servers: dict[str, rc.McpServer] = {}
    for name, table in tables.items():
        try:
            offered = None if allowed is None else tools[name]
            servers[name] = _server(table, prefix=prefixes[name], tools=offered, timeout=seconds)
        except ValidationError as error:
            first = error.errors()[0]
            problem = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
            raise rc.UsageError(f"{path}, server '{name}': {problem}.") from None
        except ValueError as error:
            raise rc.UsageError(f"{path}, server '{name}': {error}.") from None
    return servers


def check_files(path: Path, shipped: Collection[str]) -> None:
    """For a workdir with no setup.sh, which could have made them."""
    for name, table in _tables(path).items():
        for word in (table.get("command") or "", *(table.get("args") or ())):
            file = word.removeprefix(f"{_FOLDER}/")
            if file != word and file.endswith((".py", ".js", ".sh")) and file not in shipped:
                raise rc.UsageError(f"{path}, server '{name}': the workdir gives its servers no {file}.")


def _tables(path: Path) -> dict[str, Any]:
    source = re.sub(r"\$\{\{ *sync_workdir *\}\}", _FOLDER, text.read(path))
    try:
        document = yaml.load(source, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise rc.UsageError(f"{path}{place}: bad YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise rc.UsageError(f"{path}: bad YAML: {str(error).splitlines()[0]}.") from None
    tables = document.get("mcpServers") if isinstance(document, dict) else None
    if not (tables and isinstance(tables, dict)):
        raise rc.UsageError(f"{path} must have 'mcpServers', with a server by name under it.")
    return {str(name): table for name, table in tables.items()}


def _server(table: Any, **options: Any) -> Server:
    if not isinstance(table, dict):
        raise ValueError("it must have a 'command', and may have 'args' and 'env'")
    for key in table:
        if key not in (*_USED, *_IGNORED):
            raise ValueError(f"unknown key '{key}'. The keys are: {', '.join(_USED)}")
    given = {key: value for key, value in table.items() if key in _USED and value is not None}
    if "type" in given:
        given.setdefault("transport", given.pop("type"))
    server = Server(**given, **options, where="box")
    if not server.command:
        return server
    # Only the box knows where the folder is, so a shell there fills it in.
    words = [*(f"{name}={value}" for name, value in server.env.items()), server.command, *server.args]
    quoted = ('"$folder"'.join(map(shlex.quote, word.split(_FOLDER))) for word in words)
    script = f"{ENTER}; exec env {' '.join(quoted)}"
    return server.model_copy(update={"command": "sh", "args": ["-c", script], "env": {}})
