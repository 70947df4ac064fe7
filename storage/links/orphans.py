"""Orphans: the keys that no other document links to."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing

from storage.concurrency import map_cooperatively
from storage.links.queries import LinkReader, StoredLink
from storage.links.targets import LinkTarget


async def list_orphans(reader: LinkReader, key_prefix: str, limit: int) -> list[str]:
    """Return the first keys, in order, of which no translation has a backlink."""
    finder = _OrphanFinder(reader)
    orphans: list[str] = []
    async with aclosing(reader.targets_under(key_prefix)) as pages:
        async for targets in pages:
            orphans += await finder.find_unlinked(targets)
            if len(orphans) >= limit:
                break
    return orphans[:limit]


class _OrphanFinder:
    """Resolves only the links that could lead to a key that has no backlink so far."""

    def __init__(self, reader: LinkReader) -> None:
        self._reader = reader
        self._linked_keys: set[str] = set()
        self._exhausted_names: set[str] = set()
        """The link names of which every link has been resolved."""

    async def find_unlinked(self, targets: Sequence[LinkTarget]) -> list[str]:
        resolver = await self._reader.loader.resolver()
        keys_by_name = defaultdict(list)

        def add_names(target: LinkTarget) -> None:
            if target.key not in self._linked_keys:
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
