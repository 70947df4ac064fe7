"""Choosing the engine."""

from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from pathlib import Path

from storage.db.engine import Engine
from storage.db.sqlite import SqliteEngine
from storage.errors import Unavailable, needs_extra


def open_engine(place: Path | str) -> AbstractAsyncContextManager[Engine]:
    """A path is SQLite's file, which this process must own. Text is the URL of PostgreSQL."""
    if isinstance(place, Path):
        return SqliteEngine.open(place)
    require_the_extra()
    from storage.db.postgres.engine import PostgresEngine

    return PostgresEngine.open(place)


def require_the_extra() -> None:
    if not find_spec("asyncpg"):
        raise Unavailable(needs_extra("PostgreSQL", "postgres"))
