"""The new texts that keep every link's target when documents and attachments move."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from storage.concurrency import INLINE_BYTES, TimeSlice, map_cooperatively, offload_if
from storage.documents import KEEP, Keep
from storage.errors import TooLarge
from storage.links import extract
from storage.links.paths import PathKind
from storage.links.queries import LinkReader
from storage.links.rewrite import Rewriter
from storage.links.targets import LinkTarget
from storage.markdown.model import DocumentModel
from storage.options import StoreOptions
from storage.write.parsing import TextParser

_NAMED_LINKS = 20
_INLINE_MOVES = 50

LinkPath = tuple[str, PathKind]


class RewrittenText(NamedTuple):
    """A text with its links rewritten, or `KEEP` if none had to be."""

    text: bytes | Keep = KEEP
    packed_model: bytes | None = None


class LinkUpdater:
    """Finds and rewrites the links that some simultaneous moves in one collection affect."""

    def __init__(
        self,
        targets: Sequence[LinkTarget],
        rewriter: Rewriter,
        reader: LinkReader,
        parser: TextParser,
        options: StoreOptions,
    ) -> None:
        self._targets = targets
        self._rewriter = rewriter
        self._reader = reader
        self._parser = parser
        self._options = options
        self._time_slice = TimeSlice()
        self._unrewritten: list[str] = []

    @classmethod
    async def for_moves(
        cls,
        new_keys: Mapping[LinkTarget, str],
        reader: LinkReader,
        parser: TextParser,
        options: StoreOptions,
        relocate: Callable[[str], str | None] = lambda path: None,
    ) -> Self:
        """`relocate` gives the new path of an unknown file that goes with the moves, or None."""
        resolver = await reader.loader.resolver()
        rewriter = await offload_if(
            len(new_keys) > _INLINE_MOVES, lambda: Rewriter(new_keys, resolver, relocate)
        )
        targets = [*new_keys, *(replace(old, key=key) for old, key in new_keys.items())]
        await map_cooperatively(lambda target: target.names, targets)  # They are cached.
        return cls(targets, rewriter, reader, parser, options)

    @property
    def warning(self) -> str | None:
        """A warning that names the links which no path could keep, if `rewrite` met any."""
        return describe_unrewritten(self._unrewritten)

    async def find_affected(self) -> set[int]:
        """Find the documents with a link to a moved key that must change, without their texts."""
        numbers: set[int] = set()
        async for page in self._reader.links_to(*self._targets):
            links = list({(link.source, link.path, link.kind) for link in page})
            found = await self._reader.loader.map(
                lambda link: self._rewriter.replacement_paths(*link), links
            )
            numbers.update(
                source.number
                for (source, _, _), new_paths in zip(links, found, strict=True)
                if new_paths is not None
            )
        return numbers

    async def paths_in(self, text: bytes) -> set[LinkPath]:
        """Return the paths that a text links to."""
        model = await self._parser.parse_model(text)
        links = await offload_if(len(text) > INLINE_BYTES, lambda: extract.find(model))
        return set(await map_cooperatively(lambda link: (link.path, link.kind), links))

    async def rewrite(
        self, source: LinkTarget, model: DocumentModel, only: Container[LinkPath] | None = None
    ) -> RewrittenText:
        """Rewrite a text's links, or `only` some. `source` is its document before the moves."""
        await self._time_slice.pause_if_over()
        rewriter, body, is_long = self._rewriter, model.body, len(model.body) > INLINE_BYTES

        def replacement_paths(link: LinkPath) -> list[str] | None:
            is_wanted = only is None or link in only
            return rewriter.replacement_paths(source, *link) if is_wanted else None

        links = await offload_if(is_long, lambda: extract.find(model))
        distinct = list(set(await map_cooperatively(lambda link: (link.path, link.kind), links)))
        found = await self._reader.loader.map(replacement_paths, distinct)
        replacements = dict(zip(distinct, found, strict=True))
        edit = await offload_if(
            is_long, lambda: rewriter.rewrite(source, body, links, replacements)
        )
        self._unrewritten += (
            f"{path!r} at line {line:,} of {source.key!r}" for line, path in edit.broken
        )
        if edit.text == body:
            return RewrittenText()
        if len(edit.text) > (limit := self._options.max_document_bytes):
            raise TooLarge(
                f"nothing was moved, since with its links corrected {source.key!r} would exceed "
                f"{limit:,} bytes (MDDB_MAX_DOCUMENT_BYTES)"
            )
        # Parse again, since a path can affect the text around it, as when it opens a comment.
        parsed = await self._parser.parse_model(edit.text)
        await offload_if(is_long, lambda: rewriter.verify(source, edit, extract.find(parsed)))
        return RewrittenText(edit.text, await offload_if(is_long, parsed.pack))


def describe_unrewritten(links: Sequence[str]) -> str | None:
    """Return the warning that names the links which could not be corrected, if there are any."""
    more = f" and {len(links) - _NAMED_LINKS:,} more" if len(links) > _NAMED_LINKS else ""
    listed = ", ".join(links[:_NAMED_LINKS]) + more
    return f"these links could not be rewritten, so check them: {listed}" if links else None
