"""Database access for the commands that only read, and must start quickly.

Importing the operations takes many times longer than a running owner takes to answer. These
commands therefore name their operations and get JSON. They import the operations only if no owner
can serve them.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click
from pydantic_core import from_json, to_json

from config.settings import Settings, is_owner_setting
from mddbd.cli.common import run
from mddbd.database.rpc_protocol import OwnerUnavailable
from mddbd.database.settings_check import check_against_owner
from mddbd.database.thin_client import InvalidArguments, ThinClient, connect_thin_client
from mddbd.late_imports import importing
from storage.db.file_locks import is_backup
from storage.errors import Failure

if TYPE_CHECKING:
    from mddbd.operations.base import Caller, Database

logger = logging.getLogger(__name__)

Json = dict[str, Any]
"""A result with the field names that REST uses. A field whose value is null is left out."""

_Result = TypeVar("_Result")

_CONNECT_SECONDS = 1
"""After this, the command joins the owner election, which waits longer and explains a failure."""


class Reader:
    """Reads through a thin client for as long as that works, and then like any other command."""

    def __init__(self, settings: Settings, stack: AsyncExitStack) -> None:
        self._settings = settings
        self._stack = stack
        self._client: ThinClient | None = None
        self._opened: tuple[Database, Caller] | None = None
        self._has_bound_folders = False

    async def connect(self) -> None:
        """Connect to the owner if there is one, and compare its settings with the command's."""
        settings = self._settings
        if not settings.database_url and is_backup(settings.path):
            return
        try:
            connecting = connect_thin_client(settings, _CONNECT_SECONDS)
            client = await self._stack.enter_async_context(connecting)
            owner: Json = {}
            if any(map(is_owner_setting, settings.model_fields_set)):
                owner = from_json(await client.read("get_owner_settings", {}))["values"]
            warnings = check_against_owner(settings, owner)
        except (OwnerUnavailable, Failure):
            return  # The election reports the error, if it lasts.
        for warning in warnings:
            logger.warning("%s", warning)
        self._client = client

    async def read(self, operation: str, arguments: Mapping[str, object]) -> Json:
        """Perform an operation. Raises `Failure`, or `click.UsageError` for a bad argument."""
        result: Json = from_json(await self._read_json(operation, arguments))
        return result

    async def _read_json(self, operation: str, arguments: Mapping[str, object]) -> bytes:
        if self._client:
            binds_folders, self._has_bound_folders = not self._has_bound_folders, True
            with suppress(OwnerUnavailable, InvalidArguments):
                return await self._client.read(operation, arguments, binds_folders=binds_folders)
            self._client = None
        with importing():
            from mddbd.cli.database import build_request, open_database
            from mddbd.database.commands import result_json
            from mddbd.operations.registry import OPERATIONS

        request = build_request(OPERATIONS[operation].request_type, arguments)
        if self._opened is None:
            opening = open_database(self._settings, read_only=True)
            self._opened = await self._stack.enter_async_context(opening)
        database, caller = self._opened
        return result_json(await database.call(OPERATIONS[operation], request, caller))


def with_reader(settings: Settings, work: Callable[[Reader], Awaitable[_Result]]) -> _Result:
    """Run `work` with a reader, and close whatever that opened."""

    async def connect_and_work() -> _Result:
        async with AsyncExitStack() as stack:
            reader = Reader(settings, stack)
            await reader.connect()
            return await work(reader)

    return run(connect_and_work())


def echo_json(result: Json) -> None:
    click.echo(to_json(result))
