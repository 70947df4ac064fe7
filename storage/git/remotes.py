"""The table `git_remotes`: what each collection follows, and how that is going."""

from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from storage.db.engine import Reader, Transaction


class Remote(NamedTuple):
    """What a collection follows. It holds no credential, so it may be stored and shown."""

    url: str
    ref: str = ""
    """A branch or a tag. If empty, the remote's default branch."""
    subfolder: str = ""
    push_branch: str = ""
    """The branch to push to. If empty, the one that is followed."""

    @property
    def prefix(self) -> str:
        """What turns a key into a path in the repository."""
        return self.subfolder and f"{self.subfolder}/"

    def __str__(self) -> str:
        fragment = self.ref + (self.subfolder and f":{self.subfolder}")
        return self.url + (fragment and f"#{fragment}")


@dataclass(frozen=True, slots=True)
class Credential:
    """The user name and password from a remote's URL. They are only ever held in memory."""

    username: str = field(repr=False)
    password: str = field(repr=False)


class RemoteStatus(NamedTuple):
    """The outcome of the leader's last sync, which every replica reports."""

    commit: str | None = None
    """The commit that the collection was last synced with. None before the first sync."""
    is_tag: bool = False
    fetch_error: str | None = None
    push_error: str | None = None
    conflict_count: int = 0
    conflicts: tuple[str, ...] = ()
    """The keys of the first few conflict copies."""


class StoredRemote(NamedTuple):
    collection: str
    remote: Remote
    lang: str
    is_lang_given: bool
    status: RemoteStatus = RemoteStatus()
    sync_requests: int = 0
    """A counter that any replica increments to wake the leader."""


async def load(database: Reader) -> list[StoredRemote]:
    rows = await database.fetch(
        """SELECT collection, lang, is_lang_given, status, sync_requests,
        url, ref, subfolder, push_branch FROM git_remotes"""
    )
    return [
        StoredRemote(name, Remote(*remote), lang, bool(is_given), _parse_status(status), requests)
        for name, lang, is_given, status, requests, *remote in rows
    ]


async def save(transaction: Transaction, stored: StoredRemote) -> None:
    collection, remote, lang, is_lang_given, status, requests = stored
    await transaction.execute("DELETE FROM git_remotes WHERE collection = ?", (collection,))
    await transaction.execute(
        "INSERT INTO git_remotes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (collection, *remote, lang, int(is_lang_given), _serialize_status(status), requests),
    )


async def save_status(transaction: Transaction, collection: str, status: RemoteStatus) -> None:
    await transaction.execute(
        "UPDATE git_remotes SET status = ? WHERE collection = ?",
        (_serialize_status(status), collection),
    )


async def request_sync(transaction: Transaction, collection: str) -> None:
    await transaction.execute(
        "UPDATE git_remotes SET sync_requests = sync_requests + 1 WHERE collection = ?",
        (collection,),
    )


def _serialize_status(status: RemoteStatus) -> str:
    return orjson.dumps(status._asdict()).decode()


def _parse_status(text: str) -> RemoteStatus:
    status = RemoteStatus(**orjson.loads(text))
    return status._replace(conflicts=tuple(status.conflicts))
