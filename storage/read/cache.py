"""A cache of the documents' rows that were read since the last write transaction."""

from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from operator import length_hint

from storage.db.engine import Row
from storage.lru import LruCache

_MAX_BYTES = 16 * 1024 * 1024


class RowCache:
    """A read-through cache for a database that only this process writes.

    A transaction empties it by default, since some change a document without an entry in the change
    log. It stays empty until the transaction ends, since other queries see a commit before the
    writer hears of it. Rows are immutable, and unlike records cost the garbage collector nothing.
    """

    def __init__(self, *, is_enabled: bool) -> None:
        self._rows = LruCache[Row](_MAX_BYTES) if is_enabled else None

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Empty the cache, and keep it empty for the length of a write transaction."""
        was_enabled, self._rows = self._rows is not None, None
        try:
            yield
        finally:
            self._rows = LruCache(_MAX_BYTES) if was_enabled else None

    async def get(self, key: Hashable, load: Callable[[], Awaitable[Row | None]]) -> Row | None:
        """Return the row that is cached under the key, or else load it."""
        # If a transaction begins during the load, the row goes into the discarded entries.
        if (rows := self._rows) is None:
            return await load()
        if (row := rows.get(key)) is None and (row := await load()):
            rows.put(key, row, sum(map(length_hint, row)))  # A number counts as 0.
        return row
