"""The lifecycle of a running task, and the commands that update or cancel it."""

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
from mcp_endpoint.errors import InternalError, ProtocolError, Unanswered, masked_internal_error
from mcp_endpoint.input_requests import parse_input_response, serialize_input_request
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode
from mcp_endpoint.tasks.state import POLL_SECONDS, TaskState, TaskStore
from mcp_endpoint.versions import Revision

logger = logging.getLogger(__name__)


class PendingInput(NamedTuple):
    """An input request of a task that still awaits the client's response."""

    question: Question[Any]
    request: JsonObject
    response: asyncio.Future[object]


@dataclass(slots=True)
class _StateNode:
    """A node in the linked list of a task's states. Only watchers keep older nodes alive."""

    state: TaskState
    next: "_StateNode | None" = None
    superseded: asyncio.Event = field(default_factory=asyncio.Event)


class RunningTask(ClientChannel):
    """A task running in this process. It supervises the handler, and is its `ClientChannel`.

    Only `run` saves and finishes the task, so saves are ordered and a terminal state is final.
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
        on_transition: Callable[[TaskState], None],
    ) -> None:
        self.owner = owner
        self.pending_inputs: dict[str, PendingInput] = {}
        self._node = _StateNode(state)
        self._work = work
        self._revision = revision
        self._store = store
        self._limits = limits
        self._on_transition = on_transition
        self._forced_state: TaskState | None = None  # Set by cancellation, expiry or shutdown.
        self.is_committed = False
        self._changed = asyncio.Event()
        self._first_saved = asyncio.Event()
        self._is_saved = asyncio.Event()
        self._is_saved.set()
        self._interrupted = asyncio.Event()
        self._creation_error: ProtocolError | None = None

    @property
    def state(self) -> TaskState:
        return self._node.state

    async def states(self) -> AsyncIterator[TaskState]:
        """Yield the current state and every later one, up to the terminal state."""
        node: _StateNode | None = self._node
        while node is not None:
            yield node.state
            if not node.state.finished:
                await node.superseded.wait()
            node = node.next

    async def wait_until_created(self) -> None:
        """Wait for the task's first save, and raise its error if it failed."""
        await self._first_saved.wait()
        if self._creation_error:
            raise self._creation_error

    async def wait_until_saved(self) -> None:
        """Wait until the current state, or a later one, has been passed to the store."""
        await self._is_saved.wait()

    async def run(self) -> None:
        """Save the task as it changes, until the terminal state is saved and the handler stops."""
        self._creation_error = await self._save(self.state)
        self._first_saved.set()
        if self._creation_error:
            return
        final_state = await self._save_until_finished()
        self._work.cancel()
        self._cancel_inputs(list(self.pending_inputs))
        # Save before publishing, so that no client sees a terminal state that a crash undoes.
        save_error = await self._save(final_state)
        self._transition_to(final_state)
        self._is_saved.set()
        if save_error:
            await self._retry_final_save(final_state)
        [outcome] = await asyncio.gather(self._work, return_exceptions=True)
        if (
            self._forced_state
            and isinstance(outcome, Exception)
            and not isinstance(outcome, ProtocolError)
        ):
            logger.error("A task failed as it was being stopped", exc_info=outcome)

    def cancel(self) -> None:
        """Cancel the task, unless the handler has committed or returned, or it is finishing."""
        self._force_finish(self.state.cancelled())

    async def wait_until_finished(self) -> TaskState:
        while not self.state.finished:
            await self._node.superseded.wait()
        return self.state

    def interrupt(self, *, even_if_committed: bool = False) -> None:
        """Fail the task because the server is stopping, or the task was reported abandoned."""
        self.is_committed &= not even_if_committed
        self._force_finish(self.state.interrupted())
        self._interrupted.set()

    def resolve_inputs(self, results: Mapping[str, object]) -> None:
        """Resolve pending input requests. A `ProtocolError` result is raised in the handler."""
        for key, result in results.items():
            pending = self.pending_inputs.pop(key, None)
            if pending is not None and not pending.response.done():
                pending.response.set_result(result)
        self._publish_inputs()

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        if self._is_finishing:  # A handler that ignored its cancellation would wait forever.
            raise Unanswered("the task has ended, so it cannot request input")
        loop = asyncio.get_running_loop()
        added = {
            key: PendingInput(
                question,
                _snapshot(serialize_input_request(question, self._revision)),
                loop.create_future(),
            )
            for key, question in questions.items()
        }
        self.pending_inputs |= added
        self._publish_inputs()
        try:
            return {key: _raise_if_error(await pending.response) for key, pending in added.items()}
        finally:
            self._cancel_inputs(added)
            self._publish_inputs()

    def set_status(self, message: str) -> None:
        """Set the `statusMessage` for pollers. The change is neither notified nor saved."""
        if not self.state.finished:
            self._node.state = replace(self.state, message=_snapshot(message), updated=time.time())

    async def detach(self) -> bool:
        return True

    def commit(self) -> None:
        if self._is_finishing:
            raise InternalError("the task has ended")
        self.is_committed = True

    async def _save_until_finished(self) -> TaskState:
        """Save each change until the task reaches a terminal state, and return that state."""
        self._work.add_done_callback(lambda work: self._changed.set())
        timer = asyncio.get_running_loop().call_later(self.state.ttl_ms / 1000, self._expire)
        try:
            while True:
                await self._changed.wait()
                self._changed.clear()
                if self._forced_state or self._work.done():
                    return self._forced_state or self._state_from_result()
                await self._save(self.state)
                if not self._changed.is_set():
                    self._is_saved.set()
        finally:
            timer.cancel()

    def _state_from_result(self) -> TaskState:
        try:
            try:
                final_state = self.state.with_result(self._work.result(), self._revision.era.tasks)
            except ProtocolError as error:
                final_state = self.state.failed(error)
            encode(final_state)  # An unserializable result fails the task, like a request.
        except (Exception, asyncio.CancelledError):
            logger.exception("A task failed")
            return self.state.failed(masked_internal_error())
        return final_state

    def _expire(self) -> None:
        limit = self._limits.task_seconds
        ttl = self.state.ttl_ms / 1000
        allowed = f"its ttl of {ttl:g} seconds" if ttl < limit.value else limit.describe("seconds")
        self._force_finish(
            self.state.failed(InternalError(f"the task did not finish within {allowed}"))
        )

    def _force_finish(self, final_state: TaskState) -> None:
        if self._forced_state is None and not self.is_committed and not self._work.done():
            self._forced_state = final_state
            self._changed.set()

    def _cancel_inputs(self, keys: Iterable[str]) -> None:
        for key in keys:
            if pending := self.pending_inputs.pop(key, None):
                pending.response.cancel()

    def _publish_inputs(self) -> None:
        requests = {key: pending.request for key, pending in self.pending_inputs.items()}
        if not self._is_finishing and requests.keys() != (self.state.input_requests or {}).keys():
            self._transition_to(self.state.with_input_requests(requests))
            self._is_saved.clear()
            self._changed.set()

    def _transition_to(self, state: TaskState) -> None:
        previous, self._node = self._node, _StateNode(state)
        previous.next = self._node
        previous.superseded.set()
        self._on_transition(state)

    async def _save(self, state: TaskState) -> ProtocolError | None:
        try:
            await self._store.save(state.to_record(self.owner, self._grace_seconds))
        except InternalError as error:
            logger.warning("A task could not be saved: %s", error.message)
            return error
        except Exception:
            logger.exception("A task could not be saved")
            return masked_internal_error()
        return None

    async def _retry_final_save(self, final_state: TaskState) -> None:
        """Retry a failed final save with backoff. Until then, only this process has the outcome."""
        expires_at = final_state.to_record(self.owner, self._grace_seconds).expires_at
        delay = POLL_SECONDS
        while not self._interrupted.is_set() and (remaining := expires_at - time.time()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._interrupted.wait(), min(delay, remaining))
            if await self._save(final_state) is None:
                return
            delay *= 2

    @property
    def _is_finishing(self) -> bool:
        return self._forced_state is not None or self.state.finished

    @property
    def _grace_seconds(self) -> float:
        return self._limits.task_grace_seconds.value


