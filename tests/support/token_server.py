"""A token-in, token-out model with a tokenizer of its own. It samples splits that no encoder would make."""

import json
import random

from aiohttp import web

TEMPLATE = """{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Call them in <tool_call> tags.<|im_end|>
{% endif %}{% for m in messages %}{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}
{% endif %}<|im_start|>{{ m.role }}
{{ m.content }}{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>\
{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
PLAIN_TEMPLATE = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]


def make_tokenizer(folder, template=TEMPLATE):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special, alphabet = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    with open(__file__) as corpus:
        core.train_from_iterator(
            [corpus.read(), "name arguments command Reading Done First the file " * 9], trainer
        )
    core.add_tokens(TAGS)
    PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", chat_template=template
    ).save_pretrained(folder)
    return core


def calling(name, arguments):
    """With spacing that no harness keeps."""
    spaced = json.dumps(arguments, separators=(" , ", " :  "))
    return f'<tool_call>\n{{"name":"{name}",  "arguments": {spaced}}}</tool_call>'


class TokenModel:
    """An `answer` for the model server. `decide` gets the prompt's text, and gives the reply's."""

    def __init__(self, tokenizer, decide, routes=("generate", "completions", "completion")):
        self.tokenizer, self.decide, self.routes = tokenizer, decide, routes
        self.log = []
        """The prompt, the sampled ids and their logprobs, of each call."""
        self.spoil = lambda reply: reply
        self._random = random.Random(0)

    def __call__(self, seen):
        body = seen.body
        if seen.path.rpartition("/")[2] not in self.routes:
            return web.json_response({"detail": "Not Found"}, status=404)
        prompt = body.get("token_ids") or body.get("input_ids") or body["prompt"]
        options = body.get("sampling_params", body)
        limit = next(
            options[name] for name in ("max_tokens", "max_new_tokens", "n_predict") if name in options
        )
        whole = self._split(
            self.decide(self.tokenizer.decode(prompt, skip_special_tokens=False)) + "<|im_end|>"
        )
        ids = whole[:limit]
        logprobs = [-self._random.random() for _ in ids]
        self.log.append((prompt, ids, logprobs))
        return self.spoil(_reply(seen.path, len(prompt), ids, logprobs, "stop" if ids == whole else "length"))

    def _split(self, text):
        ids = []
        for token in self.tokenizer.encode(text).tokens:
            by_bytes = not token.startswith("<") and self._random.random() < 0.5
            ids += map(self.tokenizer.token_to_id, token if by_bytes else [token])
        return ids


def _reply(path, prompt, ids, logprobs, reason):
    pairs = list(zip(ids, logprobs, strict=True))
    usage = {"prompt_tokens": prompt, "completion_tokens": len(ids)}
    if path == "/generate":
        facts = {"finish_reason": {"type": reason}, "weight_version": "7", **usage}
        return {
            "output_ids": ids,
            "meta_info": facts | {"output_token_logprobs": [[p, i, None] for i, p in pairs]},
        }
    if path == "/completion":
        reply = {"tokens": ids, "tokens_evaluated": prompt, "tokens_predicted": len(ids)}
        reply["completion_probabilities"] = [{"id": i, "logprob": p} for i, p in pairs]
        return reply | {"stop_type": "eos" if reason == "stop" else "limit"}
    found = {"token_logprobs": logprobs}
    if path == "/inference/v1/generate":
        found = {"content": [{"token_id": i, "logprob": p} for i, p in pairs]}
    return {"choices": [{"token_ids": ids, "logprobs": found, "finish_reason": reason}], "usage": usage}


def assert_is_the_log(sample, log):
    """The sample is the server's last call, and is trainable just where the server sampled."""
    assert sample["token_ids"] == log[-1][0] + log[-1][1]
    mask, logprobs = [0] * len(sample["token_ids"]), [0.0] * len(sample["token_ids"])
    for prompt, ids, values in log:
        span = slice(len(prompt), len(prompt) + len(ids))
        assert sample["token_ids"][: span.stop] == prompt + ids
        mask[span], logprobs[span] = [1] * len(ids), values
    assert (sample["loss_mask"], sample["logprobs"]) == (mask, logprobs)
