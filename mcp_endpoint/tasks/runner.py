"""A task while this process runs it.

What a client may ask of a running task, and how that reaches the process that runs it.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import orjson

from mcp_endpoint.api.context import ClientChannel
from mcp_endpoint.api.types import Question
from mcp_endpoint.errors import InternalError, ProtocolError, Unanswered, unexplained
from mcp_endpoint.input_requests import read_answer, request_for
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode
from mcp_endpoint.tasks.state import POLL_SECONDS, TaskState, TaskStore
from mcp_endpoint.versions import Revision

logger = logging.getLogger(__name__)


class OpenQuestion(NamedTuple):
    question: Question[Any]
    request: JsonObject
    answer: asyncio.Future[object]


@dataclass(slots=True)
class _Step:
    """A link in the chain of a task's states. Only its followers keep the older links alive."""

    state: TaskState
    following: "_Step | None" = None
    passed: asyncio.Event = field(default_factory=asyncio.Event)


class RunningTask(ClientChannel):
    """Watches the handler's `work`, and is its way to the client.

    `keep` alone saves the task and ends it, so saves are in order and an ending is final.
    """

    def __init__(
        self,
        state: TaskState,
        work: asyncio.Task[JsonObject],
        *,
        owner: str,
        revision: Revision,
        store: TaskStore,
        limits: Limits,
        announce: Callable[[TaskState], None],
    ) -> None:
        self.owner = owner
        self.questions: dict[str, OpenQuestion] = {}
        self._step = _Step(state)
        self._work = work
        self._revision = revision
        self._store = store
        self._limits = limits
        self._announce = announce
        self._ending: TaskState | None = None
        self.is_committed = False
        self._stirred = asyncio.Event()
        self._first_saved = asyncio.Event()
        self._is_saved = asyncio.Event()
        self._is_saved.set()
        self._interrupted = asyncio.Event()
        self._refusal: ProtocolError | None = None

    @property
    def state(self) -> TaskState:
        return self._step.state

    async def states(self) -> AsyncIterator[TaskState]:
        """The present state, and each one after it, to the last."""
        step: _Step | None = self._step
        while step is not None:
            yield step.state
            if not step.state.finished:
                await step.passed.wait()
            step = step.following

    async def created(self) -> None:
        """Return once the store has the task, or raise what kept it out."""
        await self._first_saved.wait()
        if self._refusal:
            raise self._refusal

    async def saved(self) -> None:
        """Return once the store has been given the present state, or a later one."""
        await self._is_saved.wait()

    async def keep(self) -> None:
        """Run from before the first save until the last is made and the handler has stopped."""
        self._refusal = await self._save(self.state)
        self._first_saved.set()
        if self._refusal:
            return
        ending = await self._watch()
        self._work.cancel()
        self._withdraw(list(self.questions))
        # Saved before it is shown, so that no client sees an ending that a crash takes back.
        failure = await self._save(ending)
        self._move_to(ending)
        self._is_saved.set()
        if failure:
            await self._save_eventually(ending)
        [outcome] = await asyncio.gather(self._work, return_exceptions=True)
        if (
            self._ending
            and isinstance(outcome, Exception)
            and not isinstance(outcome, ProtocolError)
        ):
            logger.error("A task failed as it was being stopped", exc_info=outcome)

    def cancel(self) -> None:
        """It comes too late if the handler has committed or returned, or the task is ending."""
        self._end_as(self.state.cancelled())

    async def ended(self) -> TaskState:
        while not self.state.finished:
            await self._step.passed.wait()
        return self.state

    def interrupt(self, *, even_if_committed: bool = False) -> None:
        self.is_committed &= not even_if_committed
        self._end_as(self.state.interrupted())
        self._interrupted.set()

    def answer(self, answers: Mapping[str, object]) -> None:
        """Settle those questions that are open. A `ProtocolError` is raised in the handler."""
        for key, answer in answers.items():
            asked = self.questions.pop(key, None)
            if asked is not None and not asked.answer.done():
                asked.answer.set_result(answer)
        self._show_questions()

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        if self._is_ending:  # A handler that ignored its cancellation would wait for ever.
            raise Unanswered("the task has ended, and its client answers no more")
        loop = asyncio.get_running_loop()
        asked = {
            key: OpenQuestion(
                each, _frozen(request_for(each, self._revision)), loop.create_future()
            )
            for key, each in questions.items()
        }
        self.questions |= asked
        self._show_questions()
        try:
            return {key: _unless_error(await each.answer) for key, each in asked.items()}
        finally:
            self._withdraw(asked)
            self._show_questions()

    def set_status(self, message: str) -> None:
        """Pollers see it. It is no change of state, so it is neither pushed nor saved."""
        if not self.state.finished:
            self._step.state = replace(self.state, message=_frozen(message), updated=time.time())

    async def detach(self) -> bool:
        return True

    def commit(self) -> None:
        if self._is_ending:
            raise InternalError("the task has ended")
        self.is_committed = True

    async def _watch(self) -> TaskState:
        """Save each change until there is an ending, and return that."""
        self._work.add_done_callback(lambda work: self._stirred.set())
        timer = asyncio.get_running_loop().call_later(self.state.ttl_ms / 1000, self._expire)
        try:
            while True:
                await self._stirred.wait()
                self._stirred.clear()
                if self._ending or self._work.done():
                    return self._ending or self._outcome()
                await self._save(self.state)
                if not self._stirred.is_set():
                    self._is_saved.set()
        finally:
            timer.cancel()

    def _outcome(self) -> TaskState:
        try:
            try:
                ending = self.state.returned(self._work.result(), self._revision.era.tasks)
            except ProtocolError as error:
                ending = self.state.failed(error)
            encode(ending)  # What JSON cannot carry fails the task, as it would a request.
        except (Exception, asyncio.CancelledError):
            logger.exception("A task failed")
            return self.state.failed(unexplained())
        return ending

    def _expire(self) -> None:
        limit = self._limits.task_seconds
        ttl = self.state.ttl_ms / 1000
        allowed = f"its ttl of {ttl:g} seconds" if ttl < limit.value else limit.describe("seconds")
        self._end_as(self.state.failed(InternalError(f"the task did not finish within {allowed}")))

    def _end_as(self, ending: TaskState) -> None:
        if self._ending is None and not self.is_committed and not self._work.done():
            self._ending = ending
            self._stirred.set()

    def _withdraw(self, keys: Iterable[str]) -> None:
        for key in keys:
            if asked := self.questions.pop(key, None):
                asked.answer.cancel()

    def _show_questions(self) -> None:
        requests = {key: each.request for key, each in self.questions.items()}
        if not self._is_ending and requests.keys() != (self.state.input_requests or {}).keys():
            self._move_to(self.state.waiting_for(requests))
            self._is_saved.clear()
            self._stirred.set()

    def _move_to(self, state: TaskState) -> None:
        earlier, self._step = self._step, _Step(state)
        earlier.following = self._step
        earlier.passed.set()
        self._announce(state)

    async def _save(self, state: TaskState) -> ProtocolError | None:
        try:
            await self._store.save(state.to_record(self.owner, self._grace_seconds))
        except InternalError as error:
            logger.warning("A task could not be saved: %s", error.message)
            return error
        except Exception:
            logger.exception("A task could not be saved")
            return unexplained()
        return None

    async def _save_eventually(self, ending: TaskState) -> None:
        """Until the store has the ending, it is only here that a client can learn of it."""
        expires_at = ending.to_record(self.owner, self._grace_seconds).expires_at
        pause = POLL_SECONDS
        while not self._interrupted.is_set() and (left := expires_at - time.time()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._interrupted.wait(), min(pause, left))
            if await self._save(ending) is None:
                return
            pause *= 2

    @property
    def _is_ending(self) -> bool:
        return self._ending is not None or self.state.finished

    @property
    def _grace_seconds(self) -> float:
        return self._limits.task_grace_seconds.value


def _frozen(value: object) -> Any:
    """A copy that the handler cannot change. What JSON cannot carry is a `TypeError`."""
    return orjson.loads(encode(value))


def _unless_error(answer: object) -> object:
    if isinstance(answer, ProtocolError):
        raise answer
    return answer


@dataclass(frozen=True, slots=True)
class TaskCommand:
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
