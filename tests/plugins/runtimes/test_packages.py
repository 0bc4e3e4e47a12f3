import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rollcage as rc
from support.running import (
    NUMBERS,
    Numbers,
    alive,
    episode,
    evaluate,
    eventually,
    results,
    start,
    using,
    write,
)
from support.wheels import wheel

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLCAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel(tmp_path / "index", "alpha").parent))


def needing(**box):
    class Needy(Numbers):
        def load(self):
            for number in range(10):
                yield rc.Task(prompt=str(number), answer="42", box=box)

    return Needy


def script(text):
    return str(write("task/setup.sh", text).absolute())


def test_packages_and_the_scripts_installs_are_in_the_box_and_not_in_the_users_python(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("SOME_API_KEY", "secret")
    wheel(tmp_path / "index", "beta")
    write("task/requirements.txt", "beta")
    install = script(f"""
        set -e
        test -z "$SOME_API_KEY"
        pip install -r requirements.txt
        uv pip install --offline --no-cache {wheel(tmp_path / "task", "gamma").name}
    """)

    class Declares(needing(install=install)):
        packages = ["alpha>=1; python_version > '3'"]

    command = "alpha; beta; gamma; python -c 'import alpha' && python3 -c 'import beta, gamma' && echo ok"
    done = episode(Declares, using("bash", command=command), "42", runtime="subprocess")
    assert results(done) == ["alpha 1.0\nbeta 1.0\ngamma 1.0\nok"]
    assert not any(map(importlib.util.find_spec, ["alpha", "beta", "gamma"]))
    assert not (tmp_path / "elsewhere").exists()


def test_a_script_runs_once_for_all_runs_unless_it_was_killed_or_changed(tmp_path, marker):
    install = script(f"""
        test ! -e "$VIRTUAL_ENV/half" || exit 1
        touch "$VIRTUAL_ENV/half"
        echo ran >>{tmp_path}/count
        test -e {tmp_path}/go || sleep {marker}
    """)
    write("tasks.py", NUMBERS.replace('answer="42"', f'answer="42", box={{"install": {install!r}}}'))
    words = "eval", "tasks.py", "--runtime=subprocess", "--client=scripted", "-s", 'client.replies=["42"]'

    with start(*words) as killed:
        eventually(lambda: alive(marker), 120)
        killed.kill()
    eventually(lambda: not alive(marker))
    Path("go").touch()
    for run in [start(*words), start(*words)]:
        _, said = run.communicate()
        assert run.returncode == 0, said
    assert Path("count").read_text() == "ran\n" * 2

    script(f"echo changed >{tmp_path}/count")
    evaluate(needing(install=install), runtime="subprocess")
    assert Path("count").read_text() == "changed\n"


@pytest.mark.parametrize(
    ("package", "text", "cause"),
    [
        ("absent", "", "No matching distribution found for absent"),
        ("$(touch {here}/ran)", "touch {here}/ran", "requirement"),
        (None, "echo no such thing >&2; exit 7", "no such thing\nsetup.sh exited with status 7"),
    ],
)
def test_a_failure_names_its_cause_before_any_spending(server, tmp_path, package, text, cause):
    packages = [package.format(here=tmp_path)] if package else []
    taskset = needing(packages=packages, install=script(text.format(here=tmp_path)))
    (error,) = episode(taskset, server=server, runtime="subprocess").errors
    assert (error.owner, error.phase, error.fatal, error.retryable) == ("sandbox", "build", True, False)
    assert cause in error.message
    assert (server.seen, Path("ran").exists(), os.listdir("cache/environments")) == ([], False, [])


@pytest.mark.parametrize(
    "box",
    [{"packages": [word]} for word in ("--index-url=x", " -e .", "", "a\n-b")] + [{"install": "absent.sh"}],
)
def test_options_and_missing_scripts_are_refused(box):
    with pytest.raises(rc.UsageError, match=r"is not a requirement|no install script absent\.sh"):
        evaluate(needing(**box), runtime="subprocess")


def test_only_the_files_for_pip_that_a_script_names_come_with_it(tmp_path):
    for name in ("reward_fn.py", "answers.txt", "unnamed-requirements.txt", "../requirements-outer.txt"):
        write(f"task/{name}", "secret")
    Path("task/requirements-link.txt").symlink_to(tmp_path / "requirements-outer.txt")
    write("task/requirements/main.txt", "-c constraints.txt")
    write("task/requirements/constraints.txt", "")
    spec = rc.BoxSpec(
        install=script("""
            find . -type f | sort; exit
            pip install -r "$here/requirements/main.txt" -r ../requirements-outer.txt -r requirements-link.txt
            cat reward_fn.py answers.txt
        """)
    )
    with rc.Installation(spec).staged() as folder:
        env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        seen = subprocess.run(["sh", folder / "run"], capture_output=True, text=True, env=env).stdout
        assert seen.split() == ["./requirements/constraints.txt", "./requirements/main.txt", "./setup.sh"]
        assert not folder.exists()
    before = rc.Installation(spec).digest("image")
    write("task/answers.txt", "changed")
    assert rc.Installation(spec).digest("image") == before != rc.Installation(spec).digest("other")
    write("task/requirements/constraints.txt", "alpha<2")
    assert rc.Installation(spec).digest("image") != before
