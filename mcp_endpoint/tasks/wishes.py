"""What a client may ask of a running task, and how that reaches the process that runs it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from mcp_endpoint.asking.wording import read_answer
from mcp_endpoint.protocol.messages import JsonObject
from mcp_endpoint.tasks.running import RunningTask


@dataclass(frozen=True, slots=True)
class Wish:
    responses: JsonObject | None = None
    """To its questions. Without them, the wish is that it be cancelled."""

    async def grant(self, task: RunningTask) -> None:
        """Returns once the store shows the effect. Raises `InvalidParams`."""
        if self.responses is not None:
            # All are read before any is given, so that a refused update changes nothing.
            answers = {
                key: read_answer(asked.question, self.responses[key])
                for key, asked in task.questions.items()
                if key in self.responses
            }
            task.answer(answers)
            await task.saved()
        elif not task.is_committed:
            task.cancel()
            await task.ended()


class TaskRelay(Protocol):
    """Joins the processes that share a `TaskStore`. A wish may be granted more than once."""

    async def send(self, task_id: str, wish: str) -> str:
        """Returns the reply of the process that runs the task. Raises `InternalError`."""

    async def attend(self, grant: Callable[[str, str], Awaitable[str]]) -> None:
        """Until it is cancelled, replies with `grant(task_id, wish)` for this process's tasks.

        An empty wish says that another process has found the task abandoned, and told its client.
        """
