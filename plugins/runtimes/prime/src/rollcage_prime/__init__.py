import asyncio
import os
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import rollcage as rc

if TYPE_CHECKING:
    from rollcage_prime.account import Account
    from rollcage_prime.box import PrimeBox

__all__ = ["Prime"]


class Prime(rc.CloudSandbox):
    """Runs each rollout in a Prime sandbox."""

    class Config(rc.CloudSandbox.Config):
        region: str | None = None
        gpu_type: str | None = None
        """Prime's name for a GPU. It replaces the types that a task names."""

    config: Config
    supports = frozenset(
        {"image", "dockerfile", "packages", "install", "workdir", "user", "env", "network"}
        | {"cpus", "memory_mb", "disk_mb", "gpus", "gpu_types"}
    )

    def __init__(self, config: Config | None = None, /, **options: object) -> None:
        super().__init__(config, **options)
        self._account: Account | None = None

    def adapt(self, spec: rc.BoxSpec) -> rc.BoxSpec:
        spec, kind = super().adapt(spec), self.config.gpu_type
        return spec.model_copy(update={"gpu_types": (kind,)}) if kind else spec

    def check(self, spec: rc.BoxSpec) -> None:
        super().check(spec)
        if spec.dockerfile and not spec.image and not os.path.isfile(spec.dockerfile):
            raise rc.UsageError(f"there is no Dockerfile {spec.dockerfile}")
        if not spec.image and (extra := sorted(spec.needs & {"packages", "install"})):
            raise rc.UsageError(f"Prime cannot add '{extra[0]}' to a Dockerfile's image; put it in that file")
        if spec.gpus and not spec.gpu_types:
            raise rc.UsageError("Prime needs a type for its 'gpus'; set runtime.gpu_type")
        for network in (spec.setup_network, spec.network, spec.scoring_network):
            if network and network.hosts:
                from prime_sandboxes.models import validate_egress_lists

                try:
                    validate_egress_lists(list(network.hosts), None)
                except ValueError as error:
                    raise rc.UsageError(f"Prime cannot apply its network policy: {error}") from None

    async def start(self, run: rc.RunContext) -> None:
        await super().start(run)
        (await self._connect()).notice = run.notice

    def build_key(self, spec: rc.BoxSpec) -> Hashable:
        return spec.image, spec.image or spec.dockerfile, rc.Installation.key(spec)

    async def build(self, spec: rc.BoxSpec) -> str:
        from rollcage_prime.images import build, install

        assert self._account, "the runtime has not started"
        image = spec.image or await build(Path(spec.dockerfile or ""), self._account)
        if rc.Installation.key(spec):
            async with self._probe(image) as probe:
                user = await probe.await_user(image)
            image = await install(rc.Installation(spec), image, user, self._account)
        async with self._probe(image):
            return image

    async def open(self, spec: rc.BoxSpec) -> rc.Box:
        image = await self.built(spec)
        async with self._box(spec) as box:
            await box.start(image)
            return box

    async def resources(self) -> list[rc.Resource]:
        account = await self._connect()
        try:
            found = await account.sandboxes({})
        except rc.BoxError as error:
            raise rc.UsageError(f"Cannot list the sandboxes: {error}.") from None
        return [rc.Resource("sandbox", id, tags, partial(account.delete, id)) for id, tags in found.items()]

    async def close(self) -> None:
        account, self._account = self._account, None
        if not account:
            return
        try:
            await asyncio.gather(*(box.close() for box in list(account.boxes)), return_exceptions=True)
            if account.has_created:
                await account.remove(self.run.labels)
        except rc.BoxError as error:
            self.run.notice(f"A sandbox may be left running: {error}. Run `rollcage clean` later.")
        finally:
            await account.client.aclose()

    async def doctor(self) -> str:
        await self._connect()
        return "Prime accepts the key."

    async def _connect(self) -> "Account":
        from rollcage_prime.account import Account

        if not self._account:
            self._account = Account()
            self.secrets = [self._account.key]
            await self._account.verify()
        return self._account

    @asynccontextmanager
    async def _probe(self, image: str) -> AsyncIterator["PrimeBox"]:
        """Only the request for a sandbox tells whether Prime must first turn an image into a VM's."""
        async with self._box(rc.BoxSpec(setup_network=rc.Network(mode="none"))) as probe:
            await probe.await_image(image)
            yield probe
            with suppress(rc.BoxError):  # `close` tries again.
                await probe.close()

    @asynccontextmanager
    async def _box(self, spec: rc.BoxSpec) -> AsyncIterator["PrimeBox"]:
        """A box that is closed if the block fails."""
        from rollcage_prime.box import PrimeBox

        assert self._account, "the runtime has not started"
        box = PrimeBox(spec, self._account, self)
        try:
            yield box
        except BaseException:
            with suppress(rc.BoxError):  # The first failure says more, and `close` tries again.
                await box.close()
            raise


@rc.hookimpl
def rollcage_runtime() -> type[rc.Runtime]:
    return Prime
