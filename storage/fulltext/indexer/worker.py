"""The worker processes that build and merge segments, their messages, and their client."""

import gc
import os
from pathlib import Path
from typing import NamedTuple

from storage import worker_process
from storage.db.files import make_private_folder
from storage.documents import Document
from storage.fulltext.segment.arrays import Mask
from storage.fulltext.segment.build import AnalysisCache, build_segment
from storage.fulltext.segment.files import read_segment, write_segment
from storage.fulltext.segment.format import SegmentView
from storage.fulltext.segment.merge import merge_segments
from storage.worker_process import WorkerDied, WorkerProcess

_NICENESS = 5
"""The worker runs at a lower priority, so that requests come first when cores are few."""
_MAX_PROCESSES = 4
_MIN_SHARE_BYTES = 2 << 20
"""With less text than this, another process would mostly repeat the analysis of the same words."""


class Add(NamedTuple):
    """Buffer documents for the next `Build`."""

    documents: list[Document]


class Build(NamedTuple):
    """Write the buffered documents as a segment file."""

    target: Path
    default_language: str


class Merge(NamedTuple):
    """Merge segment files, each given with its live documents, into a new one."""

    target: Path
    sources: list[tuple[Path, Mask]]


Message = Add | Build | Merge


class _BuildResult(NamedTuple):
    """The response to `Build` or `Merge`, sent once the file is written."""

    error_message: str | None = None


class _SegmentWorker:
    def __init__(self) -> None:
        self._documents: list[Document] = []
        self._cache = AnalysisCache()

    def handle(self, message: Message) -> _BuildResult | None:
        if isinstance(message, Add):
            self._documents += message.documents
            return None
        try:
            self._write(message)
        except Exception as error:
            return _BuildResult(f"{type(error).__name__}: {error}")
        return _BuildResult()

    def _write(self, job: Build | Merge) -> None:
        make_private_folder(job.target.parent)
        if isinstance(job, Build):
            write_segment(
                build_segment(self._documents, job.default_language, self._cache), job.target
            )
            self._documents = []
            if self._cache.is_full:
                self._cache = AnalysisCache()
        else:
            views = (SegmentView(read_segment(path), live_docs) for path, live_docs in job.sources)
            write_segment(merge_segments(list(views)), job.target)


def main() -> None:
    os.nice(_NICENESS)
    gc.disable()  # Nothing here makes cycles, and collections would walk the whole cache.
    worker_process.serve(_SegmentWorker().handle)


class BuildFailed(Exception):
    """The worker died or reported an error. The next message starts a new worker."""


class SegmentBuilder:
    """The client of the workers, which it starts on demand. Each serves one task at a time."""

    def __init__(self) -> None:
        count = min(os.cpu_count() or 1, _MAX_PROCESSES)
        self._children = [WorkerProcess(__name__) for _ in range(count)]

    def processes_for(self, size: int) -> int:
        """Return how many processes should share the indexing of `size` bytes of text."""
        return min(max(size // _MIN_SHARE_BYTES, 1), len(self._children))

    async def start(self, size: int) -> None:
        """Start the processes for `size` bytes of text that are about to be indexed."""
        for child in self._children[: self.processes_for(size)]:
            await child.start()

    async def send(self, message: Message, process: int = 0) -> None:
        """Send a message and, for `Build` or `Merge`, wait until the file is written."""
        child = self._children[process]
        if isinstance(message, Add):
            await child.send(message)
            return
        try:
            result: _BuildResult = await child.request(message)
        except WorkerDied:
            raise BuildFailed("the index builder died") from None
        if result.error_message:
            await child.stop()
            raise BuildFailed(result.error_message)

    async def stop(self) -> None:
        for child in self._children:
            await child.stop()
