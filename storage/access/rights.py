"""What a caller may do, as plain values."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

EVERY_COLLECTION = "*"


class Grant(NamedTuple):
    """Writing does not imply reading. `admin` implies both, and on `*` it makes an admin."""

    collection: str
    read: bool = False
    write: bool = False
    admin: bool = False


@dataclass(frozen=True)
class Rights:
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    is_admin: bool = False

    @classmethod
    def of(cls, grants: Iterable[Grant]) -> Self:
        """Grants add up."""
        grants = list(grants)
        return cls(
            frozenset(each.collection for each in grants if each.read or each.admin),
            frozenset(each.collection for each in grants if each.write or each.admin),
            any(each.admin and each.collection == EVERY_COLLECTION for each in grants),
        )

    def may_read(self, collection: str = EVERY_COLLECTION) -> bool:
        return EVERY_COLLECTION in self.reads or collection in self.reads

    def may_write(self, collection: str = EVERY_COLLECTION) -> bool:
        return EVERY_COLLECTION in self.writes or collection in self.writes

    @cached_property
    def readable(self) -> list[str] | None:
        """None stands for every collection."""
        return None if self.may_read() else sorted(self.reads)

    @cached_property
    def digest(self) -> str:
        """Equal rights have the same one, in every process."""
        spelt = ascii((sorted(self.reads), sorted(self.writes), self.is_admin))
        return hashlib.sha256(spelt.encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Principal:
    """Someone who has shown a credential, with the rights that they had at that moment."""

    name: str
    """As the change log records it."""
    account: str
    """Unlike a name, it is never given to anyone else."""
    rights: Rights
    is_user: bool = False
    api_key_hash: str = field(default="", compare=False)
    """The hash of the API key that a user authenticated with, or empty for a login's token."""


ALL_RIGHTS = Rights.of([Grant(EVERY_COLLECTION, admin=True)])
UNSCOPED = Grant(EVERY_COLLECTION, read=True, write=True)
"""Of a key that names no collection."""
NOBODY = Principal("anonymous", "", Rights())
