"""The `tokens` client on a real llama.cpp server, against transformers on the same weights."""

import json

import pytest

import rollcage as rc
from support.grpo import largest_difference
from support.llama import MODEL, llama_server
from support.running import Numbers, cli

pytestmark = pytest.mark.trl

QUESTIONS = ["What is the capital of France?", "And of Spain?", "Name a river there."]


class Chat(rc.Harness):
    async def run(self, rollout):
        messages = []
        for question in QUESTIONS:
            messages.append(rc.Message(role="user", content=question))
            messages.append(await rollout.model.complete(messages))


@pytest.fixture(scope="module")
def url():
    # By default the cache and the attention are in 16 bits, whose rounding could hide a small fault.
    with llama_server("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off") as url:
        yield url


@pytest.mark.parametrize(
    ("sampling", "finish"),
    [({"temperature": 0, "max_tokens": 12}, "stop"), ({"temperature": 0.7, "max_tokens": 5}, "length")],
)
def test_exported_logprobs_match_a_forward_pass_and_prompts_match_the_template(url, sampling, finish):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    client = {"id": "tokens", "server": "llama.cpp", "base_url": url}
    run = rc.evaluate(
        Numbers, num_tasks=1, model=MODEL, harness=Chat, client=client, sampling={"seed": 0, **sampling}
    )
    (sample,) = map(json.loads, cli("export", run.path, "--format", "tokens").stdout.splitlines())
    ((trace,),) = (episode.traces for episode in run.episodes())
    assert (trace.calls[0].finish, sum(sample["loss_mask"])) == (finish, trace.usage.output)

    difference = largest_difference(AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"), sample)
    print(f"The largest difference in {trace.usage.output} logprobs is {difference:.1e}.")
    assert difference < 2e-3

    tokenizer, mask = AutoTokenizer.from_pretrained(MODEL), sample["loss_mask"]
    chat = [{"role": message.role, "content": message.text} for message in trace.messages]
    starts = [n for n in range(1, len(mask)) if mask[n] > mask[n - 1]]
    assert [tokenizer.decode(sample["token_ids"][:start]) for start in starts] == [
        tokenizer.apply_chat_template(chat[:n], tokenize=False, add_generation_prompt=True) for n in (1, 3, 5)
    ]
