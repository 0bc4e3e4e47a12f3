"""GRPO on a CPU: a small model learns to give back a word from the turn before.

python examples/train_trl.py [STEPS]
"""

import sys
from collections.abc import Iterator

from trl import GRPOConfig, GRPOTrainer

import rollcage as rc
from rollcage_trl import Rollouts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = "apple river chair green horse cloud bread stone music tiger paper glass night sugar train beach "
WORDS += "candle forest window silver garden pencil rabbit winter bottle ladder orange castle mirror island"


class Recall(rc.Taskset):
    def load(self) -> Iterator[rc.Task]:
        for word in WORDS.split():
            yield rc.Task(key=word, system_prompt="Be brief.", prompt=f"My word is {word}.", answer=word)

    @rc.reward
    def recalled(self, task: rc.Task, trace: rc.Trace) -> bool:
        return task.answer in trace.last_reply.lower()


class AskAgain(rc.Harness):
    """The second question is not the model's, so it is masked, as a tool's output is."""

    async def run(self, rollout: rc.Rollout) -> None:
        messages = rollout.task.messages
        messages += [await rollout.model.complete(messages), rc.Message(role="user", content="Which word?")]
        await rollout.model.complete(messages)


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 20
    args = GRPOConfig(
        output_dir="runs/trl",
        max_steps=steps,
        learning_rate=2e-5,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=24,
        num_generations=8,
        max_completion_length=4,
        eval_strategy="steps",
        eval_steps=steps,
        eval_on_start=True,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
    )
    with Rollouts(Recall, model=MODEL, harness=AskAgain) as rollouts:
        tasks = rollouts.dataset().train_test_split(test_size=6, seed=0)
        trainer = GRPOTrainer(
            model=MODEL,
            args=args,
            train_dataset=tasks["train"],
            eval_dataset=tasks["test"],
            rollout_func=rollouts,
            reward_funcs=rollouts.reward,
        )
        trainer.train()
