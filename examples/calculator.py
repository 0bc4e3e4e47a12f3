"""Long multiplication, with a calculator from PyPI as an outside MCP server. It needs `uvx`.

rollcage eval examples/calculator.py -m MODEL --base-url URL
"""

import random
from collections.abc import Iterator

import rollcage as rc


class Products(rc.Taskset):
    def load(self) -> Iterator[rc.Task]:
        numbers = random.Random(0)
        for _ in range(20):
            a, b = numbers.randrange(10**5, 10**6), numbers.randrange(10**5, 10**6)
            yield rc.Task(prompt=f"What is {a} times {b}?", answer=str(a * b))

    def mcp_servers(self, task: rc.Task) -> dict[str, rc.McpServer]:
        # It keeps no state, so one process serves every rollout.
        arguments = ["--with", "mcp<2", "mcp-server-calculator"]
        return {"calculator": rc.McpServer(command="uvx", args=arguments, shared=True)}

    @rc.reward
    def correct(self, task: rc.Task, trace: rc.Trace) -> bool:
        return task.answer in trace.last_reply.replace(",", "")
