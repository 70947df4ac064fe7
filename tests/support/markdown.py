"""Synchronous shortcuts to the sections and edits of a text."""

import asyncio

from storage.markdown.editing import edits
from storage.markdown.parse import parse_document
from storage.markdown.sections import list_sections
from storage.options import StoreOptions


def parse_sections(body):
    return list_sections(parse_document(body))


def apply_edits(body, changes):
    """Apply edits, which parse in this thread, and return the new text."""

    async def parse(text):
        return parse_document(text)

    return asyncio.run(
        edits.apply(edits.EditedText(body, None), changes, parse, StoreOptions())
    ).body
