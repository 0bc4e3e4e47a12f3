"""`rollcage doctor`."""

import json
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from rollcage.cli.options import chosen_plugins
from rollcage.cli.terminal import guarded_stdout, one_line, say
from rollcage.engine.loop import run_to_end
from rollcage.errors import describe
from rollcage.specs.deadline import Deadline, Expired
from rollcage.specs.plugin import Plugin

_SECONDS = 60


def check(arguments: Namespace) -> int:
    findings: list[dict[str, Any]] = []

    async def examine_all() -> None:
        for (kind, id), make in chosen_plugins(arguments, ["runtime", "client"], {}).items():
            ok, text = await _examine(make)
            findings.append({"kind": kind, "id": id, "ok": ok, "message": text})

    with guarded_stdout():
        run_to_end(examine_all(), say)
    if arguments.json:
        print(json.dumps(findings, indent=2))
    for finding in () if arguments.json else findings:
        state = "ok" if finding["ok"] else "FIX"
        print(
            f"{state:<4}{finding['kind']:<8}{finding['id']:<12}{one_line(finding['message'], 900)}".rstrip()
        )
    return int(not all(finding["ok"] for finding in findings))


async def _examine(make: Callable[[], Plugin]) -> tuple[bool, str]:
    try:
        plugin = make()
        try:
            with Deadline(_SECONDS):
                return True, await plugin.doctor()
        finally:
            await plugin.close()
    except Expired:
        return False, f"It did not answer in {_SECONDS} s."
    except Exception as error:
        return False, describe(error)
