"""Runs that released versions wrote. Never regenerate or edit them."""

import json
import shutil

import rollcage as rc
from support.running import ROOT


class Level(rc.Task):
    level: int


class Stored(rc.Taskset):
    def load(self):
        yield Level(prompt="add", answer="3", level=1, system_prompt="Be brief.", info={"a": [1]})
        yield Level(prompt="fail", answer="3", level=2)

    @rc.tool
    def add(self, a: int, b: int, state):
        """Add."""
        state["used"] = True
        return a + b

    @rc.reward(weight=0.5)
    def correct(self, task, trace):
        return trace.last_reply == task.answer

    @rc.metric
    def turns(self, trace):
        return trace.turns

    @rc.group_reward
    def size(self, traces):
        return [len(traces)] * len(traces)


def test_a_run_of_format_1_opens_whole_and_resumes():
    shutil.copytree(ROOT / "tests/stored/v1", "run")
    with open("run/episodes.jsonl") as file:
        for line in file:
            assert rc.Episode.model_validate_json(line).model_dump(mode="json") == json.loads(line)
    rewards = [(e.task.level, e.reward) for e in rc.Run("run").episodes()]
    assert sorted(rewards) == [(1, 2.5), (1, 2.5), (2, None), (2, None)]
    assert (rc.Run("run").summary["status"], rc.Run("run").summary["scored"]) == ("done", 2)
    resumed = rc.resume("run", taskset=Stored, rollouts=3, allow_code_change=True)
    assert (resumed.summary["scored"], resumed.summary["reward"]["mean"]) == (3, 3.5)
