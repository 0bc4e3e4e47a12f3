"""Where Harbor tasks come from: folders, repositories and registries."""

import json
import shutil
import subprocess
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import rollcage as rc
from rollcage_harbor import Harbor
from rollcage_harbor.git import Address
from support.harbor import load, make
from support.running import cli, write


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLCAGE_CACHE", str(tmp_path / "cache"))


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    return subprocess.check_output(["git", "-C", "repo", *identity, *arguments], text=True).strip()


def commit():
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "x")
    return git("rev-parse", "HEAD")


def keys(path=None, **options):
    return [task.key for task in load(path and Path(path), **options)]


def registry(path, *rows):
    return write(path, json.dumps([{"name": "set", "version": "1", **row} for row in rows]))


def test_a_folder_gives_its_tasks_in_order_and_globs_match_either_name():
    make("set/b")
    make("set/a", task={"name": "org/first"})
    write("set/.git/config", "")
    write("set/README.md", "")
    assert (keys("set"), keys("set/b")) == (["org/first", "b"], ["b"])
    assert (
        keys("set", include="org/*") == keys("set", include="a") == keys("set", exclude="b") == ["org/first"]
    )
    with pytest.raises(rc.UsageError, match="No task matches 'c'"):
        keys("set", include=["a", "c"])


def test_it_accepts_only_its_own_paths():
    make("set/a")
    registry("list.json", {"tasks": [{"name": "a", "path": "set/a"}]})
    write("other/rows.json", '[{"question": "q", "answer": "a"}]')
    names = ["set", "set/a", "list.json", "other", "other/rows.json"]
    assert [Harbor.accepts(Path(name)) for name in names] == [True, True, True, False, False]
    assert json.loads(cli("tasks", "list.json").stdout)["key"] == "a"


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("org/name@v1", Address("https://github.com/org/name", "v1")),
        ("git@example.com:o/n.git", Address("git@example.com:o/n.git")),
        ("ssh://git@example.com/o/n@a/b", Address("ssh://git@example.com/o/n", "a/b")),
        ("https://example.com/o/n/tree/main/x/y", Address("https://example.com/o/n", "main", "x/y")),
    ],
)
def test_the_forms_of_a_git_address(text, address):
    assert Address.parse(text) == address


def test_a_repository_is_read_at_its_ref_and_a_pinned_commit_is_kept():
    make("repo/tasks/a")
    first, url = commit(), Path("repo").absolute().as_uri()
    git("tag", "-am", "v1", "v1")
    make("repo/tasks/b")
    make("repo/more/c")
    commit()
    assert keys(git=f"{url}@{first[:8]}") == keys(git=f"{url}@v1") == ["a"]
    assert (keys(git=url), keys(git=url, subdir="more")) == (["a", "b"], ["c"])
    with pytest.raises(rc.UsageError, match="Cannot fetch nowhere"):
        keys(git=f"{url}@nowhere")
    shutil.rmtree("repo")
    assert keys(git=f"{url}@{first}") == ["a"]


def test_a_repository_cannot_point_at_the_hosts_files():
    make("repo/tasks/a")
    Path("repo/tasks/b").symlink_to(make("private"))
    registry("repo/registry.json", {"tasks": [{"name": "a", "path": ".", "git_url": str(Path.cwd())}]})
    commit()
    with pytest.raises(rc.UsageError, match="leads outside the repository"):
        keys(git="repo")
    with pytest.raises(rc.UsageError, match="not a remote repository"):
        keys(git="repo", dataset="set")


@pytest.mark.parametrize(
    ("versions", "chosen"), [(["1.9", "1.10", "zeta"], "1.10"), (["2", "head"], "head"), (["b", "a"], "b")]
)
def test_a_registry_gives_the_named_version_or_else_the_newest(versions, chosen):
    make("data/a")
    registry("data/registry.json", *({"version": v, "tasks": [{"name": v, "path": "a"}]} for v in versions))
    assert keys("data/registry.json") == keys("data", dataset="set") == [chosen]
    assert keys("data/registry.json", dataset=f"set@{versions[0]}") == [versions[0]]
    with pytest.raises(rc.UsageError, match=f"no data set 'set@7'.*set@{chosen}"):
        keys("data/registry.json", dataset="set@7")


def test_a_registry_names_commits_and_only_chosen_tasks_are_fetched():
    make("repo/x/a", {"instruction.md": "Old."})
    rows = [{"name": "a", "path": "x/a", "git_url": "repo", "git_commit_id": commit()}]
    make("repo/x/a", {"instruction.md": "New."})
    commit()
    file = registry("registry.json", {"tasks": [*rows, {"name": "b", "path": "b", "git_url": "gone"}]})
    assert [task.prompt for task in load(file.absolute(), include="a")] == ["Old."]


@pytest.mark.parametrize(
    "entry", [{"path": "../private"}, {"path": "{}"}, {"path": ".", "git_url": "file://{}"}]
)
def test_a_registry_reads_nothing_outside_its_folder(entry):
    private = make("private")
    task = {key: value.format(private) for key, value in entry.items()}
    with pytest.raises(rc.UsageError, match="leads outside the registry's folder"):
        keys(registry("data/registry.json", {"tasks": [{"name": "a", **task}]}))


def test_a_registry_on_the_web_cannot_name_a_local_task():
    registry("registry.json", {"tasks": [{"name": "a", "path": str(make("private"))}]})
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as web:
        threading.Thread(target=web.handle_request, daemon=True).start()
        with pytest.raises(rc.UsageError, match="must give each task a git_url"):
            keys(registry_url=f"http://127.0.0.1:{web.server_port}/registry.json")
