"""benchmax has no command and keeps no trace, so this calls its rollout loop directly."""

import asyncio
import sys
from typing import Any

from benchmax.envs import BaseEnv, BaseRollout, Example, RolloutRequest, StaticBearerAuth

URL, MODEL, COUNT, CONCURRENCY, SHELL = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])
BASH = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}


class Questions(BaseEnv):
    max_turns = 20

    async def create_dataset(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    async def list_tools(self) -> list[Any]:
        return [{"type": "function", "function": BASH}] if SHELL else []

    async def run_tool(self, rollout_id: str, tool_name: str, **arguments: Any) -> str:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            "bash", "-c", arguments["command"], stdout=pipe, stderr=pipe
        )
        return b"".join(await process.communicate()).decode()

    async def compute_reward(self, rollout: BaseRollout) -> dict[str, float]:
        return {"correct": float(rollout.messages[-1]["content"] == "42")}


async def main() -> None:
    env, numbers = Questions(), iter(range(COUNT))

    async def work() -> None:
        for number in numbers:
            prompt = [{"role": "user", "content": f"Question {number}: what is 6 times 7?"}]
            example = Example(str(number), {"prompt_messages": prompt})
            await env.run_group([RolloutRequest(str(number), example, MODEL, URL, StaticBearerAuth("none"))])

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


asyncio.run(main())
