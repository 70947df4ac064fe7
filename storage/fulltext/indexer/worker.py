"""The child process that builds and merges segments, and the messages that it takes.

Has segments built and merged by the child process.
"""

import gc
import os
from pathlib import Path
from typing import NamedTuple

from storage import worker_process
from storage.db.files import make_private_folder
from storage.documents import Document
from storage.fulltext.segment.arrays import Mask
from storage.fulltext.segment.build import Memory, invert
from storage.fulltext.segment.format import Part, read_segment, write_segment
from storage.fulltext.segment.merge import merge
from storage.worker_process import WorkerDied, WorkerProcess

_NICENESS = 5
"""Where cores are few, requests come first."""


class Add(NamedTuple):
    """Documents for the next `Build`."""

    documents: list[Document]


class Build(NamedTuple):
    target: Path
    default_language: str


class Merge(NamedTuple):
    target: Path
    sources: list[tuple[Path, Mask]]


Message = Add | Build | Merge


class Report(NamedTuple):
    """The answer to `Build` and `Merge`, once the file is written."""

    failure: str | None = None


class _Worker:
    def __init__(self) -> None:
        self._documents: list[Document] = []
        self._memory = Memory()

    def take(self, message: Message) -> Report | None:
        if isinstance(message, Add):
            self._documents += message.documents
            return None
        try:
            self._write(message)
        except Exception as error:
            return Report(f"{type(error).__name__}: {error}")
        return Report()

    def _write(self, job: Build | Merge) -> None:
        make_private_folder(job.target.parent)
        if isinstance(job, Build):
            write_segment(invert(self._documents, job.default_language, self._memory), job.target)
            self._documents = []
            if self._memory.is_full:
                self._memory = Memory()
        else:
            parts = (Part(read_segment(path), alive) for path, alive in job.sources)
            write_segment(merge(list(parts)), job.target)


def main() -> None:
    os.nice(_NICENESS)
    gc.disable()  # Nothing here makes cycles, and collections would walk all that is remembered.
    worker_process.serve(_Worker().take)


class BuildFailed(Exception):
    """The worker died or gave up. The next message starts another."""


class Builder:
    """Starts the worker when there is work for it. For one task at a time."""

    def __init__(self) -> None:
        self._child = WorkerProcess(__name__)

    async def send(self, message: Message) -> None:
        """Returns once a `Build` or `Merge` has been carried out."""
        if isinstance(message, Add):
            await self._child.tell(message)
            return
        try:
            report: Report = await self._child.ask(message)
        except WorkerDied:
            raise BuildFailed("the index builder died") from None
        if report.failure:
            await self.stop()
            raise BuildFailed(report.failure)

    async def stop(self) -> None:
        await self._child.stop()
