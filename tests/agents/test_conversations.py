"""Envs and hooks around the real Claude Code and the real Codex. Only the model is scripted."""

import json

import pytest

import rollcage as rc
from support.agents import CLIS, shell
from support.dialects import Turn, speaking
from support.running import Numbers, episode

pytestmark = pytest.mark.isolated
NATIVE = {"claude-code": "messages", "codex": "responses"}


@pytest.mark.parametrize("cli", CLIS)
def test_a_simulated_user_holds_a_conversation_of_three_turns(server, cli):
    said = ["Save the number 41.", "Add one.", "What is it now?"]
    commands = ["echo 41 > n", "echo $(($(cat n) + 1)) > n", "echo is=$(cat n)"]

    def decide(view):
        turn = sum(text in json.dumps(server.seen[-1].body) for text in said)
        if len(view.results) < turn:
            return Turn("", [shell(view, commands[turn - 1])])
        return "42" if "is=42" in view.results[-1] else f"Done with step {turn}."

    server.answer = speaking(decide)
    user = {"client": {"id": "scripted", "replies": [*said, "[END]"]}}
    result = episode(server=server, harness=cli, runtime="subprocess", env="user-sim", roles={"user": user})
    agent, simulator = result.traces
    assert (result.errors, result.reward, agent.stop, len(agent.branches)) == ([], 1, "done", 1)
    assert [m.text for m in simulator.messages if m.role == "user"][1:] == [
        "Done with step 1.",
        "Done with step 2.",
        "42",
    ]


@pytest.mark.parametrize("cli", CLIS)
def test_hooks_cover_its_own_tools_even_in_its_own_dialect(server, cli):
    class Guarded(Numbers):
        @rc.on_tool_result
        def hide(self, result):
            return result.text.replace("4242", "hidden")

        @rc.on_reply
        def forbid(self, reply):
            if any("touch" in call.arguments for call in reply.tool_calls):
                raise rc.Blocked("no touching")

        async def correct(self, box):
            return (await box.run("test -e made")).exit_code

    commands = ["echo is=$((4241 + 1))", "true", "touch made"]
    server.answer = speaking(lambda view: Turn("", [shell(view, commands[len(view.results)])]))
    result = episode(
        Guarded, server=server, harness=cli, runtime="subprocess", client={"dialect": NATIVE[cli]}
    )
    (trace,) = result.traces
    assert (result.errors, result.reward, trace.stop) == ([], 1, "blocked")
    assert [intervention.action for intervention in trace.interventions] == ["rewrite", "block"]
    sent = json.dumps([seen.body for seen in server.seen])
    assert ("is=4242" in sent, "is=hidden" in sent) == (False, True)
