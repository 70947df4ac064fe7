"""Password hashing and verification with Argon2, and rate limiting of failed logins.

Hashing is slow by design, so it runs on one thread of its own, behind a bounded queue.
"""

import asyncio
import math
import secrets
import unicodedata
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from storage.auth.rate_limit import FixedWindowCounter, client_network
from storage.concurrency import QueueLimit
from storage.errors import Invalid, RateLimited

MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 1024
WINDOW_SECONDS = 300
MAX_FAILURES_PER_USER_AND_ADDRESS = 5
MAX_FAILURES_PER_ADDRESS = 25
MAX_FAILURES_PER_USER = 100
"""The limit for guesses from many addresses. It is high, since anyone can use it up."""

_MAX_WAITING = 32
_MAX_TRACKED_KEYS = 30_000
_HASHER = PasswordHasher()

_Result = TypeVar("_Result")


class Passwords:
    """Hashes and verifies passwords. Raises `Overloaded` when too many are queued."""

    def __init__(self, clock: Callable[[], float]) -> None:
        # Each hash takes 64 MiB, and runs to its end even if its caller is cancelled.
        self._thread = ThreadPoolExecutor(1, "passwords")
        self._lock = asyncio.Lock()
        self._queue = QueueLimit(
            _MAX_WAITING, "too many passwords are waiting to be checked: try again shortly"
        )
        self._failures = FixedWindowCounter(WINDOW_SECONDS, _MAX_TRACKED_KEYS, clock)
        self._dummy_hash: str | None = None

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def hash(self, password: str) -> str:
        if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
            raise Invalid(
                f"a password must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH:,} characters"
            )
        async with self._acquire_thread():
            return await self._run(lambda: _HASHER.hash(_normalize(password)))

    async def verify(self, password: str, hashed: str | None, user: str, address: str) -> bool:
        """Verify a password, or raise `RateLimited` after too many failures.

        Without a hash it takes just as long, so that timing does not reveal which users exist.
        """
        network = client_network(address)
        limits = {
            ("both", user, network): MAX_FAILURES_PER_USER_AND_ADDRESS,
            ("address", network): MAX_FAILURES_PER_ADDRESS,
            ("user", user): MAX_FAILURES_PER_USER,
        }
        self._check_limits(limits)
        async with self._acquire_thread():
            self._check_limits(limits)
            # The attempt counts as a failure until it succeeds, so disconnecting evades nothing.
            for key in limits:
                self._failures.increment(key)
            is_correct = await self._run(lambda: self._verify(password, hashed))
            if is_correct:
                for key in limits:
                    self._failures.decrement(key)
            return is_correct

    def _verify(self, password: str, hashed: str | None) -> bool:
        self._dummy_hash = self._dummy_hash or _HASHER.hash(secrets.token_bytes(16))
        try:
            return _HASHER.verify(hashed or self._dummy_hash, _normalize(password))
        except VerifyMismatchError:
            return False

    def _check_limits(self, limits: dict[tuple[str, ...], int]) -> None:
        for key, limit in limits.items():
            failures, seconds_left = self._failures.get(key)
            if failures >= limit:
                seconds = math.ceil(seconds_left)
                raise RateLimited(f"too many failed logins: try again in {seconds} s", seconds)

    @asynccontextmanager
    async def _acquire_thread(self) -> AsyncIterator[None]:
        with self._queue.admit():
            async with self._lock:
                yield

    async def _run(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _normalize(password: str) -> str:
    """Normalize to NFC, since keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFC", password)
