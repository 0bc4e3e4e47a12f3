import os

import pytest

from support.dialects import Turn, speaking
from support.running import ROOT, episode, write

pytestmark = pytest.mark.isolated

TASKS = """
import rollcage as rc

class Greeting(rc.Taskset):
    def load(self):
        yield rc.Task(prompt="Write hello to greeting.txt.")

    @rc.reward
    def written(self, box):
        return box.read("greeting.txt") == b"hello\\n"
"""


def test_the_example_runs_the_real_agent(server, monkeypatch):
    """`nox -s isolated` has installed it."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT}/.nox/mini/bin")
    commands = ["echo hello > greeting.txt", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
    server.answer = speaking(lambda view: Turn("Next.", [("bash", {"command": commands[view.replies]})]))
    taskset = str(write("greeting.py", TASKS).absolute())
    result = episode(
        ROOT / "examples/mini-swe-agent.toml", server=server, taskset=taskset, client={"dialect": "messages"}
    )
    assert (result.errors, result.reward) == ([], 1)
    assert (result.traces[0].stop, result.traces[0].turns, len(result.traces[0].branches)) == ("done", 2, 1)
