"""From built wheels, in clean environments, outside the checkout."""

import json
import subprocess
import sys

import pytest

from support.running import NUMBERS, ROOT, write

pytestmark = pytest.mark.real


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--quiet", "--directory", ROOT, "--all-packages", "--wheel", "--out-dir", folder)
    return {wheel.name.split("-")[0]: wheel for wheel in folder.glob("*.whl")}


def install(*packages):
    run("uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, "env")
    run("uv", "pip", "install", "--quiet", "--python", "env", "-c", ROOT / "constraints.txt", *packages)


@pytest.mark.parametrize("kind", ["taskset", "harness", "runtime", "client"])
def test_a_package_from_init_passes_its_tests_and_is_chosen_by_id(wheels, kind):
    install(wheels["rollcage"], wheels["rollcage_default"], wheels["rollcage_subprocess"])
    run("env/bin/rollcage", "init", "acme", "--plugin", kind)
    install("./rollcage-acme[test]")
    assert " passed" in run("env/bin/pytest", "rollcage-acme")

    write("t.py", NUMBERS)
    ids = {"taskset": "t.py", "client": "scripted", kind: "acme"}
    write("run.toml", "".join(f'[{table}]\nid = "{id}"\n' for table, id in ids.items()))
    summary = json.loads(run("env/bin/rollcage", "eval", "run.toml", "--json", "-o", "run"))
    assert summary["scored"] == summary["planned"] > 0
    with open("run/run.json") as manifest:
        assert json.load(manifest)["versions"]["rollcage-acme"] == "0.1.0"
