"""A rollout's MCP servers, as its rewards and hooks reach them."""

from typing import TYPE_CHECKING, Any

from rollcage.errors import RollcageError, suggest

if TYPE_CHECKING:
    from mcp import types

    from rollcage.mcp.session import Session


class Access:
    """Every tool is in reach, also one that the agent is not offered. The types are the `mcp` SDK's."""

    def __init__(self, sessions: "list[Session]") -> None:
        self._sessions = sessions

    async def list_tools(self) -> "list[types.Tool]":
        return [tool for session in self._sessions for tool in session.listed.values()]

    async def call_tool(self, name: str, arguments: dict[str, Any] | None = None) -> "types.CallToolResult":
        for session in self._sessions:
            if name in session.listed:
                return await session.call(name, arguments or {})
        known = [name for session in self._sessions for name in session.listed]
        raise RollcageError(f"no MCP server has a tool '{name}'.{suggest(name, known)}")
