"""Where handshake sessions are kept when several replicas serve them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

Amendment = Literal["log level", "subscribe", "unsubscribe", "message"]


class SessionStamp(NamedTuple):
    """What every request asks of its session."""

    owner: str
    version: int
    """Begins at 1, and rises with each amendment."""
    expires_at: float


class SessionRecord(NamedTuple):
    version: int
    terms: str
    """JSON that only the endpoint reads."""
    log_level: str | None
    position: int
    """The store's, when the session was opened."""
    subscriptions: Mapping[str, int]
    """Each URI, with the store's position when it was subscribed to."""
    messages: Sequence[str]
    """Oldest first. The store need keep one only until every replica has had time to look."""


class SessionStore(Protocol):
    """Whatever a method has done on one replica when it returns, the next call on any finds.

    A session that has expired is as one that has ended. A store that is full, or that cannot
    answer, raises `Overloaded`: it never says that a session is gone unless it is.
    """

    async def open(self, session_id: str, owner: str, terms: str, expires_at: float) -> None: ...

    async def stamps(self, ids: Sequence[str]) -> Mapping[str, SessionStamp]:
        """Of those that have not ended."""

    async def load(self, session_id: str, after: int) -> SessionRecord | None:
        """With only the messages that came after that version."""

    async def amend(self, session_id: str, kind: Amendment, value: str) -> None:
        """Does nothing to a session that has ended."""

    async def renew(self, ids: Sequence[str], expires_at: float) -> None: ...

    async def end(self, session_id: str) -> None: ...

    async def position(self) -> int:
        """A number that rises with every change that a subscriber might be told of."""

    async def until_changed(self, mark: int | None) -> int:
        """Waits until a session has been amended or ended since it gave that mark."""
