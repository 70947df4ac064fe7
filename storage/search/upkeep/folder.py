"""The files of the index, and the checkpoint that says which of them to believe."""

import secrets
import unicodedata
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from storage.engines.permissions import create_private, make_private_folder
from storage.log import Commit
from storage.search.segments import codec
from storage.search.segments.segment import Part
from storage.search.segments.segment_file import Damaged, read_segment
from storage.words.languages import STEMMER_VERSION

FORMAT = 5
"""Raise it with any change to analysis or to the arrays, so that old indexes are rebuilt."""

_CHECKPOINT = "checkpoint.json"


class Checkpoint(NamedTuple):
    """The parts that hold a database as it was at a position of its log, or later."""

    identity: str
    position: int
    latest_commit: Commit
    """The parts hold nothing newer than this. They suit any database whose history contains it."""
    parts: Sequence[Part]


class IndexFolder:
    """Every method but `new_segment` and `segment_path` blocks on the disk."""

    def __init__(self, path: Path, default_language: str) -> None:
        self._path = path.absolute()
        self._recipe = [FORMAT, STEMMER_VERSION, unicodedata.unidata_version, default_language]
        self._generation = 0

    def new_segment(self) -> str:
        return secrets.token_hex(8)

    def segment_path(self, name: str) -> Path:
        return codec.segment_path(self._path, name)

    def open_segment(self, name: str) -> Part:
        return Part.whole(read_segment(self.segment_path(name)), name)

    def load(self) -> Checkpoint | None:
        """None if there is no index, or it was made another way. Raises `Damaged`."""
        try:
            saved = (self._path / _CHECKPOINT).read_bytes()
        except FileNotFoundError:
            return None
        try:
            record = orjson.loads(saved)
            if record["recipe"] != self._recipe:
                return None
            identity, position, latest_commit, generation = record["state"]
            if self._checksum(record["state"], generation) != record["checksum"]:
                raise Damaged("the table of contents does not match its checksum")
            parts = codec.read_contents(self._path, generation)
        except Exception as error:  # Unpickling can raise anything, as when a class has moved.
            raise Damaged(str(error)) from error
        self._generation = generation
        self._sweep(parts)
        return Checkpoint(identity, position, Commit(*latest_commit), parts)

    def save(self, checkpoint: Checkpoint) -> None:
        """Replaces the checkpoint in one step, then deletes the files that it does not need."""
        make_private_folder(self._path)
        self._generation += 1
        codec.write_contents(self._path, self._generation, checkpoint.parts)
        identity, position, latest_commit, _ = checkpoint
        state = [identity, position, list(latest_commit), self._generation]
        checksum = self._checksum(state, self._generation)
        draft = self._path / f"{_CHECKPOINT}.new"
        create_private(draft)
        draft.write_bytes(
            orjson.dumps({"recipe": self._recipe, "state": state, "checksum": checksum})
        )
        draft.replace(self._path / _CHECKPOINT)
        self._sweep(checkpoint.parts)

    def clear(self) -> None:
        (self._path / _CHECKPOINT).unlink(missing_ok=True)
        self._generation = 0
        self._sweep([])

    def _checksum(self, state: Sequence[object], generation: int) -> int:
        contents = codec.contents_path(self._path, generation).read_bytes()
        return zlib.crc32(orjson.dumps(state) + contents)

    def _sweep(self, parts: Sequence[Part]) -> None:
        needed = {self.segment_path(part.name) for part in parts}
        needed.add(codec.contents_path(self._path, self._generation))
        for path in self._path.glob(codec.FILE_PATTERN):
            if path not in needed:
                with suppress(OSError):  # the next sweep tries again
                    path.unlink()
