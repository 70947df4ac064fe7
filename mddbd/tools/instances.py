"""Telling apart unauthenticated HTTP clients of one name, so that each has its own proposal."""

import hashlib
from itertools import count
from typing import NamedTuple

from config.values import is_loopback
from mcp_endpoint import SessionInfo


class _Slot(NamedTuple):
    client_name: str
    host: str
    number: int


class HttpInstances:
    """Gives each client its `Caller.instance`, from its network address and its session.

    A session takes the lowest number that no live session of its name and host has. So a client
    that reconnects, or opens a session for each call, resumes its proposal. A replica does not know
    the others' live sessions, so a shared session is told apart by its id instead.
    """

    def __init__(self, *, has_shared_sessions: bool) -> None:
        self._has_shared_sessions = has_shared_sessions
        self._sessions: dict[str, tuple[SessionInfo, _Slot]] = {}

    def instance_of(self, client_name: str, address: str, session: SessionInfo | None) -> int:
        host = "" if is_loopback(address) else address  # `localhost` has two addresses.
        if session is None or session.id is None:
            return _digest(host)
        if self._has_shared_sessions:
            return _digest(session.id)
        if session.id not in self._sessions:
            self._sessions = {
                key: entry for key, entry in self._sessions.items() if not entry[0].has_ended
            }
            taken = {slot for _, slot in self._sessions.values()}
            slots = (_Slot(client_name, host, number) for number in count())
            self._sessions[session.id] = session, next(slot for slot in slots if slot not in taken)
        return _digest(self._sessions[session.id][1])


def _digest(identity: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(identity).encode()).digest()[:6])
