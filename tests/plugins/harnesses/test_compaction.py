import json

from support.running import episode
from support.server import call, chat, failure

TOO_LONG = (
    "This model's maximum context length is 4096 tokens. However, your messages resulted in 9000 tokens."
)


def working(seen):
    """It prints a page on each turn, until its notes say that it has."""
    if len(json.dumps(seen.body["messages"])) > 4000:
        return failure(400, TOO_LONG)
    if "tools" not in seen.body:
        return "I have printed enough."
    if "printed enough" in json.dumps(seen.body["messages"]):
        return "42"
    return chat(None, call("bash", {"command": "seq 400"}, f"call_{seen.turn}"))


def test_on_overflow_it_goes_on_from_a_summary_in_a_new_branch(server):
    server.answer = working
    result = episode(server=server, runtime="subprocess", harness={"compact": True})
    (trace,) = result.traces
    assert (result.reward, trace.stop, trace.warnings) == (1, "done", [])
    assert [m.text for m in trace.messages] == [
        "0\nYour notes on the work so far:\n\nI have printed enough.",
        "42",
    ]
    assert any(message.role == "tool" for message in trace.branches[0])
    assert [c.side for c in trace.calls if c.reply is not None][-2:] == [True, False]


def test_without_it_or_when_nothing_fits_the_work_is_graded_as_it_stands(server):
    server.answer = working
    assert episode(server=server, runtime="subprocess").traces[0].stop == "context_overflow"
    server.script(chat(None, call("bash", {"command": "seq 400"})), lambda: failure(400, TOO_LONG))
    result = episode(server=server, runtime="subprocess", harness={"compact": True})
    assert (result.reward, result.traces[0].stop) == (0, "context_overflow")


def test_empty_notes_are_warned_of(server):
    server.script(chat(None, call("none", {})), lambda: failure(400, TOO_LONG), "", "42")
    result = episode(server=server, harness={"compact": True})
    assert (result.reward, "wrote no notes" in result.traces[0].warnings[0]) == (1, True)
