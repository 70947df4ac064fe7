"""The backup folder, outside which no backup is read or written."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from storage.engines.ownership import SIDE_SUFFIXES, beside
from storage.errors import Conflict, Invalid, NotFound

_MAX_NAME_BYTES = 240
"""A file's name may have 255, and SQLite looks for others with a suffix."""
_MAX_PATH_LENGTH = 4096


class Backup(NamedTuple):
    path: Path
    size: int
    made_at: int

    @classmethod
    def at(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path, status.st_size, int(status.st_mtime))


class BackupFolder:
    """Every method blocks. A backup is named by itself, or by its absolute path."""

    def __init__(self, database: Path, path: Path | None) -> None:
        self._database = beside(database, "")
        self.path = Path(os.path.realpath(path or self._database.with_name("backups")))

    def every(self) -> list[Backup]:
        """Newest first."""
        found = []
        with suppress(FileNotFoundError):
            for path in self.path.iterdir():
                with suppress(Invalid, NotFound, FileNotFoundError):
                    found.append(self.find(path.name))
        return sorted(set(found), key=lambda each: (each.made_at, each.path.stem), reverse=True)

    def find(self, name: str) -> Backup:
        path = self._path_of(name)
        if not path.is_file():
            raise NotFound(f"backup not found: there is no {path.name!r} in {self._shown}")
        for own in (beside(self._database, suffix) for suffix in ("", "-wal", "-shm")):
            if own.exists() and own.samefile(path):
                raise Invalid(f"{name!r} is a link to the database itself, and not a backup")
        return Backup.at(path)

    def vacancy(self, name: str) -> Path:
        if (path := self._path_of(name)).exists():
            raise taken(path)
        return path

    def vacancy_like(self, stem: str) -> Path:
        paths = (self.path / (f"{stem}-{n}.db" if n > 1 else f"{stem}.db") for n in count(1))
        return next(path for path in paths if not os.path.lexists(path))

    @property
    def _shown(self) -> str:
        return f"{str(self.path)!r} (MDDB_BACKUP_DIR)"

    def _path_of(self, name: str) -> Path:
        if not name.isprintable() or len(name) > _MAX_PATH_LENGTH:
            raise Invalid(f"{name[:80]!a} cannot name a backup: use a few printable characters")
        path = Path(os.path.realpath(self.path / name))
        if path.parent != self.path:
            raise Invalid(
                f"backup path escapes backup directory: {name[:200]!r} must name a file directly "
                f"in {self._shown}"
            )
        if path.name.startswith(".") or len(os.fsencode(path.name)) > _MAX_NAME_BYTES:
            raise Invalid(
                f"a backup's name must not start with a dot, or pass {_MAX_NAME_BYTES} bytes"
            )
        spelt = str(path).casefold()
        if spelt.startswith(str(self._database).casefold()) or spelt.endswith(SIDE_SUFFIXES):
            raise Invalid(f"{path.name!r} is named like the database's own files: choose another")
        return path


def taken(path: Path) -> Conflict:
    return Conflict(f"the backup {path.name!r} exists, and is never replaced: choose another name")
