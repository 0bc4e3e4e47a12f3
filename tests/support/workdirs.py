"""Workdirs around a small stateful server, and the claims that hold for them on every runtime."""

import asyncio
import json
import shutil
from pathlib import Path

import rollcage as rc
from rollcage_workdir import Workdir
from support.running import ROOT, results, using, write

CONFIG = """
mcpServers:
  notes:
    command: python3
    args: [${{ sync_workdir }}/server.py]
"""
REWARD = """
def same(completion: str, ground_truth, **row):
    return completion == str(ground_truth)

reward_functions = {"same": same}
"""
# The imports are those of benchmax's own reward files.
STATEFUL_REWARD = """
from fastmcp import Client
from fastmcp.exceptions import ToolError
from mcp.types import TextContent

async def memory(mcp_client: Client, completion: str, **row):
    print("{}", flush=True)
    result = await mcp_client.call_tool("recall")
    (text,) = [block.text for block in result.content if isinstance(block, TextContent)]
    try:
        await mcp_client.call_tool("save", {})
    except ToolError:
        return text == result.data == " ".join([completion] * 3)

def files(workspace, completion: str, **row):
    return [path.stem for path in workspace.glob("*.note")] == [completion]

reward_functions = {"memory": memory, "files": files}
"""


def workdir(reward=REWARD, rows=({"prompt": "go", "ground_truth": 42},), **files):
    """A keyword is a file's name, with __ for its dot. None leaves the file out."""
    given = {
        "mcp_config__yaml": CONFIG,
        "reward_fn__py": reward,
        "eval_dataset__jsonl": "".join(json.dumps(row) + "\n" for row in rows),
    }
    for name, text in (given | files).items():
        if text is not None:
            write(f"work/{name.replace('__', '.')}", text)
    shutil.copy(ROOT / "tests/plugins/tasksets/workdir/notes_server.py", "work/server.py")
    return Path("work")


def run(*replies, taskset=(), **config):
    defaults = {"client": {"id": "scripted", "replies": list(replies or ["42"])}, "runtime": "subprocess"}
    table = {"path": "work", **dict(taskset)}
    run = rc.evaluate("workdir", taskset=table, model="m", harness="null", **defaults | config)
    return list(run.episodes())


def check_rollouts_are_apart(runtime):
    """Neither looks until both have written, and neither ends until both have looked."""
    barrier = asyncio.Barrier(2)

    class Together(Workdir):
        @rc.on_reply
        async def in_step(self, task, reply):
            await asyncio.wait_for(barrier.wait(), 60)
            return rc.Message.model_validate_json(reply.model_dump_json().replace("NAME", task.prompt))

    rows = [{"prompt": name, "ground_truth": None} for name in ("ann", "bob")]
    episodes = rc.evaluate(
        Together(path=workdir(STATEFUL_REWARD, rows, setup__sh="true")),
        model="m",
        client={"id": "scripted", "replies": [using("save", name="NAME"), using("recall"), "NAME"]},
        runtime=runtime,
    ).episodes()
    assert {e.task.prompt: (e.errors, results(e), e.rewards) for e in episodes} == {
        name: ([], ["saved", f"{name} {name} {name}"], {"memory": 1, "files": 1}) for name in ("ann", "bob")
    }
