"""Moving a document: the writes that change its key and rewrite every link to and from it."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from storage.concurrency import map_cooperatively, offload_if
from storage.documents import Document, Move, Update, Write, check_name
from storage.errors import Invalid, NotFound, TooLarge
from storage.links import extract
from storage.links.outlines import is_long, model_of, read_in_batches
from storage.links.queries import LinkReader
from storage.links.rewrite import Rewriter
from storage.links.targets import LinkTarget
from storage.options import StoreOptions
from storage.write.parsing import TextParser
from storage.write.plan import check_expected_revision, key_in_use_error

_NAMED_LINKS = 20


class _Rewritten(NamedTuple):
    """The update that a document needs after a move, if any, and the links left broken in it."""

    update: Update | None
    unrewritten: list[str]


async def plan_move(
    move: Move,
    reader: LinkReader,
    parser: TextParser,
    options: StoreOptions,
    excluded_keys: Container[str] = (),
) -> list[Write]:
    """Return the move, with its own links rewritten, and an update for each linking document.

    Documents whose keys are in `excluded_keys` are left unchanged.
    """
    check_name("key", move.new_key)
    document = await reader.documents.get(move.ref, with_model=True)
    check_expected_revision(move.expected_revision, move.ref, document.revision)
    if move.new_key == document.key:
        raise Invalid(f"{move.ref} already has that key: give another as the new one")
    with suppress(NotFound):
        wanted = document.ref._replace(key=move.new_key)
        if (await reader.documents.get(wanted, with_body=False)).number != document.number:
            raise key_in_use_error(wanted)
    moved = LinkTarget.from_document(document)
    rewriter = Rewriter({moved: move.new_key}, await reader.loader.resolver())

    affected = await _find_affected([moved, replace(moved, key=move.new_key)], rewriter, reader)
    sizes = await reader.documents.sizes(affected - {moved.number})
    if (total := sum(sizes.values())) > options.max_queued_bytes:
        raise TooLarge(
            f"the move would rewrite {total:,} bytes of text in one commit, and the limit is "
            f"{options.max_queued_bytes:,} (MDDB_MAX_QUEUED_BYTES)"
        )
    own, unrewritten = await _rewrite(document, rewriter, reader, parser, options)
    updates: list[Update] = []
    async for documents in read_in_batches(reader.documents, sizes):
        for other in documents:
            if other.key not in excluded_keys:
                update, left = await _rewrite(other, rewriter, reader, parser, options)
                updates += filter(None, [update])
                unrewritten += left
    updates.sort(key=lambda write: write.ref)
    own = own or Update(document.ref, document.body or b"", packed_model=document.packed_model)
    planned = replace(move, ref=document.ref, text=own.text, packed_model=own.packed_model)
    return [replace(planned, warning=_describe(unrewritten)), *updates]


async def _find_affected(
    targets: Sequence[LinkTarget], rewriter: Rewriter, reader: LinkReader
) -> set[int]:
    """Find the documents with a link that must change, from the links table alone."""
    numbers: set[int] = set()
    async for page in reader.links_to(*targets):
        links = list({(link.source, link.path, link.kind) for link in page})
        found = await reader.loader.map(lambda link: rewriter.replacement_paths(*link), links)
        numbers.update(
            source.number
            for (source, _, _), new_paths in zip(links, found, strict=True)
            if new_paths is not None
        )
    return numbers


async def _rewrite(
    document: Document,
    rewriter: Rewriter,
    reader: LinkReader,
    parser: TextParser,
    options: StoreOptions,
) -> _Rewritten:
    source, body, is_large = (
        LinkTarget.from_document(document),
        document.body or b"",
        is_long(document),
    )
    links = await offload_if(is_large, lambda: extract.find(model_of(document)))
    distinct = list(set(await map_cooperatively(lambda link: (link.path, link.kind), links)))
    found = await reader.loader.map(
        lambda link: rewriter.replacement_paths(source, *link), distinct
    )
    replacements = dict(zip(distinct, found, strict=True))
    edit = await offload_if(is_large, lambda: rewriter.rewrite(source, body, links, replacements))
    unrewritten = [f"{path!r} at line {line:,} of {document.key!r}" for line, path in edit.broken]
    if edit.text == body:
        return _Rewritten(None, unrewritten)
    if len(edit.text) > options.max_document_bytes:
        raise TooLarge(
            f"nothing was moved, since with its links corrected {document.key!r} would exceed "
            f"{options.max_document_bytes:,} bytes (MDDB_MAX_DOCUMENT_BYTES)"
        )
    # Parse again, since a path can affect the text around it, as when it opens a comment.
    model = await parser.parse_model(edit.text)
    await offload_if(is_large, lambda: rewriter.verify(source, edit, extract.find(model)))
    packed_model = await offload_if(is_large, model.pack)
    return _Rewritten(Update(document.ref, edit.text, packed_model=packed_model), unrewritten)


def _describe(unrewritten: Sequence[str]) -> str | None:
    if not unrewritten:
        return None
    more = len(unrewritten) - _NAMED_LINKS
    listed = ", ".join(unrewritten[:_NAMED_LINKS]) + (f" and {more:,} more" if more > 0 else "")
    return f"these links could not be rewritten, so check them: {listed}"
