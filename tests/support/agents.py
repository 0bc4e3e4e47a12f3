"""Scripts for a model that drives the agent CLIs. Run this file to fetch those, while there is a network."""

import asyncio
import platform
import re

from support.dialects import Turn

CLIS = ("claude-code", "codex")


def shell(view, command):
    """A call to whichever shell tool the harness offers."""
    name = next(name for name in ("Bash", "exec_command", "bash") if name in view.tools)
    return name, {"cmd" if name == "exec_command" else "command": command}


def solver(view):
    """Solves the ledger task."""
    if not view.results:
        return Turn("Reading.", [shell(view, "cat code.txt  ")], "First the file.")
    if len(view.results) == 1:
        return Turn("", [(view.tool("submit"), {"code": re.search(r"code=(\w{8})", view.results[0])[1]})])
    return "Done."


if __name__ == "__main__":
    import rollcage_claude_code
    import rollcage_codex

    for plugin in (rollcage_claude_code, rollcage_codex):
        asyncio.run(plugin.program().fetch("linux-x64" if platform.machine() == "x86_64" else "linux-arm64"))
