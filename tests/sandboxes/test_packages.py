"""Packages and setup scripts, with the real pip, on images that carry their own index."""

import asyncio
import os
import shutil
import uuid
from pathlib import Path

import pytest

import rollcage as rc
from support.docker_engine import docker
from support.running import Numbers, episode, results, using, write
from support.sandboxes import KIT, PLAIN, WITH_PYTHON
from support.wheels import image_with_pip, pip_wheel, wheel

pytestmark = pytest.mark.isolated
both = pytest.mark.parametrize("runtime", ["docker", "bubblewrap"])
INDEX = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/index"}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    name = f"with-pip:{uuid.uuid4().hex}"
    docker("build", "--tag", name, image_with_pip(tmp_path_factory.mktemp("image"), WITH_PYTHON).parent)
    return name


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROLLCAGE_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
        yield
    shutil.rmtree(cache)


def attempt(runtime, command="true", **box):
    class Needy(Numbers):
        def load(self):
            yield rc.Task(prompt="p", answer="42", box=box)

    return episode(Needy, using("bash", command=command), "42", runtime=runtime)


def output_of(*words, **box):
    done = attempt(*words, **box)
    assert done.errors == []
    return results(done)[0]


def script(text):
    return os.path.abspath(write("task/setup.sh", f"set -e\n{text}\n"))


@both
def test_a_box_with_no_network_has_what_was_installed_and_none_of_the_scripts_neighbours(runtime, image):
    write("task/reward_fn.py", "")
    write("task/requirements.txt", wheel(Path("task"), "beta").name)
    install = script("pip install -r requirements.txt; test ! -e reward_fn.py; python -c 'import alpha'")
    command = """
        alpha; beta; python -c 'import alpha, beta; print(alpha.VERSION)'
        ls -d /usr/local/lib/python3*/*/alpha-* | wc -l
        find / -xdev -name reward_fn.py -o -name requirements.txt -o -name setup.sh
    """
    box = {"packages": ["alpha>1"], "install": install, "env": INDEX, "setup_network": "none"}
    assert output_of({"id": runtime, "default_image": image}, command, **box) == "alpha 2.0\nbeta 1.0\n2.0\n1"
    assert output_of(runtime, "alpha; command -v beta || true", image=image) == "alpha 1.0"


@both
async def test_runs_at_once_share_one_installation_until_the_script_changes(runtime):
    def stamp():
        return output_of(runtime, "cat /opt/stamp", image=PLAIN, install=install)

    install = script(text := "sleep 2; cat /proc/sys/kernel/random/uuid >/opt/stamp; sleep 99 &>/dev/null &")
    one, two = await asyncio.gather(asyncio.to_thread(stamp), asyncio.to_thread(stamp))
    script(f"{text} # changed")
    assert one == two != await asyncio.to_thread(stamp)


@both
def test_a_failure_is_fatal_and_says_why(runtime, image):
    for cause, box in {
        "no python3": {"image": PLAIN, "packages": ["alpha"]},
        "has no pip": {"image": WITH_PYTHON, "packages": ["alpha"]},
        "No matching distribution found for absent": {"image": image, "packages": ["absent"], "env": INDEX},
        "it broke": {"image": PLAIN, "install": script("echo it broke >&2; exit 3")},
    }.items():
        (error,) = attempt(runtime, **box).errors
        assert (error.phase, error.fatal, error.retryable) == ("build", True, False)
        assert cause in error.message


def test_docker_installs_as_root_and_keeps_a_dockerfiles_user():
    dockerfile = write("image/Dockerfile", f"FROM {PLAIN}\nUSER nobody\n")
    box = {"dockerfile": str(dockerfile), "install": script("id -un >/opt/who")}
    assert output_of("docker", "cat /opt/who; id -un", **box) == "root\nnobody"


def test_docker_installs_in_the_main_service_of_a_compose_file():
    compose = write("image/compose.yaml", f"services:\n  main:\n    image: {PLAIN}\n")
    box = {"compose": os.path.abspath(compose), "install": script("echo main >/opt/who")}
    assert output_of("docker", "cat /opt/who", **box) == "main"


@pytest.mark.parametrize("root", [{"image": "host"}, {"root": str(KIT / "python")}])
def test_bubblewrap_never_changes_the_folders_that_it_installs_on(root):
    beta, pip = wheel(Path("task"), "beta").name, pip_wheel("task").name
    install = script(f"PYTHONPATH={pip} pip install {beta}; rm /usr/bin/tac; mkdir -p /opt; echo b >/opt/b")
    command = "beta; python -c 'import beta'; cat /opt/b; test ! -e /usr/bin/tac"
    assert output_of({"id": "bubblewrap", **root}, command, install=install) == "beta 1.0\nb"
    top = Path(root.get("root", "/"))
    assert [(top / path).exists() for path in ("usr/bin/tac", "usr/local/bin/beta")] == [True, False]
