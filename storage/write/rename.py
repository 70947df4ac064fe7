"""Renaming a section: the writes that correct every link to its anchor."""

from collections.abc import Container
from typing import NamedTuple

from storage.concurrency import offload_if
from storage.documents import Document, Update
from storage.links.outlines import is_long, read_with_pending
from storage.links.queries import LinkReader
from storage.links.section_rename import AnchorRewriter
from storage.markdown.editing.edits import EditedText
from storage.markdown.slugs import Generator
from storage.options import StoreOptions
from storage.write.change_sets import check_size
from storage.write.link_updates import describe_unrewritten
from storage.write.parsing import TextParser


class Relinking(NamedTuple):
    text: EditedText
    """The edited text, with its own links corrected."""
    updates: list[Update]
    """An update for each other document that links to a renamed section."""
    warning: str | None


async def plan_relinking(
    document: Document,
    text: EditedText,
    generator: Generator | None,
    reader: LinkReader,
    parser: TextParser,
    options: StoreOptions,
    excluded_keys: Container[str] = (),
) -> Relinking:
    """Correct the links for the renames in a document's edited text.

    Documents whose keys are in `excluded_keys` are left unchanged.
    """
    model = text.model or await parser.parse_model(text.body)
    rewriter = AnchorRewriter(document, model, text.renames, reader, parser.parse_model)
    sizes = await rewriter.find_linking(generator)
    check_size(len(sizes) + 1, sum(sizes.values()) + len(text.body), options)
    own, unrewritten = await rewriter.rewrite(document, model)
    updates = []
    async for documents in read_with_pending(reader.documents, sizes, reader.loader.pending):
        for other in documents:
            if other.key not in excluded_keys and other.ref != document.ref:
                new, left = await rewriter.rewrite(other, await parser.load_model(other))
                unrewritten += left
                if new.body != other.body:
                    packed_model = await offload_if(is_long(other), new.pack)
                    updates.append(Update(other.ref, new.body, packed_model=packed_model))
    updates.sort(key=lambda update: update.ref)
    relinked = text._replace(body=own.body, model=own)
    return Relinking(relinked, updates, describe_unrewritten(unrewritten))
