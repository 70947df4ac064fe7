"""Queries of keys alone: the tree that they form with their `/`, and their translations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Self

from storage.db.engine import Reader, in_chunks, placeholders
from storage.read.documents import DocumentReader
from storage.read.records import key_variants
from storage.read.selection import Selection, key_range

_OVERVIEW_ENTRIES = 300
"""A tree with no stated depth has as many whole levels as fit in this many entries."""
_AFTER_SLASH = chr(ord("/") + 1)
"""In place of a folder's final `/`, this gives the first string after all of the folder's keys."""


class Entry(NamedTuple):
    """A subfolder, with its final `/`, or a key, in a folder."""

    folder: str
    path: str
    is_folder: bool


class _Range(NamedTuple):
    """The half-open range of the keys in a folder that have some prefix."""

    folder: str
    first: str
    beyond: str

    @classmethod
    def of(cls, prefix: str) -> Self:
        if prefix.endswith("/"):
            return cls(prefix, prefix, prefix[:-1] + _AFTER_SLASH)
        return cls(prefix[: prefix.rfind("/") + 1], *key_range(prefix))


class KeyTree:
    """The selected keys of one collection, as folders. Use one for a single request.

    Subfolders are found by a loose index scan, which skips the keys inside them.
    """

    def __init__(
        self, database: Reader, collection: str, condition: str, parameters: Sequence[object]
    ) -> None:
        self._database = database
        # CASE hides the filters from the planner, which would else repeat them for every range.
        self._documents = f"d.collection = ? AND CASE WHEN {condition} THEN 1 ELSE 0 END = 1"
        self._parameters = (collection, *parameters)

    @classmethod
    async def open(cls, database: Reader, documents: DocumentReader, selection: Selection) -> Self:
        [collection] = selection.collections or ()
        where = await documents.where(replace(selection, key_prefix=""))
        return cls(database, collection, *where)

    async def find_roots(self, prefix: str) -> dict[str, int]:
        """Count the documents under each stored spelling of a prefix. A folder may lack its `/`."""
        if prefix and not prefix.endswith("/") and (folders := await self.find_roots(f"{prefix}/")):
            return folders
        return await self.count(key_variants(prefix))

    async def count(self, prefixes: Iterable[str]) -> dict[str, int]:
        """Count the documents under each prefix that has any."""
        counts: dict[str, int] = {}
        for ranges in _batch_ranges(prefixes):
            rows = await self._database.fetch(
                f"""WITH {_ranges_table(ranges)} SELECT first, (SELECT count(*) FROM documents d
                WHERE {self._documents} AND d.key >= first AND d.key < beyond) FROM ranges""",
                (*chain.from_iterable(ranges), *self._parameters),
            )
            counts |= {prefix: count for prefix, count in rows if count}
        return counts

    async def entries(self, roots: Iterable[str], depth: int | None, limit: int) -> list[Entry]:
        """List the first entries breadth first. Each level has its folders before its keys."""
        entries: list[Entry] = []
        prefixes, level = sorted(roots), 0
        while prefixes and level != depth and len(entries) < limit:
            is_optional = depth is None and level > 0
            room = (_OVERVIEW_ENTRIES + 1 if is_optional else limit) - len(entries)
            found = await self._level(prefixes, room)
            if is_optional and len(found) >= room:
                break
            entries += found
            prefixes, level = [entry.path for entry in found if entry.is_folder], level + 1
        return entries[:limit]

    async def _level(self, prefixes: Sequence[str], limit: int) -> list[Entry]:
        found: list[Entry] = []
        for list_entries in (self._subfolders, self._keys):
            for ranges in _batch_ranges(prefixes):
                if len(found) >= limit:
                    return found
                found += await list_entries(ranges, limit - len(found))
        return found

    async def _subfolders(self, ranges: Sequence[_Range], limit: int) -> list[Entry]:
        def first_subfolder(start: str) -> str:
            slash = "instr(substr(d.key, length(folder) + 1), '/')"
            return f"""(SELECT substr(d.key, 1, length(folder) + {slash} - 1) FROM documents d
                WHERE d.key >= {start} AND d.key < beyond AND {slash} > 0 AND {self._documents}
                ORDER BY d.key LIMIT 1)"""

        rows = await self._database.fetch(
            f"""WITH RECURSIVE {_ranges_table(ranges)}, walk (folder, beyond, path, step) AS (
                SELECT folder, beyond, {first_subfolder("first")}, 1 FROM ranges
                UNION ALL
                SELECT folder, beyond, {first_subfolder(f"path || '{_AFTER_SLASH}'")}, step + 1
                FROM walk WHERE path IS NOT NULL AND step < CAST(? AS BIGINT)
            ) SELECT folder, path || '/' AS subfolder FROM walk WHERE path IS NOT NULL
            ORDER BY subfolder LIMIT ?""",
            (*chain.from_iterable(ranges), *self._parameters * 2, limit, limit),
        )
        return [Entry(folder, path, is_folder=True) for folder, path in rows]

    async def _keys(self, ranges: Sequence[_Range], limit: int) -> list[Entry]:
        rows = await self._database.fetch(
            f"""WITH {_ranges_table(ranges)} SELECT DISTINCT folder, d.key
            FROM ranges CROSS JOIN documents d WHERE d.key >= first AND d.key < beyond
            AND instr(substr(d.key, length(folder) + 1), '/') = 0 AND {self._documents}
            ORDER BY d.key LIMIT ?""",
            (*chain.from_iterable(ranges), *self._parameters, limit),
        )
        return [Entry(folder, key, is_folder=False) for folder, key in rows]


def _batch_ranges(prefixes: Iterable[str]) -> Iterable[Sequence[_Range]]:
    return in_chunks(list(map(_Range.of, prefixes)))


def _ranges_table(ranges: Sequence[_Range]) -> str:
    return f"ranges (folder, first, beyond) AS (VALUES {','.join(['(?, ?, ?)'] * len(ranges))})"


async def find_translations(
    database: Reader, documents: DocumentReader, collection: str, keys: Iterable[str]
) -> dict[str, list[str]]:
    """Return the languages of each of the keys that has several live documents."""
    condition, parameters = documents.where_clause(Selection([collection]))
    languages = defaultdict(list)
    for chunk in in_chunks(list(set(keys))):
        for key, lang in await database.fetch(
            f"SELECT d.key, d.lang FROM documents d WHERE {condition} "
            f"AND d.key IN ({placeholders(chunk)})",
            (*parameters, *chunk),
        ):
            languages[key].append(lang)
    return {key: sorted(langs) for key, langs in languages.items() if len(langs) > 1}
