import tracemalloc

import pytest

from rollcage.testing import HarnessSuite
from support.running import Numbers, episode, results, using


class TestNull(HarnessSuite):
    id = "null"


class TestDefault(HarnessSuite):
    id = "default"


class TestDefaultInABox(HarnessSuite):
    id, runtime = "default", "subprocess"


def session(*replies, **config):
    return results(episode(Numbers, *replies, "42", runtime="subprocess", **config))


@pytest.mark.parametrize(
    ("harness", "runtime", "tools"),
    [
        ("default", "subprocess", ["bash", "read", "write", "edit"]),
        ("default", None, []),
        ("null", "subprocess", []),
    ],
)
def test_a_shell_is_offered_only_by_default_and_only_with_a_runtime(server, harness, runtime, tools):
    episode(server=server, harness=harness, runtime=runtime)
    assert [tool["function"]["name"] for tool in server.seen[0].body.get("tools", [])] == tools


def test_a_write_an_edit_and_a_command_in_one_reply_run_in_order():
    calls = [
        using("write", path="a/b.sh", content="echo one\r\necho two"),
        using("edit", path="a/b.sh", old="one\necho two", new="three"),
        using("bash", command="sh a/b.sh; echo oops >&2; exit 3"),
    ]
    reply = {"tool_calls": [call["tool_calls"][0] for call in calls]}
    assert session(reply) == ["Wrote a/b.sh", "Edited a/b.sh", "three\noops\n[exit code 3]"]


def test_commands_in_one_reply_run_at_once():
    commands = ["until [ -e flag ]; do sleep 0.05; done; echo met", "touch flag"]
    reply = {"tool_calls": [using("bash", command=command)["tool_calls"][0] for command in commands]}
    assert session(reply, limits={"tool_seconds": 20}) == ["met", "[no output]"]


def test_reading_pages_and_a_doubtful_edit_changes_nothing():
    _, ambiguous, absent, page, missing = session(
        using("bash", command="printf 'a\\nb\\na\\nc\\n' > f"),
        using("edit", path="f", old="a", new="x"),
        using("edit", path="f", old="", new="x"),
        using("read", path="f", offset=2, limit=2),
        using("read", path="nope"),
    )
    assert ("2 times" in ambiguous, "not in f" in absent) == (True, True)
    assert page == "b\na\n[1 more lines; go on with offset=4]"
    assert missing.endswith("No such file or directory: 'nope'")


def test_200_mb_of_output_that_is_not_utf_8_is_never_held_in_memory():
    flood = r"echo first; head -c 200000000 /dev/zero | LC_ALL=C tr '\0' '\377'; echo last"
    session(using("bash", command="true"))  # Imports would count towards the peak.
    tracemalloc.start()
    try:
        (shown,) = session(using("bash", command=flood))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000_000
    assert shown.startswith("first\n\ufffd")
    assert shown.endswith("\ufffdlast")
    assert shown.count("cut ...") == 1


def test_a_runaway_command_is_killed_and_its_output_capped():
    flood, after = session(
        using("bash", command="echo first; yes"),
        using("bash", command="echo fine"),
        limits={"tool_seconds": 0.5},
    )
    assert flood.startswith("first\ny\n")
    assert flood.endswith("[killed after 0.5 s]")
    assert (flood.count("cut ..."), len(flood) <= 30_000, after) == (1, True, "fine")


def test_an_image_is_shown_when_the_model_has_vision():
    replies = using("bash", command=r"printf '\211PNG' > a.png"), using("read", path="a.png"), "42"
    done = episode(Numbers, *replies, runtime="subprocess", harness={"images": True})
    assert done.traces[0].messages[-2].content[0].url == "data:image/png;base64,iVBORw=="
