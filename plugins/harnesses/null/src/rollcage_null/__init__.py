import rollcage as rc


class Null(rc.Harness):
    """A plain tool loop with the taskset's tools alone. It never offers a shell."""

    async def run(self, rollout: rc.Rollout) -> None:
        messages = rollout.task.messages
        while (reply := await rollout.model.complete(messages, rollout.tools.specs)).tool_calls:
            messages += [reply, *await rollout.tools.call_all(reply.tool_calls)]


@rc.hookimpl
def rollcage_harness() -> type[rc.Harness]:
    return Null
