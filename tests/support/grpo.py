"""The real GRPOTrainer on a tiny random model, and a scripted stand-in for its vLLM server."""

from aiohttp import web

from support.server import ModelServer
from support.token_server import TokenModel, make_tokenizer

FOLDER = "tiny"


def make_model():
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, set_seed

    core = make_tokenizer(FOLDER)
    tokenizer = AutoTokenizer.from_pretrained(FOLDER)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    set_seed(0)
    LlamaForCausalLM(LlamaConfig(**sizes, **ids, initializer_range=0.3)).save_pretrained(FOLDER)
    return core


def trainer_for(rollouts, model=FOLDER, also=None, **options):
    """`trainer.batches` gets each batch as TRL makes it ready for the loss."""
    from trl import GRPOConfig, GRPOTrainer

    class Watched(GRPOTrainer):
        batches = []

        def _generate_and_score_completions(self, inputs):
            self.batches.append(batch := super()._generate_and_score_completions(inputs))
            return batch

    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    small = {"per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 5}
    plain = {"use_cpu": True, "bf16": False, "max_steps": 1, "shuffle_dataset": False}
    tasks = rollouts.dataset(4)
    parts = {"train_dataset": tasks, "eval_dataset": tasks, "reward_funcs": rollouts.reward, **(also or {})}
    args = GRPOConfig("out", **quiet | small | plain | options)
    return Watched(model=model, args=args, rollout_func=rollouts, **parts)


def rows(batch):
    """Each row's ids, its mask and its sampler's logprobs, without padding."""
    for n in range(len(batch["advantages"])):
        prompt = batch["prompt_ids"][n][batch["prompt_mask"][n].bool()].tolist()
        real = batch["completion_mask"][n].bool()
        ids, mask, logprobs = (
            batch[name][n][real].tolist()
            for name in ("completion_ids", "tool_mask", "sampling_per_token_logps")
        )
        yield {
            "token_ids": prompt + ids,
            "loss_mask": [0] * len(prompt) + mask,
            "logprobs": [0.0] * len(prompt) + logprobs,
        }


def largest_difference(model, sample):
    """Between a sample's logprobs and one forward pass over its ids."""
    import torch

    ids = torch.tensor(sample["token_ids"])
    with torch.no_grad():
        logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    differences = (logprobs - torch.tensor(sample["logprobs"][1:])).abs()
    return differences[torch.tensor(sample["loss_mask"][1:]).bool()].max().item()


class Vllm(ModelServer):
    """The routes that TRL's client calls. `events` holds each POST's path, in order."""

    def __init__(self, tokenizer, decide):
        super().__init__()
        self.model, self.events, self.window = TokenModel(tokenizer, decide), [], 2048
        self.answer = self._complete

    async def _handle(self, request):
        if request.method == "POST":
            self.events.append(request.path)
        if request.path == "/v1/completions":
            return await super()._handle(request)
        facts = {"logprobs_mode": "processed_logprobs", "max_model_len": self.window}
        return web.json_response({"data": [{"id": "served"}], "vllm_config": {"model_config": facts}})

    def _complete(self, seen):
        (seen.body["prompt"],) = seen.body["prompt"]
        if isinstance(reply := self.model(seen), dict):
            (choice,) = reply["choices"]
            names = [f"token_id:{id}" for id in choice["token_ids"]][
                : len(choice["logprobs"]["token_logprobs"])
            ]
            choice["logprobs"] |= {"tokens": names, "top_logprobs": [None] * len(names)}
            choice["prompt_token_ids"] = seen.body["prompt"]
        return reply
