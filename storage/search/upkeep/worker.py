"""The child process that builds and merges segments, and the messages that it takes."""

import gc
import os
from pathlib import Path
from typing import NamedTuple

from storage.concurrency import children
from storage.documents import Document
from storage.engines.permissions import make_private_folder
from storage.search.segments.arrays import Mask
from storage.search.segments.inversion import Memory, invert
from storage.search.segments.merging import merge
from storage.search.segments.segment import Part
from storage.search.segments.segment_file import read_segment, write_segment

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
    children.serve(_Worker().take)
