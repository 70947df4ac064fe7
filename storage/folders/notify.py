"""The system's word that something in a folder changed. It is only a hint of where to look."""

import asyncio
import logging
import os
import sys
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from watchfiles import Change, awatch

from storage.folders import git_config, gitignore
from storage.folders.scan import is_markdown, is_within

logger = logging.getLogger(__name__)
logging.getLogger("watchfiles").setLevel(logging.WARNING)  # It would log every change.

_QUIET_MILLISECONDS = 50
_LONGEST_MILLISECONDS = 250
_MAX_PATHS = 500
"""Past this the system may have dropped events, as it does in silence, so all is scanned."""
_MAX_LATER_FOLDERS = 200

# On Linux a recursive watch walks into `.git`, ignored folders and links, holding the GIL.
_IS_RECURSIVE = sys.platform == "darwin"


class _Listener(NamedTuple):
    folders: set[str]
    """Those that it still hears of."""
    stop: asyncio.Event
    task: asyncio.Task[None]


class Events:
    """A listener's folders cannot be changed, and starting one holds the GIL for each of them.

    So one has the folders of a whole scan, and a second has the few that came later.
    """

    def __init__(self, root: Path) -> None:
        self.root_went = False
        self.folders: Set[str] = set()
        self._root = root
        self._paths: set[str] | None = set()
        self._replaced: set[str] = set()
        """Their watches went with them, even if other folders now have their names."""
        self._complaint: str | None = None
        self._arrived = asyncio.Event()
        self._listeners: list[_Listener] = []

    @property
    def is_listening(self) -> bool:
        return bool(self._listeners) and not any(each.task.done() for each in self._listeners)

    def take(self) -> set[str] | None:
        """The files and folders named since the last call. None if anything may have changed."""
        paths, self._paths = self._paths, set()
        self._arrived.clear()
        return paths

    async def wait(self, seconds: float) -> bool:
        """Return whether there is something to take."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._arrived.wait()
        return self._arrived.is_set()

    async def cover(self, folders: set[str]) -> None:
        """Listen to just those folders. What changed before it began is asked to be looked at."""
        self.folders, replaced, self._replaced = folders, self._replaced, set()
        heard = {each for each in folders if not is_within(each, replaced)} if replaced else folders
        for listener in self._listeners:
            listener.folders.intersection_update(heard)
        if self.is_listening and sum(len(each.folders) for each in self._listeners) == len(folders):
            return
        later = folders.difference(*(x.folders for x in self._listeners[:1] if not x.task.done()))
        if is_whole := "" in later or len(later) > _MAX_LATER_FOLDERS:
            later = set(folders)
        await self.stop(keeping=0 if is_whole else 1)
        task = asyncio.create_task(self._listen(set(later), stop := asyncio.Event()))
        self._listeners.append(_Listener(later, stop, task))
        await asyncio.sleep(0)  # The watches are set before the listener first waits.
        if self.is_listening:
            for folder in [""] if is_whole else later:
                self._name(folder)

    async def stop(self, keeping: int = 0) -> None:
        leaving = self._listeners[keeping:]
        for listener in leaving:
            listener.stop.set()
        for listener in leaving:
            await asyncio.wait([listener.task])
        del self._listeners[keeping:]

    async def _listen(self, folders: Set[str], stop: asyncio.Event) -> None:
        try:
            async for changes in awatch(
                *([self._root] if _IS_RECURSIVE else [self._root / each for each in folders]),
                recursive=_IS_RECURSIVE,
                watch_filter=None,
                step=_QUIET_MILLISECONDS,
                debounce=_LONGEST_MILLISECONDS,
                rust_timeout=0,
                stop_event=stop,
            ):
                self._note(changes)
        except FileNotFoundError:
            self.ask_for_a_scan()  # A folder went since it was listed.
        except Exception as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                logger.warning("%a gives no events, so it is polled: %a", str(self._root), error)
        self._arrived.set()

    def _note(self, changes: set[tuple[Change, str]]) -> None:
        if len(changes) > _MAX_PATHS:
            self.ask_for_a_scan()
        for change, whole in changes:
            path = whole.removeprefix(os.fspath(self._root)).strip("/")
            folder, _, name = path.rpartition("/")
            if path in self.folders:
                if change is not Change.modified:
                    self._replaced.add(path)
                    self.root_went |= not path
                    self._name(path)
            elif folder not in self.folders:
                continue
            elif name == gitignore.FILE_NAME or (
                name == git_config.GIT_NAME and change is not Change.modified
            ):
                self._name(folder)
            elif not name.startswith(".") and (is_markdown(name) or change is Change.added):
                self._name(path)

    def _name(self, path: str) -> None:
        if not path or self._paths is None or len(self._paths) >= _MAX_PATHS:
            self.ask_for_a_scan()
        else:
            self._paths.add(path)
            self._arrived.set()

    def ask_for_a_scan(self) -> None:
        self._paths = None
        self._arrived.set()
