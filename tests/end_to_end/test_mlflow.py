"""The example observer, against the real MLflow with a SQLite store."""

import json
import subprocess

import pytest

from support.running import NUMBERS, ROOT, cli, write
from support.server import failure

BIN = ROOT / ".nox/mlflow/bin"
OBSERVER = ["-s", f"observers.mlflow.id={ROOT / 'examples/to_mlflow.py'}"]
READ = """
import json, mlflow
client = mlflow.MlflowClient("sqlite:///mlflow.db")
(run,) = client.search_runs([client.get_experiment_by_name("rollcage").experiment_id])
history = {m.step: m.value for m in client.get_metric_history(run.info.run_id, "episode.reward")}
print(json.dumps([run.info.status, run.data.params, run.data.metrics, history]))
"""


def apart(program, *arguments, status=0):
    done = subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode, "The observer" in done.stderr) == (status, False), done.stderr
    return done.stdout


@pytest.mark.isolated
def test_a_run_and_its_resume_are_one_mlflow_run_in_which_an_error_is_no_score(server):
    server.script("42", failure(400), "no", "42")
    flags = ["-m", "m", "--base-url", server.url, "-n", 3, "-c", 1, "-o", "run", *OBSERVER]
    apart("rollcage", "eval", write("n.py", NUMBERS), *flags, status=1)
    apart("rollcage", "resume", "run", "-n", 4)
    status, params, metrics, history = json.loads(apart("python", "-c", READ))
    assert (status, params["model"], params["limits.turns"]) == ("FINISHED", "m", "100")
    assert (metrics["reward.mean"], metrics["errored"], "cost.usd" in metrics) == (0.75, 0, False)
    assert history == {"0": 1, "1": 0, "2": 1, "3": 1}


def test_without_mlflow_nothing_is_spent(server):
    done = cli("eval", write("n.py", NUMBERS), "-m", "m", "--base-url", server.url, *OBSERVER, status=2)
    assert ("No module named 'mlflow'" in done.stderr, server.seen) == (True, [])
