"""The snippets of search hits: as stored, with tagged matches, or as the text that readers see."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import accumulate

from mddbd.operations.base import OperationContext, Result
from storage.collections.citations import Citations
from storage.concurrency import batched
from storage.documents import Document
from storage.fulltext.types import Highlight
from storage.links.outlines import model_of
from storage.markdown.plain_text import Excerpter

MATCH_MARKER = "\ufdd0"
"""The tag that `to_plain_text` expects around matches. Unicode reserves it for internal use."""

_BATCH_BYTES = 8 << 20


class Snippet(Result):
    """A fragment of a hit's text, with the matching words highlighted."""

    fragment: str
    matches: list[tuple[int, int]] | None = None
    """In plain text, which has no tags, the start and end of each match, in characters."""
    code: list[tuple[int, int]] | None = None
    """In plain text, the same for each piece of code."""
    match_line: int | None = None
    """In plain text, the line of the first match."""
    heading: str | None
    start_line: int
    end_line: int
    start_offset: int
    end_offset: int
    matched_terms: list[str]
    url: str | None = None


def to_snippets(
    highlights: Sequence[Highlight], document: Document, citations: Citations
) -> list[Snippet] | None:
    return [
        Snippet(**highlight._asdict(), url=citations.url(document, highlight.start_line))
        for highlight in highlights
    ] or None


async def to_plain_text(
    hits: Iterable[tuple[Document, list[Snippet] | None]], context: OperationContext
) -> None:
    """Replace each fragment by its visible text, with one line for each block."""
    with_snippets = [(document, snippets) for document, snippets in hits if snippets]
    for batch in batched(with_snippets, lambda hit: hit[0].size, _BATCH_BYTES):
        snippets = {document.revision: own for document, own in batch}
        for document in await context.store.documents.at_revisions(snippets, with_model=True):
            await asyncio.to_thread(_remove_markup, document, snippets[document.revision])


def _remove_markup(document: Document, snippets: Iterable[Snippet]) -> None:
    model = model_of(document)
    excerpter = Excerpter(model)
    for snippet in snippets:
        start, end = snippet.start_offset, snippet.end_offset
        if bounds := _match_bounds(snippet, model.body):
            snippet.match_line = snippet.start_line + model.body.count(b"\n", start, bounds[0])
        snippet.fragment, snippet.matches, snippet.code = excerpter.cut(start, end, bounds)


def _match_bounds(snippet: Snippet, body: bytes) -> list[int]:
    """Return the offset in the body of each marker in a fragment."""
    source = body[snippet.start_offset : snippet.end_offset]
    pieces = snippet.fragment.encode().split(MATCH_MARKER.encode())
    if (leading := b"".join(pieces).find(source)) < 0:  # The text has markers of its own.
        return []
    return [snippet.start_offset - leading + end for end in accumulate(map(len, pieces[:-1]))]