@dataclass(frozen=True, slots=True)
class TaskCommand:
    """A `tasks/update` or `tasks/cancel`. The field names are the format that a relay stores."""

    responses: JsonObject | None = None
    """The responses to the task's input requests, or `None` to cancel the task."""

    async def apply(self, task: RunningTask) -> None:
        """Apply the command, and wait until its effect is saved. Raises `InvalidParams`."""
        if self.responses is not None:
            # Parse every response before resolving any, so a rejected update changes nothing.
            results = {
                key: parse_input_response(pending.question, self.responses[key])
                for key, pending in task.pending_inputs.items()
                if key in self.responses
            }
            task.resolve_inputs(results)
            await task.wait_until_saved()
        elif not task.is_committed:
            task.cancel()
            await task.wait_until_finished()


class TaskRelay(Protocol):
    """Relays task commands between the processes that share a `TaskStore`.

    A `wish` is a serialized `TaskCommand`. It may be delivered more than once.
    """

    async def send(self, task_id: str, wish: str) -> str:
        """Send a command to the task's process, and return the reply. Raises `InternalError`."""

    async def attend(self, grant: Callable[[str, str], Awaitable[str]]) -> None:
        """Reply to commands for this process's tasks with `grant(task_id, wish)`, until cancelled.

        An empty command means that another process has reported the task to its client as
        abandoned.
        """


def _snapshot(value: object) -> Any:
    """Deep-copy a value so the handler cannot change it. Raises `TypeError` if it is not JSON."""
    return orjson.loads(encode(value))


def _raise_if_error(result: object) -> object:
    if isinstance(result, ProtocolError):
        raise result
    return result
