"""The options that every runtime with images shares, so that one config runs on any of them."""

from pydantic import Field, PositiveFloat, PositiveInt

from rollcage.records.task import BoxSpec, Network
from rollcage.specs.plugin import RunContext
from rollcage.specs.runtime import Runtime


class Sandbox(Runtime):
    """A subclass that overrides `start` calls this one too."""

    class Config(Runtime.Config):
        image: str | None = None
        """Replaces each task's image or Dockerfile."""
        default_image: str = "python:3.11-slim"
        """For tasks that name none."""
        network: Network | None = None
        """Replaces each task's policy for the agent."""
        env: dict[str, str] = Field(default_factory=dict)
        user: str | None = None
        workdir: str | None = None
        cpus: PositiveFloat | None = None
        memory_mb: PositiveInt | None = None
        pids: PositiveInt | None = None
        gpus: PositiveInt | None = None

    run: RunContext
    _overrode = False

    def adapt(self, spec: BoxSpec) -> BoxSpec:
        config = self.config
        names = ("image", "network", "user", "workdir", "cpus", "memory_mb", "pids", "gpus")
        changes = {name: value for name in names if (value := getattr(config, name)) is not None}
        if config.image and (spec.image or spec.dockerfile) not in (None, config.image):
            self._overrode = True
        elif not (config.image or spec.image or spec.dockerfile or spec.compose):
            changes["image"] = config.default_image
        return spec.model_copy(update={**changes, "env": spec.env | config.env})

    async def start(self, run: RunContext) -> None:
        self.run = run
        if self._overrode:
            run.notice(f"runtime.image replaces the tasks' own images with '{self.config.image}'.")
