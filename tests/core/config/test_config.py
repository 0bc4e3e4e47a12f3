from pathlib import Path

import pytest

import rollcage as rc
from rollcage.config.draft import Typed, draft_for
from rollcage.config.resolve import resolve
from rollcage.plugins import Registry
from support.running import write

CONFIG = """\
model = "m"
[taskset]
id = "dataset"
path = "data.csv"
[client]
id = "scripted"
replies = ["é"]
[limits]
turns = 7
"""


def load(tasks, flags=None):
    registry = Registry()
    typed = {key: Typed(text) for key, text in (flags or {}).items()}
    return resolve(draft_for(tasks, typed, registry, print), registry).dump()


def test_flags_win_over_the_file_and_a_dump_keeps_the_plugins_options():
    config = load(write("run.toml", CONFIG), {"limits.seconds": "5", "rollouts": "3"})
    assert (config["limits"]["turns"], config["limits"]["seconds"], config["rollouts"]) == (7, 5, 3)
    assert (config["client"]["replies"], config["harness"]["id"]) == (["é"], "default")
    assert "runtime" not in config


def test_a_path_starts_where_it_was_written():
    file = write("sub/run.toml", CONFIG)
    assert load(file)["taskset"]["path"] == str(Path("sub/data.csv").resolve())
    assert load(file, {"taskset.path": "b.csv"})["taskset"]["path"] == str(Path("b.csv").resolve())


def test_a_typed_value_is_read_as_its_key_needs():
    flags = {"model": "1.10", "taskset.answer": "true", "client.id": "http", "client.body.top_k": "5"}
    config = load(write("run.toml", CONFIG), flags | {"client.headers.X-N": "007", "sampling.stop": "1"})
    assert (config["model"], config["taskset"]["answer"], config["sampling"]["stop"]) == (
        "1.10",
        "true",
        ["1"],
    )
    assert (config["client"]["body"], config["client"]["headers"]) == ({"top_k": 5}, {"X-N": "007"})


def test_a_base_url_replaces_a_client_that_has_none():
    client = load(write("run.toml", CONFIG), {"client.base_url": "http://127.0.0.1:1"})["client"]
    assert (client["id"], client["base_url"]) == ("http", "http://127.0.0.1:1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows_reads_the_same(encoding):
    Path("windows.toml").write_bytes(CONFIG.replace("\n", "\r\n").encode(encoding))
    assert load("windows.toml") == load(write("clean.toml", CONFIG))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("turns", "turn", r"Unknown key 'limits.turn' in run.toml, line 9. Did you mean 'turns'\?"),
        ("[limits]", "[limit]", r"line 8. Did you mean 'limits'\?"),
        ("path", "pth", r"'taskset.pth' in run.toml, line 4. Did you mean 'path'\?"),
        (
            '"scripted"',
            '"scriptd"',
            r"Unknown client 'scriptd' in run.toml, line \d. Did you mean 'scripted'\?",
        ),
        ("7", "-1", r"Bad 'limits.turns' in run.toml, line 9: Input should be greater than 0"),
        ("turns = 7", "seconds = nan", "limits.seconds"),
        ("turns", "rollouts", "Put 'rollouts' at the top"),
        ('model = "m"', "temperature = 1", r"Did you mean 'sampling.temperature'\?"),
        ("= 7", "=", r"run.toml is not valid TOML.*line 9"),
        ("= 7", "=\xa07", r"line 9, column 8\). The character there is NO-BREAK SPACE"),
        ('"dataset"', "\u201cdataset\u201d", "LEFT DOUBLE QUOTATION MARK"),
        ("7", "[" * 5000, "not valid TOML"),
        ('id = "dataset"', "", "'taskset.id' is missing"),
    ],
    ids=lambda text: text[:12],
)
def test_a_mistake_is_named_with_its_place(before, after, message):
    with pytest.raises(rc.UsageError, match=message):
        load(write("run.toml", CONFIG.replace(before, after)))


def test_a_key_pasted_in_place_of_its_variable_is_not_echoed():
    with pytest.raises(rc.UsageError, match="not the key itself") as caught:
        load(write("run.toml", CONFIG), {"client.id": "http", "client.api_key_env": "sk-oops"})
    assert "oops" not in str(caught.value)


def test_a_mistyped_file_gets_the_nearest():
    write("data.csv", "")
    with pytest.raises(rc.UsageError, match=r"Did you mean 'data.csv'"):
        load("dta.csv")
