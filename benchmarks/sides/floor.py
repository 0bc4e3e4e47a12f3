"""The least that a rollout can cost in Python: aiohttp, one pydantic model, bash, and a line in a file."""

import asyncio
import json
import sys
from typing import Any

import aiohttp
from pydantic import BaseModel

URL, MODEL, COUNT, CONCURRENCY, SHELL = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])
BASH = {"name": "bash", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
TOOLS = {"tools": [{"type": "function", "function": BASH}]} if SHELL else {}


class Record(BaseModel):
    messages: list[dict[str, Any]]
    reward: float


async def rollout(session: aiohttp.ClientSession, number: int) -> Record:
    messages = [{"role": "user", "content": f"Question {number}: what is 6 times 7?"}]
    while True:
        body = {"model": MODEL, "messages": messages, **TOOLS}
        async with session.post(f"{URL}/chat/completions", json=body) as response:
            reply = (await response.json())["choices"][0]["message"]
        messages.append(reply)
        if "tool_calls" not in reply:
            return Record(messages=messages, reward=reply["content"] == "42")
        call, pipe = reply["tool_calls"][0], asyncio.subprocess.PIPE
        command = json.loads(call["function"]["arguments"])["command"]
        process = await asyncio.create_subprocess_exec("bash", "-c", command, stdout=pipe, stderr=pipe)
        output = b"".join(await process.communicate()).decode()
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


async def main() -> None:
    numbers = iter(range(COUNT))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        with open("episodes.jsonl", "ab", buffering=0) as file:

            async def work() -> None:
                for number in numbers:
                    file.write((await rollout(session, number)).model_dump_json().encode() + b"\n")

            await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


asyncio.run(main())
