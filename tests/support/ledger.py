"""A task that needs both a shell and a tool of the taskset."""

import secrets

import rollcage as rc


class Ledger(rc.Taskset):
    def load(self):
        yield rc.Task(prompt="Read code.txt, and submit the code in it.")

    async def setup(self, box, state):
        state["code"] = secrets.token_hex(4)
        await box.write("code.txt", f"code={state['code']}\n")

    @rc.tool
    def submit(self, code: str, state) -> str:
        """Hand in the code."""
        state["submitted"] = code
        return "received"

    @rc.reward
    def correct(self, state):
        return state.get("submitted") == state["code"]
