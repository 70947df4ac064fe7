"""Orphans: the keys that no other document links to."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing

from storage.concurrency import map_cooperatively
from storage.db.engine import Row
from storage.links import paths
from storage.links.queries import LinkReader, StoredLink
from storage.links.targets import LinkTarget

_MANY_DOCUMENTS = 1000
"""With more documents than this, it pays to read all the keys of their collection."""


async def list_orphans(reader: LinkReader, key_prefix: str, limit: int) -> list[str]:
    """Return the first keys, in order, of which no translation has a backlink."""
    is_large = await reader.count_under(key_prefix) > _MANY_DOCUMENTS
    finder = _OrphanFinder(
        reader, await _find_plainly_linked(reader, key_prefix) if is_large else set()
    )
    orphans: list[str] = []
    async with aclosing(reader.documents_under(key_prefix)) as pages:
        async for rows in pages:
            orphans += await finder.find_unlinked(rows)
            if len(orphans) >= limit:
                break
    return orphans[:limit]


async def _find_plainly_linked(reader: LinkReader, key_prefix: str) -> set[str]:
    """Return the keys that a link under the prefix spells out as a relative path to a file.

    That is such a link's first reading, so no resolver is needed. Keys that differ only in case
    or normal form do need one, and are left out.
    """
    linked: set[str] = set()
    seen: set[int] = set()
    ambiguous: set[int] = set()

    def add_key(key: str) -> None:
        (ambiguous if (address := _hash_address(key)) in seen else seen).add(address)

    def add_path(row: Row) -> None:
        path, first_source, last_source = row
        if paths.is_markdown(path) and not path.startswith("/") and "//" not in path:
            key = paths.join(paths.folder_of(first_source), path)
            if not (first_source == last_source == key or _hash_address(key) in ambiguous):
                linked.add(key)

    ranges = []
    async for rows in reader.documents_under(""):
        keys = list(dict.fromkeys(key for _, key, _ in rows))
        await map_cooperatively(add_key, keys)
        if sources := [key for key in keys if key.startswith(key_prefix)]:
            ranges.append((sources[0], sources[-1]))
    for first, last in ranges:
        await map_cooperatively(add_path, await reader.markdown_paths(first, last))
    return linked


def _hash_address(key: str) -> int:
    return hash(paths.fold(key.lstrip("/")))


class _OrphanFinder:
    """Resolves only the links that could lead to a key that has no backlink so far."""

    def __init__(self, reader: LinkReader, linked_keys: set[str]) -> None:
        self._reader = reader
        self._linked_keys = linked_keys
        self._exhausted_names: set[str] = set()
        """The link names of which every link has been resolved."""

    async def find_unlinked(self, rows: Sequence[Row]) -> list[str]:
        self._reader.loader.trim()
        unlinked = [row for row in rows if row[1] not in self._linked_keys]
        targets = await self._reader.loader.targets(unlinked)
        resolver = await self._reader.loader.resolver()
        keys_by_name = defaultdict(list)

        def add_names(target: LinkTarget) -> None:
            for name in resolver.names_leading_to(target) - self._exhausted_names:
                keys_by_name[name].append(target.key)

        def is_needed(name: str) -> bool:
            return not self._linked_keys.issuperset(keys_by_name[name])

        await map_cooperatively(add_names, targets)
        async for links_by_name in self._reader.links_by_name(keys_by_name, is_needed):
            # Most names belong to one document, so one link of each settles them.
            for part in (slice(1), slice(1, None)):
                needed = filter(is_needed, links_by_name)
                await self._follow([link for name in needed for link in links_by_name[name][part]])
        self._exhausted_names.update(filter(is_needed, keys_by_name))
        keys = dict.fromkeys(target.key for target in targets)
        return [key for key in keys if key not in self._linked_keys]

    async def _follow(self, links: Sequence[StoredLink]) -> None:
        distinct = {(link.source.number, link.kind, link.path): link for link in links}
        for link, target, _ in await self._reader.resolve_links(list(distinct.values())):
            if target and target.number and target != link.source:
                self._linked_keys.add(target.key)
