"""Documents and the record of their changes, as plain values."""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from storage.errors import Invalid, NotFound, TooLarge

Meta = dict[str, list[str]]

MARKDOWN_EXTENSIONS = (".md", ".markdown", ".mdown", ".mkd", ".mdx")

MAX_NAME_BYTES = {"collection": 256, "key": 2048, "lang": 64}


class Address(NamedTuple):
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
    def address(self) -> Address:
        return Address(self.collection, self.key, self.lang)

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
    """Names a request that may be sent twice: see `storage.writing.receipts`."""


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


def choose_language(address: Address, languages: Collection[str], default: str) -> str:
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
