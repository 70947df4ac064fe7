"""Documents and the record of their changes, as plain values.

The writes that a store takes, and what comes of them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import Final, NamedTuple

from storage.errors import Failure, Invalid, NotFound, TooLarge

Meta = dict[str, list[str]]

MARKDOWN_EXTENSIONS = (".md", ".markdown", ".mdown", ".mkd", ".mdx")

MAX_NAME_BYTES = {"collection": 256, "key": 2048, "lang": 64}


class DocumentRef(NamedTuple):
    """Names a document. Without `lang`, its only translation or the default language's."""

    collection: str
    key: str
    lang: str | None = None

    def __str__(self) -> str:
        lang = "" if self.lang is None else f" ({self.lang!r})"
        return f"{self.key!r}{lang} in collection {self.collection!r}"

    def check(self) -> None:
        """Raise unless a document could have this address."""
        check_name("collection", self.collection)
        check_name("key", self.key)
        if self.lang is not None:
            check_name("lang", self.lang)


class Document(NamedTuple):
    """One revision of a document."""

    number: int
    """Stays with the document through every revision, and is never given to another."""
    collection: str
    key: str
    lang: str
    revision: int
    meta: Meta
    title: str
    body: bytes | None
    """The whole text in UTF-8, front matter included. None if the read left it out."""
    size: int
    """The length of the body in bytes, known even when the body is left out."""
    added_at: int
    updated_at: int
    expires_at: int | None
    """The last Unix second in which the document is visible: see `has_expired`."""
    deleted_at: int | None = None

    @property
    def address(self) -> DocumentRef:
        return DocumentRef(self.collection, self.key, self.lang)

    @property
    def id(self) -> str:
        parts = (self.collection, self.key, self.lang)
        return "|".join([part.replace("\\", "\\\\").replace("|", "\\|") for part in parts])


class ChangeKind(StrEnum):
    ADDED = "added"
    UPDATED = "updated"
    MOVED = "moved"
    RETIMED = "retimed"
    """Only the time of expiry changed, so there is no new revision."""
    DELETED = "deleted"
    EXPIRED = "expired"
    PURGED = "purged"
    """Deleted together with its history."""


class Author(NamedTuple):
    """Who makes a change, by which way in, and on what terms. Only the first two are kept."""

    name: str
    transport: str
    writes_files: bool = False
    """Whether a write to a watched collection goes to its file. If not, it is refused."""
    receipt: str | None = None
    """Names a request that may be sent twice: see `storage.write.idempotency`."""


class Change(NamedTuple):
    """One row of the change log. If it made a revision, `position` is that revision's number."""

    position: int
    at: int
    kind: ChangeKind
    document: int
    collection: str
    key: str
    lang: str
    author: Author
    old_key: str | None = None
    """The key that a move left."""


def title_of(key: str, meta: Meta, heading: str | None) -> str:
    """The meta `title`, else the first level-1 heading, else the name that ends the key."""
    for title in (*meta.get("title", ()), heading):
        if title and not title.isspace():
            return title
    name = key.rstrip("/").rpartition("/")[2]
    stem, dot, extension = name.rpartition(".")
    return stem if stem and dot + extension.lower() in MARKDOWN_EXTENSIONS else name or key


def has_expired(expires_at: int | None, now: float) -> bool:
    """A document lasts through its second of expiry, so it never gets less than its TTL."""
    return expires_at is not None and expires_at < int(now)


def check_name(part: str, name: str) -> None:
    """Raise unless `name` can be a collection, a key or a lang."""
    if not name:
        raise Invalid(f"{part} must not be empty")
    if "\0" in name:
        raise Invalid(f"{part} must not contain the NUL character")
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise Invalid(f"{part} {name!a} is not valid UTF-8") from None
    if size > MAX_NAME_BYTES[part]:
        raise TooLarge(f"{part} is {size:,} bytes long, and the limit is {MAX_NAME_BYTES[part]:,}")


def choose_language(address: DocumentRef, languages: Collection[str], default: str) -> str:
    """Which of a key's translations an address means."""
    if address.lang is not None:
        if address.lang in languages:
            return address.lang
    elif len(languages) == 1:
        return next(iter(languages))
    elif default in languages:
        return default
    elif languages:
        raise Invalid(f"{address} has several translations: set lang to {_either(languages)}")
    others = f"; it exists with lang {_either(languages)}" if languages else ""
    raise NotFound(f"document not found: {address}{others}")


def _either(languages: Collection[str]) -> str:
    return " or ".join(map(repr, sorted(languages)))


class Keep(Enum):
    KEEP = "keep"


KEEP: Final = Keep.KEEP
"""Leaves a part of the document as it is."""


class Times(NamedTuple):
    """Those of a document that comes from another database. What is None is left to the write."""

    added_at: int | None = None
    updated_at: int | None = None
    expires_at: int | None = None


@dataclass(frozen=True, slots=True)
class Put:
    """Add a document, or replace it. `text` is UTF-8, and `ttl` is seconds from now."""

    address: DocumentRef
    text: bytes
    meta: Meta | Keep = field(default_factory=dict)
    ttl: int | Keep | None = None
    expected_revision: int | None = None
    """The write fails unless this is the current revision. 0: the document must not exist."""
    skip_unchanged: bool = False
    skip_same_text: bool = False
    """Skips it even if its meta or its TTL differs."""
    times: Times | None = None
    text_omitted: bool = False
    """The caller gave no text, so the write fails rather than erase a text that is stored."""
    verbatim: bool = False
    """Stores the address and the meta exactly as given, as for a past revision or an export."""


@dataclass(frozen=True, slots=True)
class Update:
    """Replace some parts of a document that exists."""

    address: DocumentRef
    text: bytes | Keep = KEEP
    meta: Meta | Keep = KEEP
    ttl: int | Keep | None = KEEP
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Move:
    """Give a document another key, in the same collection. It never replaces another document.

    The history of a deleted document with that key joins the moved one's.
    """

    address: DocumentRef
    new_key: str
    text: bytes | Keep = KEEP
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class SetExpiry:
    """Set or clear the time of expiry, without making a revision."""

    address: DocumentRef
    ttl: int | None
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Delete:
    """Remove a document. `purge` erases its history too, even of one already deleted,
    if its language is named.
    """

    address: DocumentRef
    purge: bool = False
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Expire:
    """Remove a document whose time has passed."""

    address: DocumentRef


Write = Put | Update | Move | SetExpiry | Delete | Expire


class WriteResult(NamedTuple):
    kind: ChangeKind | None
    """None if no reader could tell the difference, and so nothing was logged."""
    document: Document
    """As the write left it or, if it was removed, as it last stood and without its body."""
    position: int
    """A follower that has reached this position has seen the write."""
    warning: str | None = None


def all_made(outcomes: Sequence[WriteResult | Failure]) -> list[WriteResult]:
    """Raises the first failure."""
    for each in outcomes:
        if isinstance(each, Failure):
            raise each
    return [each for each in outcomes if isinstance(each, WriteResult)]


def positions_of(outcomes: Sequence[WriteResult | Failure]) -> list[int]:
    """The log positions of the writes that were made."""
    return [outcome.position for outcome in outcomes if isinstance(outcome, WriteResult)]
