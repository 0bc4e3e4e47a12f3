"""An observer that sends a run's config and figures to MLflow. It sends no prompt and no transcript.

pip install mlflow
rollcage eval examples/quickstart.toml -s observers.mlflow.id=examples/to_mlflow.py
mlflow ui
"""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

import rollcage as rc

FIGURES = ("episodes", "scored", "errored", "reward", "rewards", "metrics", "pass_at_k", "tokens", "cost")
ENDINGS = {"done": "FINISHED", "interrupted": "KILLED"}


class ToMlflow(rc.Observer):
    class Config(rc.Observer.Config):
        uri: str = "sqlite:///mlflow.db"
        experiment: str = "rollcage"

    def __init__(self, config: Config) -> None:
        """Here, a missing package or a bad address stops the run before anything is spent."""
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        self.client = client = MlflowClient(config.uri)
        known = client.get_experiment_by_name(config.experiment)
        self.experiment = known.experiment_id if known else client.create_experiment(config.experiment)

    def run_started(self, run: rc.Run) -> None:
        summary = run.summary
        # A resumed run goes on in the same MLflow run.
        found = self.client.search_runs([self.experiment], f"tags.rollcage_run = '{summary['run']}'")
        if found:
            self.id = found[0].info.run_id
            self.step = len(self.client.get_metric_history(self.id, "episode.reward"))
            self.client.update_run(self.id, status="RUNNING")
            return
        tags = {"rollcage_run": summary["run"]}
        self.id = self.client.create_run(self.experiment, tags=tags, run_name=run.path.name).info.run_id
        self.step = 0
        for name, value in flat(run.config):
            self.client.log_param(
                self.id, name, (value if isinstance(value, str) else json.dumps(value))[:500]
            )

    def episode_finished(self, episode: rc.Episode) -> None:
        if episode.reward is not None:
            self.client.log_metric(self.id, "episode.reward", episode.reward, step=self.step)
            self.step += 1

    def run_finished(self, run: rc.Run) -> None:
        summary = run.summary
        for name, value in flat({name: summary[name] for name in FIGURES}):
            self.client.log_metric(self.id, name, value, step=self.step)
        self.client.set_terminated(self.id, ENDINGS.get(summary["status"], "FAILED"))


def flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values that are set, under names that MLflow accepts."""
    for key, value in table.items():
        name = prefix + re.sub(r"[^\w-]", "_", key)
        if isinstance(value, dict):
            yield from flat(value, f"{name}.")
        elif value is not None:
            yield name, value
