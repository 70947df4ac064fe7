"""Opening the engine that a location calls for."""

from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from pathlib import Path

from storage.db.engine import Engine, MigrationGuard
from storage.db.sqlite_engine import SqliteEngine
from storage.errors import Unavailable, missing_extra_message


def open_engine(
    location: Path | str, guard: MigrationGuard | None = None, *, enables_auto_vacuum: bool = True
) -> AbstractAsyncContextManager[Engine]:
    """Open SQLite for a path, which this process must own, or PostgreSQL for a URL."""
    if isinstance(location, Path):
        return SqliteEngine.open(location, guard, enables_auto_vacuum=enables_auto_vacuum)
    require_postgres_extra()
    from storage.db.postgres.engine import PostgresEngine

    return PostgresEngine.open(location, guard)


def require_postgres_extra() -> None:
    """Raise `Unavailable` unless the `postgres` extra is installed."""
    if not find_spec("asyncpg"):
        raise Unavailable(missing_extra_message("PostgreSQL", "postgres"))
