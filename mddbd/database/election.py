"""Owner election: which of the processes that share a database file opens it.

The process that gets the owner lock (`storage.db.file_locks`) is the owner, and serves the others,
its guests, by RPC. When the owner exits, the guests compete for the lock and retry their calls; an
idempotency key makes it safe to retry a write. A daemon takes precedence, since it stays running
and its settings should apply: any other owner hands the database over to it.
"""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from typing import Self
from urllib.parse import quote

from config.settings import Settings
from mddbd.database.rpc import RemoteDatabase, connect_to_owner
from mddbd.database.rpc_protocol import OwnerUnavailable
from mddbd.database.settings_check import check_against_owner
from mddbd.late_imports import importing
from mddbd.operations.base import Caller, Database, EmptyRequest, Operation, RequestT, ResultT
from mddbd.operations.status import get_owner_settings
from storage.concurrency import Signal, wait_at_most
from storage.db.file_locks import AlreadyOwned, hold_claim, is_claimed, is_owned
from storage.errors import Failure, Unavailable
from storage.supervisor import Supervisor, supervise

logger = logging.getLogger(__name__)

_OWNER_TIMEOUT_SECONDS = 15
_RETRY_SECONDS = 0.05
_REOPEN_SECONDS = 1


class SharedDatabase:
    """A `Database` that is the owner when it can be and a guest otherwise, and switches freely."""

    def __init__(self, settings: Settings, is_daemon: bool, is_command: bool) -> None:
        self._settings = settings
        self._is_daemon = is_daemon
        self._is_command = is_command
        self._current: Database | Exception | None = None
        """The database in use: None between owners, and an exception while it cannot be opened."""
        self._role_changed = Signal()
        self._must_release = asyncio.Event()
        self._is_owning = False
        self._is_closed = False
        self._warnings: list[str] = []
        """The warnings about the last owner's settings, kept so that none is logged twice."""
        folder = settings.backup_dir
        self._backup_folder = quote(os.fsencode(os.path.realpath(folder))) if folder else None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: Settings, *, is_daemon: bool = False, is_command: bool = False
    ) -> AsyncIterator[Self]:
        """Join the election, and yield once this process is the owner or is connected to it."""
        database = cls(settings, is_daemon, is_command)
        claim = hold_claim(settings.local_path) if is_daemon else nullcontext()
        with claim, Supervisor().as_current():
            elections = asyncio.create_task(
                supervise("database ownership", database._run_elections)
            )
            try:
                await database._wait_for_election()
                yield database
            finally:
                database._is_closed = True
                database._must_release.set()
                if not database._is_owning:  # Opening or closing the file is never interrupted.
                    elections.cancel()
                await asyncio.wait([elections])

    @property
    def is_guest(self) -> bool:
        return isinstance(self._current, RemoteDatabase)

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT:
        for _ in range(int(_OWNER_TIMEOUT_SECONDS / _RETRY_SECONDS)):
            database = self._current
            if database is None or isinstance(database, Exception):
                database = await self._wait_for_database()
            if isinstance(database, RemoteDatabase):
                if self._backup_folder:
                    caller = replace(caller, backup_folder=self._backup_folder)
                if operation.writes and not caller.idempotency_key:
                    caller = replace(caller, idempotency_key=secrets.token_hex(16))
            try:
                return await database.call(operation, request, caller)
            except OwnerUnavailable:
                await asyncio.sleep(_RETRY_SECONDS)
        raise self._timeout_error()

    async def _wait_for_database(self) -> Database:
        while self._current is None:
            if self._is_closed:
                raise Unavailable("the database is closing, and nothing was done")
            has_changed = await wait_at_most(_OWNER_TIMEOUT_SECONDS, self._role_changed.wait())
            if not has_changed and not self._is_owning:
                raise self._timeout_error()
        if isinstance(self._current, Exception):
            raise self._current.with_traceback(None)
        return self._current

    async def _wait_for_election(self) -> None:
        """Wait for the first election. A daemon also waits for any other owner to hand over."""
        await self._wait_for_database()
        if self._is_daemon:
            handed_over = self._role_changed.wait_until(lambda: not self._is_guest_of_non_daemon())
            await wait_at_most(_OWNER_TIMEOUT_SECONDS, handed_over)
        await self._wait_for_database()

    async def _check_settings(self, remote: RemoteDatabase) -> None:
        owner = await remote.call(get_owner_settings, EmptyRequest(), Caller("start-up", "read"))
        warnings = check_against_owner(self._settings, owner.values)
        for warning in warnings:
            if warning not in self._warnings:
                logger.warning("%s", warning)
        self._warnings = warnings

    def _is_guest_of_non_daemon(self) -> bool:
        return isinstance(self._current, RemoteDatabase) and not self._current.owner_is_daemon

    async def _run_elections(self) -> None:
        """Run the owner election again each time that this process loses its role."""
        path = self._settings.local_path
        while not self._is_closed:
            try:
                if (self._is_daemon or not is_claimed(path)) and not is_owned(path):
                    await self._run_as_owner()
                else:
                    await self._run_as_guest()
            except (AlreadyOwned, OwnerUnavailable):
                self._set_current(None)
                await self._pause(_RETRY_SECONDS)
            except Exception as error:
                self._set_current(error)
                if self._is_closed:
                    logger.exception("%s was not closed cleanly", path)
                elif not isinstance(error, Failure | OSError):
                    raise  # A bug, for the supervisor to log. Every caller gets the error too.
                await self._pause(_REOPEN_SECONDS)

    async def _run_as_owner(self) -> None:
        # Imported late: NumPy and Whoosh take longer to load than a guest takes to finish.
        with importing():
            from mddbd.database.local import open_local_database
            from mddbd.database.rpc_server import serve_rpc

        hand_over = None if self._is_daemon else self._must_release.set
        self._must_release.clear()
        self._is_owning = True
        try:
            async with AsyncExitStack() as stack:
                owner: Database = await stack.enter_async_context(
                    open_local_database(self._settings, is_command=self._is_command)
                )
                await stack.enter_async_context(serve_rpc(owner, self._settings, hand_over))
                if hand_over:
                    owner = HandoverGuard(owner)
                    stack.push_async_callback(owner.drain)
                self._set_current(owner)
                await self._must_release.wait()
                self._set_current(None)
        finally:
            self._is_owning = False

    async def _run_as_guest(self) -> None:
        async with connect_to_owner(self._settings.local_path, is_daemon=self._is_daemon) as remote:
            if remote.owner_is_daemon or not self._is_daemon:  # Any other owner is about to leave.
                await self._check_settings(remote)
            self._set_current(remote)
            try:
                await remote.wait_for_owner_exit()
            finally:
                self._set_current(None)

    def _set_current(self, current: Database | Exception | None) -> None:
        if current is not self._current:
            self._current = current
            self._role_changed.notify_all()

    async def _pause(self, seconds: float) -> None:
        if not self._is_closed:
            await asyncio.sleep(seconds)

    def _timeout_error(self) -> Unavailable:
        return Unavailable(
            f"another process has {self._settings.database_name} open, and does not respond: "
            "it may be suspended"
        )


class HandoverGuard:
    """Tracks an owner's own calls, so that it can hand the database over without failing them."""

    def __init__(self, owner: Database) -> None:
        self._owner = owner
        self._calls: dict[asyncio.Timeout, bool] = {}
        """The deadline of each call in flight, and whether the call writes."""
        self._is_idle = asyncio.Event()

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT:
        # A timeout that is not yet set can end a call without cancelling the caller's task.
        deadline = asyncio.timeout(None)
        self._calls[deadline] = operation.writes
        self._is_idle.clear()
        try:
            async with deadline:
                return await self._owner.call(operation, request, caller)
        except TimeoutError:
            if deadline.expired():
                raise OwnerUnavailable from None
            raise
        finally:
            del self._calls[deadline]
            if not self._calls:
                self._is_idle.set()

    async def drain(self) -> None:
        """Wait for writes to finish. Reads, which may be long polls, move to the next owner."""
        for deadline, writes in self._calls.items():
            if not writes:
                deadline.reschedule(0)
        if self._calls:
            await self._is_idle.wait()
