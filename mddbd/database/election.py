"""The database, whichever process owns it.

An owner that can give the file up while its own clients go on.

Comparing a guest process's settings with the owner's, which are the ones in force.
"""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Self
from urllib.parse import quote

from config.settings import Settings, is_secret, variable_of
from mddbd.database.rpc import OwnerAbsent, RemoteDatabase, visit
from mddbd.operations.base import Caller, Database, EmptyRequest, Operation, RequestT, ResultT
from mddbd.operations.status import OwnerSettings, get_owner_settings, owner_settings
from storage.db.file_locks import AlreadyOwned, claiming, is_claimed, is_owned
from storage.errors import Failure, Unavailable
from storage.supervisor import Supervisor, supervise


class HandoverGuard:
    def __init__(self, owner: Database) -> None:
        self._owner = owner
        self._calls: dict[asyncio.Timeout, bool] = {}
        """Whether each call writes."""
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
                raise OwnerAbsent from None
            raise
        finally:
            del self._calls[deadline]
            if not self._calls:
                self._is_idle.set()

    async def finish(self) -> None:
        """Lets writes end, and sends reads to the next owner, since some wait without end."""
        for deadline, writes in self._calls.items():
            if not writes:
                deadline.reschedule(0)
        if self._calls:
            await self._is_idle.wait()


_Values = Mapping[str, Any]


def _sends_text(owner: _Values) -> bool:
    return owner["embedding_provider"] not in ("none", "local")


_IS_UNSAFE: Mapping[str, Callable[[_Values, Any], bool]] = {
    "deleted_retention": lambda owner, wanted: owner["deleted_retention"] < wanted,
    "change_retention": lambda owner, wanted: owner["change_retention"] < wanted,
    "outbound_allow_private": lambda owner, wanted: not wanted,
    "outbound_allowlist": lambda owner, wanted: not {*owner["outbound_allowlist"]} <= {*wanted},
    "webhook_delivery": lambda owner, wanted: not wanted,
    "embedding_provider": lambda owner, wanted: _sends_text(owner),
    "embedding_api_url": lambda owner, wanted: _sends_text(owner),
}
"""Whether an owner with another value erases, or sends out, what the wanted value would not."""


def check_against_owner(settings: Settings, owner: OwnerSettings) -> list[str]:
    """Return a warning for each setting that the owner overrides. Raise if one is a safeguard."""
    warnings = []
    for name, wanted in owner_settings(settings).items():
        if name not in settings.model_fields_set or owner.values.get(name, wanted) == wanted:
            continue
        ours, theirs = ("set", "another value") if is_secret(name) else (wanted, owner.values[name])
        message = (
            f"{variable_of(name)} is {ours} here, but the process that has "
            f"{settings.database_name} open decides it, and has {theirs}"
        )
        if name in _IS_UNSAFE and _IS_UNSAFE[name](owner.values, wanted):
            raise Unavailable(f"{message}: restart that process with this value, or unset it here")
        warnings.append(message)
    return warnings


logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 15
_RETRY_SECONDS = 0.05
_REOPEN_SECONDS = 1


