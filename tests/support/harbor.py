"""Harbor tasks for tests, and agents that run given commands in them."""

import json
from pathlib import Path

import rollcage as rc
from rollcage_harbor import Harbor
from support.running import ROOT

EXAMPLES = ROOT / "examples/harbor"
REWARD = "/logs/verifier/reward.txt"


def passes_if(condition):
    return f"#!/bin/bash\nif {condition}; then score=1; else score=0; fi\necho $score >{REWARD}\n"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def make(path="task", files=(), /, **settings):
    """A task that passes once `done` exists. A file given as None is left out."""
    settings["environment"] = {"docker_image": "debian:bookworm-slim", **settings.get("environment", {})}
    settings["environment"] = {k: v for k, v in settings["environment"].items() if v is not None}
    defaults = {
        "task.toml": "".join(f"{key} = {toml(value)}\n" for key, value in settings.items()),
        "instruction.md": "Do it.\n",
        "tests/test.sh": passes_if("[ -e done ]"),
        **{f"steps/{step['name']}/instruction.md": "Go on.\n" for step in settings.get("steps", ())},
    }
    for name, content in (defaults | dict(files)).items():
        if content is not None:
            (file := Path(path, name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(path).absolute()


def load(path=None, **options):
    return list(Harbor(path=path, **options).load())


def attempt(path, runtime, command="true", **options):
    """Run an agent that gives one command in each step. Return the episode, and its kept files."""
    replies = [{"tool_calls": [{"name": "bash", "arguments": {"command": command}}]}, "Done."] * 3
    run = rc.evaluate(
        Harbor(path=Path(path), **options), runtime=runtime, client={"id": "scripted", "replies": replies}
    )
    (episode,) = run.episodes()
    return episode, run.path / (episode.traces[0].artifacts or "nothing")
