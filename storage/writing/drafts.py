"""Checking and parsing a write before it is queued, so that the transaction stays short."""

from typing import NamedTuple

import orjson

from storage.documents import Author, Meta, check_name
from storage.errors import Failure, Invalid, TooLarge
from storage.files import digest_of
from storage.links import saving
from storage.options import StoreOptions
from storage.reading.records import Content
from storage.text import front_matter, markdown
from storage.writes import KEEP, Move, Put, Update, Write

MAX_TITLE_LENGTH = 1000


class Draft(NamedTuple):
    write: Write
    author: Author
    content: Content | None = None
    """Present if the write brings a text."""
    warning: str | None = None


def draft(write: Write, author: Author, options: StoreOptions) -> Draft | Failure:
    try:
        write.address.check()
        if not isinstance(write, Put | Update | Move):
            return Draft(write, author)
        if isinstance(write, Move):
            check_name("key", write.new_key)
        elif write.meta is not KEEP:
            _check_meta(write.meta, options)
        if write.text is KEEP:
            return Draft(write, author)
        return Draft(write, author, *_parse(write.text, options))
    except Failure as failure:
        return failure


def text_size(write: Write) -> int:
    text = write.text if isinstance(write, Put | Update | Move) else KEEP
    return 0 if text is KEEP else len(text)


def _check_meta(meta: Meta, options: StoreOptions) -> None:
    if (size := len(orjson.dumps(meta))) > options.max_front_matter_bytes:
        raise TooLarge(
            f"meta is {size:,} bytes long as JSON, and the limit is "
            f"{options.max_front_matter_bytes:,} (MDDB_MAX_FRONT_MATTER_BYTES)"
        )
    if any(len(name) > front_matter.MAX_NAME_LENGTH for name in meta):
        raise TooLarge(f"a meta name is longer than {front_matter.MAX_NAME_LENGTH} characters")


def _parse(text: bytes, options: StoreOptions) -> tuple[Content, str | None]:
    if len(text) > options.max_document_bytes:
        raise TooLarge(
            f"the document is {len(text):,} bytes long, and the limit is "
            f"{options.max_document_bytes:,} (MDDB_MAX_DOCUMENT_BYTES)"
        )
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise Invalid(f"the text is not valid UTF-8 at byte {error.start}") from None
    meta, bad_meta = front_matter.read(text, options.max_front_matter_bytes)
    heading = markdown.first_title(text)
    links, too_many_links = saving.rows_of(text)
    title = heading and heading[:MAX_TITLE_LENGTH]
    content = Content(len(text), digest_of(text), title, meta, text, links)
    return content, "; ".join(filter(None, (bad_meta, too_many_links))) or None