class SharedDatabase:
    """Owns the file if it may, and is a guest if not. It changes roles as others come and go.

    A daemon comes before any other kind of process, since it stays and its settings should count.
    """

    def __init__(self, settings: Settings, is_daemon: bool, is_command: bool) -> None:
        self._settings = settings
        self._is_daemon = is_daemon
        self._is_command = is_command
        self._current: Database | Exception | None = None
        """None between owners, and an exception while the file cannot be reached."""
        self._has_changed = asyncio.Event()
        self._must_leave = asyncio.Event()
        self._is_owning = False
        self._is_closed = False
        self._warnings: list[str] = []
        """About the last owner's settings, so that the same ones are not logged again."""
        folder = settings.backup_dir
        self._backup_folder = quote(os.fsencode(os.path.realpath(folder))) if folder else None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: Settings, *, is_daemon: bool = False, is_command: bool = False
    ) -> AsyncIterator[Self]:
        database = cls(settings, is_daemon, is_command)
        claim = claiming(settings.local_path) if is_daemon else nullcontext()
        with claim, Supervisor().as_current():
            roles = asyncio.create_task(supervise("database ownership", database._take_roles))
            try:
                await database._meet_the_owner()
                yield database
            finally:
                database._is_closed = True
                database._must_leave.set()
                if not database._is_owning:  # Opening or closing the file is never cut short.
                    roles.cancel()
                await asyncio.wait([roles])

    @property
    def is_guest(self) -> bool:
        return isinstance(self._current, RemoteDatabase)

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT:
        for _ in range(int(_PATIENCE_SECONDS / _RETRY_SECONDS)):
            database = await self._database()
            if self.is_guest and self._backup_folder:
                caller = replace(caller, backup_folder=self._backup_folder)
            if self.is_guest and operation.writes and not caller.receipt:
                caller = replace(caller, receipt=secrets.token_hex(16))
            try:
                return await database.call(operation, request, caller)
            except OwnerAbsent:
                await asyncio.sleep(_RETRY_SECONDS)
        raise self._unanswered()

    async def _database(self) -> Database:
        while self._current is None:
            if self._is_closed:
                raise Unavailable("the database is closing, and nothing was done")
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._has_changed.wait()
            except TimeoutError:
                if not self._is_owning:
                    raise self._unanswered() from None
        if isinstance(self._current, Exception):
            raise self._current.with_traceback(None)
        return self._current

    async def _meet_the_owner(self) -> None:
        await self._database()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while self._is_daemon and self._is_guest_of_no_daemon():
                    await self._has_changed.wait()
        await self._database()

    async def _check_settings(self, guest: RemoteDatabase) -> None:
        owner = await guest.call(get_owner_settings, EmptyRequest(), Caller("start-up", "read"))
        warnings = check_against_owner(self._settings, owner)
        for warning in warnings:
            if warning not in self._warnings:
                logger.warning("%s", warning)
        self._warnings = warnings

    def _is_guest_of_no_daemon(self) -> bool:
        return isinstance(self._current, RemoteDatabase) and not self._current.owner_is_daemon

    async def _take_roles(self) -> None:
        path = self._settings.local_path
        while not self._is_closed:
            try:
                if (self._is_daemon or not is_claimed(path)) and not is_owned(path):
                    await self._be_the_owner()
                else:
                    await self._be_a_guest()
            except (AlreadyOwned, OwnerAbsent):
                self._become(None)
                await self._pause(_RETRY_SECONDS)
            except Exception as error:
                self._become(error)
                if self._is_closed:
                    logger.exception("%s was not closed cleanly", path)
                elif not isinstance(error, Failure | OSError):
                    raise  # A bug, for the supervisor to log. Every caller gets the error too.
                await self._pause(_REOPEN_SECONDS)

    async def _be_the_owner(self) -> None:
        # Imported late: NumPy and Whoosh take longer to load than a guest takes to finish.
        from mddbd.database.local import own
        from mddbd.database.rpc_server import receiving_guests

        give_way = None if self._is_daemon else self._must_leave.set
        self._must_leave.clear()
        self._is_owning = True
        try:
            async with AsyncExitStack() as stack:
                owner: Database = await stack.enter_async_context(
                    own(self._settings, is_command=self._is_command)
                )
                await stack.enter_async_context(receiving_guests(owner, self._settings, give_way))
                if give_way:
                    owner = HandoverGuard(owner)
                    stack.push_async_callback(owner.finish)
                self._become(owner)
                await self._must_leave.wait()
                self._become(None)
        finally:
            self._is_owning = False

    async def _be_a_guest(self) -> None:
        async with visit(self._settings.local_path, is_daemon=self._is_daemon) as guest:
            if guest.owner_is_daemon or not self._is_daemon:  # Any other owner is about to leave.
                await self._check_settings(guest)
            self._become(guest)
            try:
                await guest.until_the_owner_goes()
            finally:
                self._become(None)

    def _become(self, current: Database | Exception | None) -> None:
        if current is not self._current:
            self._current = current
            self._has_changed.set()
            self._has_changed.clear()

    async def _pause(self, seconds: float) -> None:
        if not self._is_closed:
            await asyncio.sleep(seconds)

    def _unanswered(self) -> Unavailable:
        return Unavailable(
            f"another process has {self._settings.database_name} open, and does not answer: "
            "it may be suspended"
        )
