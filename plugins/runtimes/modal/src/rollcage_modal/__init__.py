import asyncio
import os
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

import rollcage as rc

if TYPE_CHECKING:
    from rollcage_modal.account import Account
    from rollcage_modal.images import Built

__all__ = ["Modal"]

_MAX_LIFETIME = 24 * 3600
_DISK_MB = 512 * 1024


class Modal(rc.CloudSandbox):
    """Runs each rollout in a Modal sandbox."""

    class Config(rc.CloudSandbox.Config):
        app: str = Field("rollcage", pattern=r"^[\w.-]{1,63}$")
        """The Modal app that holds the sandboxes. It is created if it is missing."""
        region: str | None = None
        registry_secret: str | None = None
        """The name of a Modal secret that opens a private registry."""

    config: Config
    supports = frozenset(
        {"image", "dockerfile", "packages", "install", "workdir", "user", "env", "network"}
        | {"cpus", "memory_mb", "disk_mb", "gpus", "gpu_types"}
    )

    def __init__(self, config: Config | None = None, /, **options: object) -> None:
        super().__init__(config, **options)
        self._account: Account | None = None

    def check(self, spec: rc.BoxSpec) -> None:
        super().check(spec)
        if spec.dockerfile and not spec.image and not os.path.isfile(spec.dockerfile):
            raise rc.UsageError(f"there is no Dockerfile {spec.dockerfile}")
        if (spec.disk_mb or 0) > _DISK_MB:
            raise rc.UsageError(f"its 'disk_mb' is more than the {_DISK_MB} of a Modal sandbox")

    async def start(self, run: rc.RunContext) -> None:
        await super().start(run)
        if self.config.lifetime_seconds > _MAX_LIFETIME:
            raise rc.UsageError(f"runtime.lifetime_seconds can be at most {_MAX_LIFETIME} on Modal.")
        self._account = await self._connect(create=True, run=run)

    def build_key(self, spec: rc.BoxSpec) -> Hashable:
        return spec.image, spec.image or spec.dockerfile, rc.Installation.key(spec)

    async def build(self, spec: rc.BoxSpec) -> "Built":
        from rollcage_modal.images import build

        assert self._account, "the runtime has not started"
        return await build(spec, self._account, self.config.registry_secret)

    async def open(self, spec: rc.BoxSpec) -> rc.Box:
        from rollcage_modal.box import ModalBox

        assert self._account, "the runtime has not started"
        if spec.disk_mb:
            self.run.notice("The modal runtime does not enforce disk_mb.")
        built = await self.built(spec)
        box = ModalBox(spec, self._account, self)
        try:
            await box.start(built)
        except BaseException:
            with suppress(rc.BoxError):  # The first failure says more, and `close` tries again.
                await box.close()
            raise
        return box

    async def resources(self) -> list[rc.Resource]:
        account = self._account or await self._connect()
        try:
            found = [(one, await account.call(one.get_tags.aio)) for one in await account.sandboxes({})]
        except rc.BoxError as error:
            raise rc.UsageError(f"Cannot list the sandboxes: {error}.") from None
        return [
            rc.Resource("sandbox", one.object_id, tags, partial(account.terminate, one))
            for one, tags in found
        ]

    async def close(self) -> None:
        account, self._account = self._account, None
        if account and account.has_created:
            await asyncio.gather(*(box.close() for box in list(account.boxes)), return_exceptions=True)
            try:
                await account.remove(self.run.labels)
            except rc.BoxError as error:
                self.run.notice(f"A sandbox may be left running: {error}. Run `rollcage clean` later.")

    async def doctor(self) -> str:
        await self._connect()
        return "Modal accepts the credentials."

    async def _connect(self, *, create: bool = False, run: rc.RunContext | None = None) -> "Account":
        from rollcage_modal.account import Account, keys

        self.secrets = keys()
        return await Account.connect(self.config.app, create, run.notice if run else lambda _: None)


@rc.hookimpl
def rollcage_runtime() -> type[rc.Runtime]:
    return Modal
