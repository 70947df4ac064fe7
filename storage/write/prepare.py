"""The prepare step: validate and parse a write before it is queued, to keep transactions short."""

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
from storage.markdown.fields.reader import MAX_NAME_LENGTH
from storage.options import StoreOptions
from storage.read.records import ParsedText, RefResolver, has_equivalents
from storage.write.parsing import Source, TextParser


class PreparedWrite(NamedTuple):
    """A validated write, with everything that was parsed from its text."""

    write: Write
    author: Author
    content: ParsedText | None = None
    """The parsed text, or None if the write has no text."""
    warning: str | None = None


async def prepare_writes(
    writes: Sequence[Write | Failure], author: Author, parser: TextParser, options: StoreOptions
) -> list[PreparedWrite | Failure]:
    """Validate and parse writes. A `Failure` is returned as its write's result, and not raised."""
    sources: dict[int, Source] = {}

    def validate(numbered: tuple[int, Write | Failure]) -> PreparedWrite | Failure:
        index, write = numbered
        if isinstance(write, Failure):
            return write
        try:
            if source := _validate(write, options):
                sources[index] = source
        except Failure as failure:
            return failure
        return PreparedWrite(write, author)

    results = await map_cooperatively(validate, enumerate(writes))
    for index, content in zip(sources, await parser.parse(list(sources.values())), strict=True):
        if isinstance(content, Failure):
            results[index] = content
        elif isinstance(prepared := results[index], PreparedWrite):
            given = prepared.write.warning if isinstance(prepared.write, Move) else None
            warning = "; ".join(filter(None, (content.warning, given))) or None
            results[index] = PreparedWrite(prepared.write, author, content, warning)
    if parser.on_writes_parsed:
        parser.on_writes_parsed(sum(len(source.text) for source in sources.values()))
    return results


async def resolve_refs(
    database: Reader, prepared_writes: Sequence[PreparedWrite | Failure], options: StoreOptions
) -> Sequence[PreparedWrite | Failure]:
    """Rewrite each write's ref to the spelling of key and language that its document has."""
    refs = await map_cooperatively(_ambiguous_refs, prepared_writes)
    if not any(refs):
        return prepared_writes
    resolver = await RefResolver.load(database, chain.from_iterable(refs), options)

    def resolve(pair: tuple[PreparedWrite | Failure, list[DocumentRef]]) -> PreparedWrite | Failure:
        prepared, ambiguous = pair
        if isinstance(prepared, Failure) or not ambiguous:
            return prepared
        write = prepared.write
        is_purge = isinstance(write, Delete) and write.purge
        ref = resolver.resolve(write.ref, prefer_live=not is_purge)
        if isinstance(write, Put):
            resolver.add(ref)
        elif isinstance(write, Move):
            # A document may move to another normal form of its own key, but not of another's.
            target = resolver.resolve(ref._replace(key=write.new_key))
            if target.key != ref.key:
                write = replace(write, new_key=target.key)
        if ref != write.ref:
            write = replace(write, ref=ref)
        return prepared._replace(write=write)

    return await map_cooperatively(resolve, zip(prepared_writes, refs, strict=True))


def _ambiguous_refs(prepared: PreparedWrite | Failure) -> list[DocumentRef]:
    if isinstance(prepared, Failure):
        return []
    write = prepared.write
    if isinstance(write, Move):
        return [write.ref, write.ref._replace(key=write.new_key)]
    is_verbatim = isinstance(write, Put) and write.verbatim
    return [write.ref] if not is_verbatim and has_equivalents(write.ref) else []


def text_size(write: Write) -> int:
    """Return the size in bytes of the write's text, or 0 if it has none."""
    text = write.text if isinstance(write, Put | Update | Move) else KEEP
    return 0 if text is KEEP else len(text)


def _validate(write: Write, options: StoreOptions) -> Source | None:
    """Raise unless the write is within the limits. Return its text, if it has one."""
    write.ref.check()
    if not isinstance(write, Put | Update | Move):
        return None
    if isinstance(write, Move):
        check_name("key", write.new_key)
    elif write.meta is not KEEP:
        _check_meta(write.meta, options)
    if write.text is KEEP:
        return None
    _check_text(write.text, options)
    key = write.new_key if isinstance(write, Move) else write.ref.key
    return Source(key, write.text, None if isinstance(write, Put) else write.packed_model)


def _check_meta(meta: Meta, options: StoreOptions) -> None:
    if (size := len(orjson.dumps(meta))) > options.max_front_matter_bytes:
        raise TooLarge(
            f"meta is {size:,} bytes long as JSON, and the limit is "
            f"{options.max_front_matter_bytes:,} (MDDB_MAX_FRONT_MATTER_BYTES)"
        )
    if any(len(name) > MAX_NAME_LENGTH for name in meta):
        raise TooLarge(f"a meta name is longer than {MAX_NAME_LENGTH} characters")


def _check_text(text: bytes, options: StoreOptions) -> None:
    if len(text) > options.max_document_bytes:
        raise TooLarge(
            f"the document is {len(text):,} bytes long, and the limit is "
            f"{options.max_document_bytes:,} (MDDB_MAX_DOCUMENT_BYTES)"
        )
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise Invalid(f"the text is not valid UTF-8 at byte {error.start}") from None
