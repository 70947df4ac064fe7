"""The writes that a store takes, and what comes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Final, NamedTuple

from storage.documents import Address, ChangeKind, Document, Meta
from storage.errors import Failure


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

    address: Address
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

    address: Address
    text: bytes | Keep = KEEP
    meta: Meta | Keep = KEEP
    ttl: int | Keep | None = KEEP
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Move:
    """Give a document another key, in the same collection. It never replaces another document.

    The history of a deleted document with that key joins the moved one's.
    """

    address: Address
    new_key: str
    text: bytes | Keep = KEEP
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Retime:
    """Set or clear the time of expiry, without making a revision."""

    address: Address
    ttl: int | None
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Delete:
    """Remove a document. `purge` erases its history too, even of one already deleted,
    if its language is named.
    """

    address: Address
    purge: bool = False
    expected_revision: int | None = None


@dataclass(frozen=True, slots=True)
class Expire:
    """Remove a document whose time has passed."""

    address: Address


Write = Put | Update | Move | Retime | Delete | Expire


class Outcome(NamedTuple):
    kind: ChangeKind | None
    """None if no reader could tell the difference, and so nothing was logged."""
    document: Document
    """As the write left it or, if it was removed, as it last stood and without its body."""
    position: int
    """A follower that has reached this position has seen the write."""
    warning: str | None = None


def all_made(outcomes: Sequence[Outcome | Failure]) -> list[Outcome]:
    """Raises the first failure."""
    for each in outcomes:
        if isinstance(each, Failure):
            raise each
    return [each for each in outcomes if isinstance(each, Outcome)]


def positions_of(outcomes: Sequence[Outcome | Failure]) -> list[int]:
    """The log positions of the writes that were made."""
    return [outcome.position for outcome in outcomes if isinstance(outcome, Outcome)]
