"""The names in a reward file's `reward_functions`, read without running it."""

import ast
from pathlib import Path

import rollcage as rc

_EXPORT = "reward_functions"


def reward_names(path: Path) -> dict[str, str | int] | None:
    """Each name with its key or index, or None if only running the file can tell."""
    try:
        module = ast.parse(path.read_bytes(), path)
    except OSError as error:
        raise rc.UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise rc.UsageError(f"{path}{line}: bad Python: {error.args[0]}.") from None
    mentions = [node for node in ast.walk(module) if _may_be_export(node)]
    if not mentions:
        raise rc.UsageError(f"{path} does not define {_EXPORT}, a dict of functions by name.")
    if len(mentions) > 1:
        return None
    for statement in module.body:
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if target is mentions[0]:
                if (names := _names(value)) == {}:
                    raise rc.UsageError(f"{path}, line {statement.lineno}: {_EXPORT} is empty.")
                return names
    return None


def _may_be_export(node: ast.AST) -> bool:
    if isinstance(node, ast.alias):
        return (node.asname or node.name) in (_EXPORT, "*")
    return isinstance(node, ast.Name) and node.id == _EXPORT


def _names(value: ast.expr | None) -> dict[str, str | int] | None:
    match value:
        case ast.Dict(items):
            names = [key.value for key in items if isinstance(key, ast.Constant)]
            found = {name: name for name in names if isinstance(name, str)}
            return {**found} if len(found) == len(items) else None
        case ast.Call(ast.Name("dict"), [], keywords):
            found = {keyword.arg: keyword.arg for keyword in keywords if keyword.arg}
            return {**found} if len(found) == len(keywords) else None
        case ast.List(functions) | ast.Tuple(functions):
            places = {item.id: index for index, item in enumerate(functions) if isinstance(item, ast.Name)}
            return {**places} if len(places) == len(functions) else None
    return None
