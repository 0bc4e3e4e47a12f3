"""Workdirs whose servers come from the package index."""

import json

import pytest

from support.running import ROOT, cli, results, using
from support.workdirs import run, workdir

pytestmark = pytest.mark.real

EXAMPLE = ROOT / "examples/workdir"


def test_the_calculator_example_validates():
    flags = ["--runtime", "subprocess", "--repeats", 1, "--no-audit", "--json"]
    result = json.loads(cli("validate", EXAMPLE, *flags).stdout)
    assert (result["tasks"], result["reference_passed"], result["nothing_scored"]) == (6, 6, 0)


def test_the_real_calculator_answers():
    replies = [using("calculate", expression="48271 * 9973"), "<answer>481,406,683</answer>"]
    (episode,) = run(*replies, taskset={"path": str(EXAMPLE)}, num_tasks=1)
    assert (results(episode), episode.rewards) == (["481406683"], {"correct": 1})


def test_a_workdir_can_count_on_fastmcp_and_uv_as_under_benchmax():
    server = """
        import humanize
        from fastmcp import FastMCP

        app = FastMCP("words")

        @app.tool
        def spell(number: int) -> str:
            return humanize.apnumber(number)

        app.run()
    """
    reward = """
        from fastmcp import FastMCP
        from fastmcp.exceptions import ToolError
        from mcp.types import TextContent

        async def spelt(completion: str, mcp_client, **row):
            result = await mcp_client.call_tool("spell", {"number": 7})
            assert isinstance(result.content[0], TextContent)
            assert (await mcp_client.list_tools())[0].inputSchema["required"] == ["number"]
            try:
                await mcp_client.call_tool("spell", {"number": "x"})
            except ToolError:
                return result.data == completion

        reward_functions = {"spelt": spelt}
    """
    config = "mcpServers: {words: {command: python, args: ['${{ sync_workdir }}/words.py']}}"
    workdir(reward, words__py=server, mcp_config__yaml=config, setup__sh="uv pip install humanize")
    (episode,) = run(using("spell", number=7), "seven")
    assert (episode.errors, results(episode), episode.reward) == ([], ["seven"], 1)
