"""The value types of storage: documents, changes, writes and their results."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import Final, NamedTuple

from storage import tags
from storage.errors import Failure, Invalid, NotFound, TooLarge

Meta = dict[str, list[str]]

MARKDOWN_EXTENSIONS = (".md", ".markdown", ".mdown", ".mkd", ".mdx")
DOCUMENT_EXTENSIONS = (*MARKDOWN_EXTENSIONS, ".canvas")
"""The files that are stored as they are: Markdown, and Obsidian's canvases, which contain it."""

MAX_NAME_BYTES = {"collection": 256, "key": 2048, "lang": 64}

_CONFLICT_SUFFIX = re.compile(r"\.conflict-\d+(?=\.\w+\Z)")


class DocumentRef(NamedTuple):
    """A reference to a document.

    Without `lang`, it refers to the key's only translation, or else to the default language's.
    """

    collection: str
    key: str
    lang: str | None = None

    def __str__(self) -> str:
        lang = "" if self.lang is None else f" ({self.lang!r})"
        return f"{self.key!r}{lang} in collection {self.collection!r}"

    def check(self) -> None:
        """Raise unless the collection, key and lang are valid names."""
        check_name("collection", self.collection)
        check_name("key", self.key)
        if self.lang is not None:
            check_name("lang", self.lang)


class Document(NamedTuple):
    """One revision of a document."""

    number: int
    """The document's internal ID, which is stable across revisions and never reused."""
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
    text_tags: tags.TextTags | None = None
    """The tags that the meta does not reveal, such as inline ones."""
    packed_model: bytes | None = None
    """The body's `DocumentModel` in packed form, if the read asked for it."""
    given_meta: Meta | None = None
    """The part of `meta` that is explicit, and so not in the text, if there is any."""

    @property
    def filterable_meta(self) -> Meta:
        """The meta as filters and facets see it: see `storage.tags`."""
        return tags.filterable_meta(self.meta, self.text_tags or {})

    @property
    def ref(self) -> DocumentRef:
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
    """Only the expiry, or the time that a git commit gives, changed. There is no new revision."""
    RELABELED = "relabeled"
    """Only the language changed, so there is no new revision."""
    DELETED = "deleted"
    EXPIRED = "expired"
    PURGED = "purged"
    """The document was deleted together with its history."""
    ATTACHMENTS_MOVED = "attachments_moved"
    """A folder's attachments were moved. The keys are the two folders, and `document` is 0."""
    PROPOSED = "proposed"
    """A proposal, whose ID is the key, came to concern the collection. No listing shows this."""


class Author(NamedTuple):
    """Who makes a write, and how. `writes_files` and `idempotency_key` are not stored."""

    name: str
    transport: str
    writes_files: bool = False
    """Whether write-back is on. Without it, a write to a watched collection is rejected."""
    idempotency_key: str | None = None
    """The idempotency key of a request that may be resent: see `storage.write.idempotency`."""
    is_self_reported: bool = False
    """Whether the name is only what an unauthenticated client calls itself."""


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
    """The document's key before a move."""
    change_set: int | None = None
    """The first position of its change set. None if it is a set of its own, with no summary."""


class PriorState(NamedTuple):
    """What the log records of a document before a change, so that the change can be undone."""

    revision: int = 0
    """The current revision, or 0 if there was no document or it was deleted."""
    lang: str | None = None
    expires_at: int | None = None


def derive_title(key: str, meta: Meta, heading: str | None) -> str:
    """Return the meta `title` in any case, else the first level-1 heading, else the file name."""
    fields = meta.get("title") or next((meta[name] for name in meta if name.lower() == "title"), ())
    for title in (*fields, heading):
        if title and not title.isspace():
            return title
    name = key.rstrip("/").rpartition("/")[2]
    stem, dot, extension = name.rpartition(".")
    return stem if stem and dot + extension.lower() in MARKDOWN_EXTENSIONS else name or key


def has_expired(expires_at: int | None, now: float) -> bool:
    """Whether the expiry second is over. A document lasts through it, so it gets its full TTL."""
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


def conflict_copy_key(key: str, number: int) -> str:
    """Return the key under which a text is kept when another has taken its place."""
    stem, extension = posixpath.splitext(key)
    return f"{stem}.conflict-{number}{extension}"


def strip_conflict_suffix(key: str) -> str:
    """Return the key that a conflict copy was made from. Any other key is returned unchanged."""
    return _CONFLICT_SUFFIX.sub("", key)


