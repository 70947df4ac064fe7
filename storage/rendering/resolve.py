"""The owner's part of rendering: resolving a text's links, and reading the notes that it embeds."""

from collections.abc import Awaitable, Callable

from storage.db.engine import Reader
from storage.errors import Invalid, NotFound, TooLarge
from storage.links import paths
from storage.links.embeds import EMBEDDED_READS, MAX_DEPTH, MAX_EMBEDS
from storage.links.paths import PathKind
from storage.links.queries import LinkReader
from storage.links.targets import LinkTarget
from storage.read import attachments
from storage.rendering.types import MAX_BYTES, Page, Reference, Scanned, ScanRequest, Target

UNSAVED = -1
"""The number of a text that is not stored."""

_MAX_SCANNED_BYTES = 4 * MAX_BYTES
"""A note is parsed whole for each embed of it, however small the part that is shown."""

_Place = tuple[int, str]
"""The number of a document, and the anchor of the part of it that is shown."""


class PageResolver:
    """Builds the page of one request. Its embeds never lead out of the collection."""

    def __init__(
        self,
        database: Reader,
        collection: str,
        links: LinkReader,
        scan: Callable[[ScanRequest], Awaitable[Scanned]],
    ) -> None:
        self._database = database
        self._collection = collection
        self._links = links
        self._scan = scan
        self._bodies: dict[int, bytes] = {}
        self._embed_count = 0
        self._shown_bytes = 0
        self._scanned_bytes = 0

    async def resolve(self, body: bytes, source: LinkTarget) -> Page:
        """Resolve a text as if it were the source's, whatever is stored there."""
        self._bodies[source.number] = body
        return await self._read(source, "", ())

    async def _read(self, source: LinkTarget, anchor: str, outer: tuple[_Place, ...]) -> Page:
        if (source.number, anchor) in outer:
            raise Invalid("it would contain itself")
        if len(outer) > MAX_DEPTH:
            raise TooLarge(f"embeds nest at most {MAX_DEPTH} deep")
        scanned = await self._scan(ScanRequest(await self._body_of(source), anchor))
        if outer and self._shown_bytes + len(scanned.body) > MAX_BYTES:
            raise TooLarge(f"a page shows at most {MAX_BYTES:,} bytes")
        self._shown_bytes += len(scanned.body)
        found = await self._find_targets(source, scanned.references)
        embeds: dict[Reference, Page | str] = {}
        for reference in scanned.embeds:
            if (target := found.get(reference)) and target.number:
                # An embed that is repeated is read again, so that it counts toward the limits.
                shown = await self._embed(target, reference, (*outer, (source.number, anchor)))
                embeds[reference] = shown
        targets = {
            reference: Target(target.key, target.lang, is_attachment=not target.number)
            for reference, target in found.items()
        }
        loader = self._links.loader
        base_url = (await loader.read_settings()).base_url
        [layout] = await loader.map((await loader.resolver()).layout, [source])
        return Page(scanned.body, self._collection, targets, embeds, base_url, layout.is_site)

    async def _embed(
        self, target: LinkTarget, reference: Reference, outer: tuple[_Place, ...]
    ) -> Page | str:
        self._embed_count += 1
        if self._embed_count > MAX_EMBEDS:
            return f"a page shows at most {MAX_EMBEDS} embeds"
        try:
            page = await self._read(target, reference.anchor, outer)
        except (Invalid, NotFound, TooLarge) as failure:
            return str(failure)
        if (reads := EMBEDDED_READS.get()) is not None:
            reads.append((self._collection, target.key))
        return page

    async def _body_of(self, target: LinkTarget) -> bytes:
        if self._scanned_bytes > _MAX_SCANNED_BYTES:
            raise TooLarge("the notes that this page embeds are too long")
        if target.number not in self._bodies:
            sizes = await self._links.documents.sizes([target.number])
            if sum(sizes.values()) > MAX_BYTES:
                raise TooLarge(f"its note is longer than {MAX_BYTES:,} bytes")
            if not (documents := await self._links.documents.by_number(sizes)):
                raise NotFound("there is no such note")
            self._bodies[target.number] = documents[0].body or b""
        self._scanned_bytes += len(self._bodies[target.number])
        return self._bodies[target.number]

    async def _find_targets(
        self, source: LinkTarget, references: list[Reference]
    ) -> dict[Reference, LinkTarget]:
        loader = self._links.loader
        resolver = await loader.resolver()
        internal = [
            reference
            for reference in references
            if reference.kind is not PathKind.URL or resolver.split_url(reference.path)
        ]
        await loader.load(paths.link_name(path) for _, path, _ in internal if path)
        found = await loader.map(
            lambda link: resolver.resolve(source, link.path, link.kind), internal
        )
        targets = {
            reference: resolution.target
            for reference, resolution in zip(internal, found, strict=True)
            if resolution
        }
        private = await self._find_private({to.key for to in targets.values() if not to.number})
        return {link: to for link, to in targets.items() if to.number or to.key not in private}

    async def _find_private(self, keys: set[str]) -> set[str]:
        """Return the files of a watched folder that nothing links to, whose paths are secret."""
        stored = await attachments.load_stored(self._database, self._collection, list(keys))
        on_disk = keys - stored.keys()
        return on_disk and on_disk - await self._links.linked_attachments(on_disk)
