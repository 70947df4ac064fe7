"""File system events for a watched folder. An event is only a hint of where to look."""

import asyncio
import logging
import os
import sys
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from watchfiles import Change, awatch

from storage.attachments import media_type_of
from storage.concurrency import wait_at_most
from storage.folders import git_config, gitignore
from storage.folders.scan import is_document, is_within

logger = logging.getLogger(__name__)
logging.getLogger("watchfiles").setLevel(logging.WARNING)  # At INFO it logs every change.

_QUIET_MILLISECONDS = 50
_DEBOUNCE_MILLISECONDS = 250
_MAX_PATHS = 500
"""The most changed paths. Above it the OS may have dropped events, so a full scan runs."""
_MAX_ADDED_FOLDERS = 200

# On Linux a recursive watch walks into `.git`, ignored folders and links, holding the GIL.
_IS_RECURSIVE = sys.platform == "darwin"


class _Listener(NamedTuple):
    folders: set[str]
    """The folders whose watches are still valid."""
    stop: asyncio.Event
    task: asyncio.Task[None]


class FolderEvents:
    """Collects the paths that changed under a root, from at most two `watchfiles` listeners.

    A listener's folders cannot be changed, and starting one holds the GIL for each of them. So the
    first listener has the folders of a full scan, and the second has the few that appeared later.
    """

    def __init__(self, root: Path) -> None:
        self.is_root_replaced = False
        self.folders: Set[str] = set()
        self._root = root
        self._paths: set[str] | None = set()
        self._replaced: set[str] = set()
        """The removed or replaced folders. Their watches are gone, even if the names exist."""
        self._last_error: str | None = None
        self._arrived = asyncio.Event()
        self._listeners: list[_Listener] = []

    @property
    def is_listening(self) -> bool:
        return bool(self._listeners) and not any(
            listener.task.done() for listener in self._listeners
        )

    def pop_changes(self) -> set[str] | None:
        """Return and clear the changed files and folders. None means that a full scan is needed."""
        paths, self._paths = self._paths, set()
        self._arrived.clear()
        return paths

    async def wait(self, seconds: float) -> bool:
        """Wait at most that long for a change, and return whether there is one."""
        await wait_at_most(seconds, self._arrived.wait())
        return self._arrived.is_set()

    async def watch(self, folders: set[str]) -> None:
        """Watch exactly those folders.

        A newly watched folder is reported as changed, since it may have changed before its watch
        began.
        """
        self.folders, replaced, self._replaced = folders, self._replaced, set()
        watched = (
            {folder for folder in folders if not is_within(folder, replaced)}
            if replaced
            else folders
        )
        for listener in self._listeners:
            listener.folders.intersection_update(watched)
        if self.is_listening and sum(len(listener.folders) for listener in self._listeners) == len(
            folders
        ):
            return
        added = folders.difference(
            *(first.folders for first in self._listeners[:1] if not first.task.done())
        )
        if is_full_restart := "" in added or len(added) > _MAX_ADDED_FOLDERS:
            added = set(folders)
        await self.stop(keep=0 if is_full_restart else 1)
        task = asyncio.create_task(self._listen(set(added), stop := asyncio.Event()))
        self._listeners.append(_Listener(added, stop, task))
        await asyncio.sleep(0)  # The watches are set before the listener first waits.
        if self.is_listening:
            for folder in [""] if is_full_restart else added:
                self._add_path(folder)

    async def stop(self, keep: int = 0) -> None:
        stopping = self._listeners[keep:]
        for listener in stopping:
            listener.stop.set()
        for listener in stopping:
            await asyncio.wait([listener.task])
        del self._listeners[keep:]

    async def _listen(self, folders: Set[str], stop: asyncio.Event) -> None:
        try:
            async for changes in awatch(
                *([self._root] if _IS_RECURSIVE else [self._root / folder for folder in folders]),
                recursive=_IS_RECURSIVE,
                watch_filter=None,
                step=_QUIET_MILLISECONDS,
                debounce=_DEBOUNCE_MILLISECONDS,
                rust_timeout=0,
                stop_event=stop,
            ):
                self._record_changes(changes)
        except FileNotFoundError:
            self.request_scan()  # A folder was removed after it was listed.
        except Exception as error:
            if self._last_error != str(error):
                self._last_error = str(error)
                logger.warning(
                    "%a has no file system events, so it is polled: %a", str(self._root), error
                )
        self._arrived.set()

    def _record_changes(self, changes: set[tuple[Change, str]]) -> None:
        if len(changes) > _MAX_PATHS:
            self.request_scan()
        for change, absolute in changes:
            path = absolute.removeprefix(os.fspath(self._root)).strip("/")
            folder, _, name = path.rpartition("/")
            if path in self.folders:
                if change is not Change.modified:
                    self._replaced.add(path)
                    self.is_root_replaced |= not path
                    self._add_path(path)
            elif folder not in self.folders:
                continue
            elif name == gitignore.FILE_NAME or (
                name == git_config.GIT_NAME and change is not Change.modified
            ):
                self._add_path(folder)
            elif not name.startswith(".") and (
                is_document(name)
                or change is Change.added
                or (change is Change.deleted and media_type_of(name))
            ):
                self._add_path(path)

    def _add_path(self, path: str) -> None:
        if not path or self._paths is None or len(self._paths) >= _MAX_PATHS:
            self.request_scan()
        else:
            self._paths.add(path)
            self._arrived.set()

    def request_scan(self) -> None:
        self._paths = None
        self._arrived.set()