def choose_language(ref: DocumentRef, languages: Collection[str], default: str) -> str:
    """Return the language that a ref selects among its key's translations, or raise."""
    if ref.lang is not None:
        if ref.lang in languages:
            return ref.lang
    elif len(languages) == 1:
        return next(iter(languages))
    elif default in languages:
        return default
    elif languages:
        raise Invalid(f"{ref} has several translations: set lang to {_join_with_or(languages)}")
    others = f"; it exists with lang {_join_with_or(languages)}" if languages else ""
    raise NotFound(f"document not found: {ref}{others}")


def _join_with_or(languages: Collection[str]) -> str:
    return " or ".join(map(repr, sorted(languages)))


class Keep(Enum):
    """The type of the sentinel `KEEP`."""

    KEEP = "keep"


KEEP: Final = Keep.KEEP
"""The sentinel that leaves a field of the document unchanged."""


class Timestamps(NamedTuple):
    """Timestamps to preserve, as for an imported document. The write sets those that are None."""

    added_at: int | None = None
    updated_at: int | None = None
    expires_at: int | None = None


class FileFormat(NamedTuple):
    """What a file has besides its text."""

    encoding: str
    has_bom: bool
    mode: int


@dataclass(frozen=True, slots=True)
class Put:
    """Add a document, or replace it. `text` is UTF-8, and `ttl` is seconds from now."""

    ref: DocumentRef
    text: bytes
    meta: Meta | Keep = field(default_factory=dict)
    ttl: int | Keep | None = None
    expected_revision: int | None = None
    """Optimistic concurrency: fail unless this is the current revision. 0 means no document."""
    skip_unchanged: bool = False
    """Whether to skip the write if its text, meta and timestamps equal the stored ones."""
    skip_same_text: bool = False
    """Whether to skip the write if its text is unchanged, even if its meta or TTL differs."""
    timestamps: Timestamps | None = None
    text_omitted: bool = False
    """Whether the caller gave no text. The write then fails rather than erase a stored text."""
    verbatim: bool = False
    """Whether to store the ref and meta exactly as given, as for a past revision or an export."""
    file_format: FileFormat | None = None
    """The format that write-back gives the file. None keeps the file's own."""


@dataclass(frozen=True, slots=True)
class Update:
    """Replace some fields of an existing document."""

    ref: DocumentRef
    text: bytes | Keep = KEEP
    meta: Meta | Keep = KEEP
    ttl: int | Keep | None = KEEP
    expected_revision: int | None = None
    packed_model: bytes | None = None
    """The model of `text`, if the caller has already computed it."""


@dataclass(frozen=True, slots=True)
class Move:
    """Give a document another key, in the same collection. It never replaces another document.

    The history of a deleted document with that key joins the moved one's.
    """

    ref: DocumentRef
    new_key: str
    text: bytes | Keep = KEEP
    expected_revision: int | None = None
    packed_model: bytes | None = None
    """The model of `text`, if the caller has already computed it."""
    new_lang: str | None = None
    """The language to give it, or None to keep its own. With the same key, no revision is made."""
    warning: str | None = None
    """A warning for the write's result, about the links that the move leaves broken."""


@dataclass(frozen=True, slots=True)
class SetExpiry:
    """Set or clear the expiry time, without creating a revision."""

    ref: DocumentRef
    ttl: int | None
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Delete:
    """Delete a document.

    `purge` erases its history too. Purging a document that is already deleted needs its `lang`.
    """

    ref: DocumentRef
    purge: bool = False
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Expire:
    """Delete a document whose TTL has run out."""

    ref: DocumentRef


Write = Put | Update | Move | SetExpiry | Delete | Expire


class WriteResult(NamedTuple):
    """The result of one successful write."""

    kind: ChangeKind | None
    """The change that was logged, or None if the write had no visible effect."""
    document: Document
    """The document after the write. A deleted one is given as it last was, without its body."""
    position: int
    """A consumer of the change log that has reached this position has seen the write."""
    warning: str | None = None


def unwrap_results(results: Sequence[WriteResult | Failure]) -> list[WriteResult]:
    """Return the results if every write succeeded, and otherwise raise the first `Failure`."""
    for result in results:
        if isinstance(result, Failure):
            raise result
    return [result for result in results if isinstance(result, WriteResult)]


def written_positions(results: Sequence[WriteResult | Failure]) -> list[int]:
    """Return the change log positions of the successful writes."""
    return [result.position for result in results if isinstance(result, WriteResult)]
