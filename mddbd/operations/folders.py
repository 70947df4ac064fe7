"""Internal operations for watched folders. A process calls them at startup, and no client can."""

import os
from pathlib import Path

from pydantic import ConfigDict

from config.settings import Settings
from mddbd.operations.base import (
    Access,
    Caller,
    Database,
    EmptyRequest,
    OperationContext,
    Request,
    Result,
    operation,
)

_STARTUP_CALLER = Caller("start-up", "wr")
"""Read-only mode restricts a process's clients, not the folder that it is told to watch."""


class BindFolders(Request):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    paths: dict[bytes, bytes | None]
    """The folder of each collection, as bytes, since command-line arguments need not be UTF-8."""
    lang: str | None


@operation(Access.ADMIN)
async def bind_folders(request: BindFolders, context: OperationContext) -> Result:
    """Start watching a folder for each collection, or stop where the path is None."""
    paths = {
        os.fsdecode(name): Path(os.fsdecode(path)) if path else None
        for name, path in request.paths.items()
    }
    await context.store.folders.bind(paths, request.lang)
    return Result()


@operation(Access.ADMIN, writes=False)
async def wait_for_folders(request: EmptyRequest, context: OperationContext) -> Result:
    """Wait for the first scan of every folder to end."""
    await context.store.folders.wait_until_scanned()
    return Result()


async def bind_configured_folders(database: Database, settings: Settings) -> None:
    """Watch the folders that the settings name. Returns before their first scan ends."""
    if settings.watch:
        paths = {
            os.fsencode(name): os.fsencode(path) if path else None
            for name, path in settings.watch.items()
        }
        await database.call(
            bind_folders, BindFolders(paths=paths, lang=settings.watch_lang), _STARTUP_CALLER
        )
