"""Checking and parsing a write before it is queued, so that the transaction stays short."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import orjson

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader
from storage.documents import (
    KEEP,
    Author,
    Delete,
    DocumentRef,
    Meta,
    Move,
    Put,
    Update,
    Write,
    check_name,
)
from storage.errors import Failure, Invalid, TooLarge
from storage.files import digest_of
from storage.links import queries
from storage.markdown import front_matter, parser
from storage.options import StoreOptions
from storage.read.records import AddressResolver, Content, has_equivalents

MAX_TITLE_LENGTH = 1000


class PreparedWrite(NamedTuple):
    write: Write
    author: Author
    content: Content | None = None
    """Present if the write brings a text."""
    warning: str | None = None


def draft(write: Write, author: Author, options: StoreOptions) -> PreparedWrite | Failure:
    try:
        write.address.check()
        if not isinstance(write, Put | Update | Move):
            return PreparedWrite(write, author)
        if isinstance(write, Move):
            check_name("key", write.new_key)
        elif write.meta is not KEEP:
            _check_meta(write.meta, options)
        if write.text is KEEP:
            return PreparedWrite(write, author)
        return PreparedWrite(write, author, *_parse(write.text, options))
    except Failure as failure:
        return failure


async def resolve_addresses(
    database: Reader, drafts: Sequence[PreparedWrite | Failure], options: StoreOptions
) -> Sequence[PreparedWrite | Failure]:
    """The drafts, each addressed to its document's stored spelling of the key and language."""
    addresses = await map_cooperatively(_ambiguous_addresses, drafts)
    if not any(addresses):
        return drafts
    resolver = await AddressResolver.load(database, chain.from_iterable(addresses), options)

    def resolve(pair: tuple[PreparedWrite | Failure, list[DocumentRef]]) -> PreparedWrite | Failure:
        prepared, ambiguous = pair
        if isinstance(prepared, Failure) or not ambiguous:
            return prepared
        write = prepared.write
        is_purge = isinstance(write, Delete) and write.purge
        address = resolver.resolve(write.address, prefer_live=not is_purge)
        if isinstance(write, Put):
            resolver.add(address)
        elif isinstance(write, Move):
            # A document may move to another normal form of its own key, but not of another's.
            target = resolver.resolve(address._replace(key=write.new_key))
            if target.key != address.key:
                write = replace(write, new_key=target.key)
        if address != write.address:
            write = replace(write, address=address)
        return prepared._replace(write=write)

    return await map_cooperatively(resolve, zip(drafts, addresses, strict=True))


def _ambiguous_addresses(prepared: PreparedWrite | Failure) -> list[DocumentRef]:
    if isinstance(prepared, Failure):
        return []
    write = prepared.write
    if isinstance(write, Move):
        return [write.address, write.address._replace(key=write.new_key)]
    is_verbatim = isinstance(write, Put) and write.verbatim
    return [write.address] if not is_verbatim and has_equivalents(write.address) else []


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
    heading = parser.first_title(text)
    links, too_many_links = queries.rows_of(text)
    title = heading and heading[:MAX_TITLE_LENGTH]
    content = Content(len(text), digest_of(text), title, meta, text, links, bool(bad_meta))
    return content, "; ".join(filter(None, (bad_meta, too_many_links))) or None
