"""Every task that a caller may know of: those running here, and those in the store."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Sequence

import orjson

from mcp_endpoint.api.pubsub import Notice
from mcp_endpoint.concurrency import stop
from mcp_endpoint.errors import InternalError, InvalidParams, Overloaded, quote
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode
from mcp_endpoint.protocol.session import Invocation, OwnerOf
from mcp_endpoint.tasks.runner import RunningTask, TaskCommand, TaskRelay
from mcp_endpoint.tasks.state import POLL_SECONDS, TaskRecord, TaskState, TaskStore

logger = logging.getLogger(__name__)

_ID_BYTES = 16
_LONGEST_TTL_MS = 2**53 - 1  # No more fits in a client's JSON numbers.


class UnknownTask(InvalidParams):
    """The words are the same for a task that never was, has expired, or is someone else's."""

    def __init__(self, task_id: str) -> None:
        super().__init__(f"unknown task {quote(task_id)}: it may have expired")


class RunsElsewhere(InternalError):
    def __init__(self) -> None:
        super().__init__("another process runs this task: ask the one that began it")


class Tasks:
    """A task's owner includes its era, which is what hides one era's tasks from the other."""

    def __init__(
        self, store: TaskStore, relay: TaskRelay | None, limits: Limits, owner_of: OwnerOf
    ) -> None:
        self._store = store
        self._relay = relay
        self._attending: asyncio.Task[None] | None = None
        self._limits = limits
        self._owner_of = owner_of
        self._running: dict[str, RunningTask] = {}
        self._keepers: set[asyncio.Task[None]] = set()
        self._closed = False

    def start(
        self, call: Invocation, work: asyncio.Task[JsonObject], wanted_ttl_ms: float | None
    ) -> RunningTask:
        """Make a task of the work. Raises `Overloaded`."""
        if self._closed:
            raise Overloaded("the server is stopping, and starts no more tasks")
        if len(self._running) >= self._limits.tasks.value:
            raise Overloaded(f"the server is at {self._limits.tasks.describe('running tasks')}")
        longest_ms, now = self._limits.task_seconds.value * 1000, time.time()
        ttl_ms = int(min(wanted_ttl_ms or longest_ms, longest_ms, _LONGEST_TTL_MS))
        task_id = secrets.token_hex(_ID_BYTES)
        rules, session = call.revision.era.tasks, call.channel.session

        def announce(state: TaskState) -> None:
            if rules.notifies_session:
                notice = Notice(rules.notification, state.details(rules))
                session.mailbox.offer(("task", task_id), notice)

        task = self._running[task_id] = RunningTask(
            TaskState(id=task_id, created=now, updated=now, ttl_ms=ttl_ms),
            work,
            owner=self._owner(call),
            revision=call.revision,
            store=self._store,
            limits=self._limits,
            announce=announce,
        )
        keeper = asyncio.create_task(self._keep(task))
        self._keepers.add(keeper)
        keeper.add_done_callback(self._keepers.discard)
        if self._relay and not self._attending:
            self._attending = asyncio.create_task(self._relay.attend(self._grant_relayed))
        return task

    def running(self, task_id: str, call: Invocation) -> RunningTask | None:
        """The caller's task, if this process runs it."""
        task = self._running.get(task_id)
        return task if task and task.owner == self._owner(call) else None

    async def find(self, task_id: str, call: Invocation) -> TaskState:
        """Raises `UnknownTask`."""
        if task := self.running(task_id, call):
            return task.state
        record = await self._store.load(task_id) if could_be_id(task_id) else None
        if record is None or record.owner != self._owner(call) or _has_expired(record):
            raise UnknownTask(task_id)
        return TaskState.from_record(record)

    async def grant(self, task_id: str, wish: TaskCommand) -> None:
        """For an unfinished task that the caller has found, wherever it runs."""
        if task := self._running.get(task_id):
            await wish.grant(task)
        elif self._relay is None:
            raise RunsElsewhere
        elif refusal := await self._relay.send(task_id, encode(wish).decode()):
            raise InvalidParams(refusal)

    async def follow(self, task_id: str, call: Invocation) -> AsyncIterator[TaskState]:
        """Each state from now to the last. The caller's right is checked anew for every one."""
        if task := self.running(task_id, call):
            async for state in task.states():
                if task.owner != self._owner(call):
                    raise UnknownTask(task_id)
                yield state
            return
        latest = await self.find(task_id, call)
        yield latest
        while not latest.finished:  # Another process runs it, so only the store has news.
            await asyncio.sleep(POLL_SECONDS)
            earlier, latest = latest, await self.find(task_id, call)
            if latest != earlier:
                yield latest

    async def page(
        self, call: Invocation, after: str, size: int
    ) -> tuple[Sequence[TaskState], str | None]:
        """Some of the caller's tasks, and the `after` of the next page if there is one."""
        records = await self._store.owned_by(self._owner(call), after=after, limit=size + 1)
        states = [self._latest(each) for each in records[:size] if not _has_expired(each)]
        return states, records[size - 1].id if len(records) > size else None

    async def close(self) -> None:
        """Fail every task that still runs, and give each a while to stop and be saved."""
        self._closed = True
        for even_if_committed in (False, True):
            for task in self._running.values():
                task.interrupt(even_if_committed=even_if_committed)
            if self._keepers:
                await asyncio.wait(self._keepers, timeout=self._limits.task_stop_seconds.value)
        if self._attending:
            await stop(self._attending)
        if self._running:
            logger.warning("%d tasks did not stop when they were cancelled", len(self._running))

    async def _grant_relayed(self, task_id: str, wish: str) -> str:
        """Returns why it is refused, or nothing."""
        try:
            if (task := self._running.get(task_id)) and wish:
                await TaskCommand(**orjson.loads(wish)).grant(task)
            elif task:
                task.interrupt(even_if_committed=True)
        except InvalidParams as refusal:
            return refusal.message
        return ""

    async def _keep(self, task: RunningTask) -> None:
        try:
            await task.keep()
        finally:
            del self._running[task.state.id]

    def _latest(self, record: TaskRecord) -> TaskState:
        task = self._running.get(record.id)
        return task.state if task else TaskState.from_record(record)

    def _owner(self, call: Invocation) -> str:
        return f"{call.revision.era.name}:{self._owner_of(call.channel.principal)}"


def could_be_id(text: str) -> bool:
    """Keeps whatever else a client sends away from the store."""
    return len(text) == 2 * _ID_BYTES and text.isascii() and text.isalnum()


def _has_expired(record: TaskRecord) -> bool:
    return record.expires_at <= time.time()
