import json
import re

import pytest

from support.ledger import Ledger
from support.running import cli, evaluate
from support.token_server import TokenModel, assert_is_the_log, calling, make_tokenizer

pytestmark = pytest.mark.isolated

SHELLS = {
    "default": ("bash", "command"),
    "claude-code": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
}


@pytest.mark.parametrize("harness", SHELLS)
def test_the_exported_sample_is_the_servers_log_as_one_branch(server, harness):
    def decide(prompt):
        turn = prompt.count("<|im_start|>assistant")
        if turn == 1:
            name, key = SHELLS[harness]
            return "<think>First the file.</think>  Reading.\n" + calling(name, {key: "cat code.txt  "})
        if turn == 2:
            name = "submit" if harness == "default" else "mcp__task__submit"
            return calling(name, {"code": re.search(r"code=(\w{8})", prompt)[1]})
        return "Done. "

    model = server.answer = TokenModel(make_tokenizer("tokenizer"), decide)
    client = {"id": "tokens", "tokenizer": "tokenizer"}
    run = evaluate(Ledger, server=server, client=client, harness=harness, runtime="subprocess")
    (sample,) = map(json.loads, cli("export", run.path, "--format", "tokens").stdout.splitlines())
    assert (sample["reward"], len(model.log)) == (1, 3)
    assert_is_the_log(sample, model.log)
