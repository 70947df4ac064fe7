"""The task registry: creation, lookup, ownership checks and shutdown of tasks."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Sequence

import orjson

from mcp_endpoint.api.pubsub import PendingNotification
from mcp_endpoint.concurrency import cancel_and_wait
from mcp_endpoint.errors import InternalError, InvalidParams, Overloaded, quote
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode
from mcp_endpoint.protocol.session import Invocation, OwnerOf
from mcp_endpoint.tasks.runner import RunningTask, TaskCommand, TaskRelay
from mcp_endpoint.tasks.state import POLL_SECONDS, TaskRecord, TaskState, TaskStore

logger = logging.getLogger(__name__)

_ID_BYTES = 16
_MAX_TTL_MS = 2**53 - 1  # The largest integer that is safe in a client's JSON.


class UnknownTask(InvalidParams):
    """The task never existed, has expired or has another owner. The message hides which."""

    def __init__(self, task_id: str) -> None:
        super().__init__(f"unknown task {quote(task_id)}: it may have expired")


class TaskNotLocal(InternalError):
    """The request can be served only by the process that runs the task."""

    def __init__(self) -> None:
        super().__init__(
            "another process runs this task: send the request to the one that created it"
        )


class TaskRegistry:
    """Starts tasks and finds them, whether they run in this process or are only in the store.

    A task's owner name includes its era, which hides one era's tasks from the other.
    """

    def __init__(
        self, store: TaskStore, relay: TaskRelay | None, limits: Limits, owner_of: OwnerOf
    ) -> None:
        self._store = store
        self._relay = relay
        self._relay_listener: asyncio.Task[None] | None = None
        self._limits = limits
        self._owner_of = owner_of
        self._running: dict[str, RunningTask] = {}
        self._runners: set[asyncio.Task[None]] = set()
        self._closed = False

    def start(
        self, call: Invocation, work: asyncio.Task[JsonObject], requested_ttl_ms: float | None
    ) -> RunningTask:
        """Register a running handler as a task. Raises `Overloaded`."""
        if self._closed:
            raise Overloaded("the server is stopping, and starts no more tasks")
        if len(self._running) >= self._limits.tasks.value:
            raise Overloaded(f"the server is at {self._limits.tasks.describe('running tasks')}")
        max_ttl_ms, now = self._limits.task_seconds.value * 1000, time.time()
        ttl_ms = int(min(requested_ttl_ms or max_ttl_ms, max_ttl_ms, _MAX_TTL_MS))
        task_id = secrets.token_hex(_ID_BYTES)
        rules, session = call.revision.era.tasks, call.channel.session

        def on_transition(state: TaskState) -> None:
            if rules.notifies_session:
                notification = PendingNotification(rules.notification, state.details(rules))
                session.notifications.offer(("task", task_id), notification)

        task = self._running[task_id] = RunningTask(
            TaskState(id=task_id, created=now, updated=now, ttl_ms=ttl_ms),
            work,
            owner=self._owner(call),
            revision=call.revision,
            store=self._store,
            limits=self._limits,
            on_transition=on_transition,
        )
        runner = asyncio.create_task(self._run(task))
        self._runners.add(runner)
        runner.add_done_callback(self._runners.discard)
        if self._relay and not self._relay_listener:
            self._relay_listener = asyncio.create_task(
                self._relay.attend(self._apply_relayed_command)
            )
        return task

    def find_local(self, task_id: str, call: Invocation) -> RunningTask | None:
        """Return the caller's task, if this process runs it."""
        task = self._running.get(task_id)
        return task if task and task.owner == self._owner(call) else None

    async def find(self, task_id: str, call: Invocation) -> TaskState:
        """Return the current state of the caller's task. Raises `UnknownTask`."""
        if task := self.find_local(task_id, call):
            return task.state
        record = await self._store.load(task_id) if is_valid_task_id(task_id) else None
        if record is None or record.owner != self._owner(call) or _has_expired(record):
            raise UnknownTask(task_id)
        return TaskState.from_record(record)

    async def apply_command(self, task_id: str, command: TaskCommand) -> None:
        """Apply a command to an unfinished task, in any process. It does not check the owner."""
        if task := self._running.get(task_id):
            await command.apply(task)
        elif self._relay is None:
            raise TaskNotLocal
        elif error_message := await self._relay.send(task_id, encode(command).decode()):
            raise InvalidParams(error_message)

    async def watch(self, task_id: str, call: Invocation) -> AsyncIterator[TaskState]:
        """Yield a task's states up to the terminal one, checking ownership again each time."""
        if task := self.find_local(task_id, call):
            async for state in task.states():
                if task.owner != self._owner(call):
                    raise UnknownTask(task_id)
                yield state
            return
        latest = await self.find(task_id, call)
        yield latest
        while not latest.finished:  # Another process runs it, so poll the store.
            await asyncio.sleep(POLL_SECONDS)
            previous, latest = latest, await self.find(task_id, call)
            if latest != previous:
                yield latest

    async def list_page(
        self, call: Invocation, after: str, size: int
    ) -> tuple[Sequence[TaskState], str | None]:
        """Return a page of the caller's tasks, and the cursor of the next page if any."""
        records = await self._store.owned_by(self._owner(call), after=after, limit=size + 1)
        states = [
            self._latest_state(record) for record in records[:size] if not _has_expired(record)
        ]
        return states, records[size - 1].id if len(records) > size else None

    async def close(self) -> None:
        """Fail every running task, and wait a limited time for them to stop and be saved."""
        self._closed = True
        for even_if_committed in (False, True):
            for task in self._running.values():
                task.interrupt(even_if_committed=even_if_committed)
            if self._runners:
                await asyncio.wait(self._runners, timeout=self._limits.task_stop_seconds.value)
        if self._relay_listener:
            await cancel_and_wait(self._relay_listener)
        if self._running:
            logger.warning("%d tasks did not stop when they were cancelled", len(self._running))

    async def _apply_relayed_command(self, task_id: str, command: str) -> str:
        """Apply a command from another process. Returns an error message, or an empty string."""
        try:
            if (task := self._running.get(task_id)) and command:
                await TaskCommand(**orjson.loads(command)).apply(task)
            elif task:
                task.interrupt(even_if_committed=True)
        except InvalidParams as error:
            return error.message
        return ""

    async def _run(self, task: RunningTask) -> None:
        try:
            await task.run()
        finally:
            del self._running[task.state.id]

    def _latest_state(self, record: TaskRecord) -> TaskState:
        task = self._running.get(record.id)
        return task.state if task else TaskState.from_record(record)

    def _owner(self, call: Invocation) -> str:
        return f"{call.revision.era.name}:{self._owner_of(call.channel.principal)}"


def is_valid_task_id(text: str) -> bool:
    """Return whether the text has the form of a task id. Other input never reaches the store."""
    return len(text) == 2 * _ID_BYTES and text.isascii() and text.isalnum()


def _has_expired(record: TaskRecord) -> bool:
    return record.expires_at <= time.time()
