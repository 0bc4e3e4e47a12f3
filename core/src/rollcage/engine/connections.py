"""Who may use the gateway, and for how long. It starts with the first rollout that needs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rollcage.records.messages import Message

if TYPE_CHECKING:
    from rollcage.engine.rollout import Rollout
    from rollcage.gateway.link import Link
    from rollcage.gateway.server import Gateway

IsSide = Callable[[Mapping[str, str], Sequence[Message]], bool]


@dataclass(frozen=True, slots=True)
class Connection:
    url: str
    """The gateway's root as the box reaches it. OpenAI's SDKs need `/v1` after it."""
    token: str
    """The key for every route, as a bearer token or in `x-api-key`."""
    mcp_url: str | None
    """The rollout's tools over MCP's streamable HTTP, if it has any."""


class Connections:
    def __init__(self) -> None:
        self._gateway: Gateway | None = None
        self._open: dict[str, dict[str, Link]] = {}

    async def open(self, rollout: "Rollout", is_side: IsSide | None) -> Connection:
        from rollcage.gateway.link import Link
        from rollcage.gateway.server import Gateway

        gateway = self._gateway = self._gateway or Gateway()
        if has_tools := bool(rollout.tools.specs):
            await gateway.serve_tools()
        address = await rollout.box.reach_host(gateway.port) if rollout.box else f"127.0.0.1:{gateway.port}"
        link = Link(rollout, is_side)
        token = gateway.admit(link)
        self._open.setdefault(rollout.trace.id, {})[token] = link
        return Connection(f"http://{address}", token, f"http://{address}/mcp" if has_tools else None)

    def revoke(self, rollout: "Rollout") -> str:
        """End a rollout's connections. Return why its last request was refused, if it was."""
        refusal = ""
        if self._gateway:
            for token, link in self._open.pop(rollout.trace.id, {}).items():
                self._gateway.revoke(token)
                refusal = link.refusal
        return refusal

    async def close(self) -> None:
        if self._gateway:
            await self._gateway.close()
