import asyncio
import logging
import os
from contextlib import suppress
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat

import rollcage as rc

__all__ = ["Ray"]


class Ray(rc.Executor):
    """Runs episodes in long-lived actors on a Ray cluster."""

    class Config(rc.Executor.Config):
        address: str | None = None
        """As `ray.init` takes it. A process that has already joined a cluster uses that one."""
        cpus: NonNegativeFloat = 1
        """For each worker."""
        resources: dict[str, float] = Field(default_factory=dict)
        runtime_env: dict[str, Any] = Field(default_factory=dict)
        start_seconds: PositiveFloat = 300
        """How long a worker may wait for room on the cluster."""

    config: Config
    _has_joined = False

    async def start(self, run: rc.RunContext) -> None:
        await asyncio.to_thread(self._join)

    async def launch(self) -> rc.Remote:
        import ray

        config = self.config
        options = {"num_cpus": config.cpus, "resources": config.resources, "scheduling_strategy": "SPREAD"}
        # Ray would run a lost call again out of the core's sight, so it restarts nothing.
        options |= {"max_restarts": 0, "max_task_retries": 0, "max_concurrency": 1_000_000}
        actor: Any = ray.remote(_Actor)
        remote = _Remote(actor.options(**options).remote())
        try:
            await asyncio.wait_for(remote.ask("ready"), config.start_seconds)
        except BaseException as error:
            await remote.close()
            if isinstance(error, TimeoutError):
                raise rc.UsageError(
                    f"The Ray cluster had no room for a worker in {config.start_seconds:g} s. "
                    "Lower executor.workers or executor.cpus."
                ) from None
            raise
        return remote

    async def close(self) -> None:
        if self._has_joined:
            import ray

            await asyncio.to_thread(ray.shutdown)

    def _join(self) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        if not ray.is_initialized():
            try:
                ray.init(
                    self.config.address, runtime_env=self.config.runtime_env, logging_level=logging.ERROR
                )
            except (ConnectionError, ValueError) as error:
                raise rc.UsageError(f"Cannot join the Ray cluster: {error}") from None
            self._has_joined = True


class _Remote(rc.Remote):
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    async def call(self, message: bytes) -> bytes:
        return bytes(await self.ask("handle", message))

    async def ask(self, method: str, *arguments: bytes) -> Any:
        import ray

        try:
            return await getattr(self._actor, method).remote(*arguments)
        except ray.exceptions.RayError as error:
            raise rc.WorkerLost(f"a Ray worker has gone: {str(error).strip()[-600:]}") from None

    async def close(self) -> None:
        import ray

        with suppress(ray.exceptions.RayError, ValueError):
            ray.kill(self._actor)


class _Actor:
    async def ready(self) -> None:
        self._worker = rc.Worker()

    async def handle(self, message: bytes) -> bytes:
        return await self._worker.handle(message)


@rc.hookimpl
def rollcage_executor() -> type[rc.Executor]:
    return Ray
