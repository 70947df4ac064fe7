"""Hashing and checking passwords: slow by design, so off the event loop and rationed.

Which addresses count as one client.
"""

import asyncio
import ipaddress
import math
import secrets
import unicodedata
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from storage.errors import Invalid, Overloaded, RateLimited


def network_of(address: str | None) -> str:
    """One machine may use any address of its IPv6 network."""
    if address and ":" in address:
        return ipaddress.IPv6Address(address).packed[:8].hex()
    return address or ""


MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 1024
WINDOW_SECONDS = 300
FAILURES_OF_USER_AT_ADDRESS = 5
FAILURES_OF_ADDRESS = 25
FAILURES_OF_USER = 100
"""High, since anyone can use it up. It is there for guesses that come from many addresses."""

_MAX_WAITING = 32
_MAX_TALLIES = 30_000
_HASHER = PasswordHasher()

_Result = TypeVar("_Result")


class _Tally(NamedTuple):
    ends_at: float
    failures: int


class Passwords:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # Each hash takes 64 MiB, and goes on though its caller has left.
        self._thread = ThreadPoolExecutor(1, "passwords")
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._tallies: dict[Hashable, _Tally] = {}
        self._decoy: str | None = None

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def hash(self, password: str) -> str:
        if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
            raise Invalid(
                f"a password must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH:,} characters"
            )
        async with self._in_turn():
            return await self._run(lambda: _HASHER.hash(_normal(password)))

    async def matches(self, password: str, hashed: str | None, user: str, address: str) -> bool:
        """Without a hash it takes just as long, so that the time gives no user's name away."""
        network = network_of(address)
        allowances = {
            ("both", user, network): FAILURES_OF_USER_AT_ADDRESS,
            ("address", network): FAILURES_OF_ADDRESS,
            ("user", user): FAILURES_OF_USER,
        }
        self._check_allowances(allowances)
        async with self._in_turn():
            self._check_allowances(allowances)
            # Counted first, so that hanging up is no way round it.
            self._count(allowances, +1)
            is_right = await self._run(lambda: self._verify(password, hashed))
            if is_right:
                self._count(allowances, -1)
            return is_right

    def _verify(self, password: str, hashed: str | None) -> bool:
        self._decoy = self._decoy or _HASHER.hash(secrets.token_bytes(16))
        try:
            return _HASHER.verify(hashed or self._decoy, _normal(password))
        except VerifyMismatchError:
            return False

    def _check_allowances(self, allowances: dict[tuple[str, ...], int]) -> None:
        now = self._clock()
        while self._tallies and (
            self._tallies[oldest := next(iter(self._tallies))].ends_at <= now
            or len(self._tallies) > _MAX_TALLIES
        ):
            del self._tallies[oldest]
        for subject, most in allowances.items():
            if (tally := self._tallies.get(subject)) and tally.failures >= most:
                seconds = math.ceil(tally.ends_at - now)
                raise RateLimited(f"too many failed logins: try again in {seconds} s", seconds)

    def _count(self, subjects: dict[tuple[str, ...], int], step: int) -> None:
        for subject in subjects:
            ends_at, failures = self._tallies.get(subject) or (self._clock() + WINDOW_SECONDS, 0)
            self._tallies[subject] = _Tally(ends_at, failures + step)
            if failures + step <= 0:
                del self._tallies[subject]

    @asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        if self._waiting >= _MAX_WAITING:
            raise Overloaded("too many passwords are waiting to be checked: try again shortly")
        self._waiting += 1
        try:
            async with self._turn:
                yield
        finally:
            self._waiting -= 1

    async def _run(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _normal(password: str) -> str:
    """Keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFC", password)
