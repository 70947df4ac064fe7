"""Turning a credential into a principal, and the one way to change who may do what."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from storage.auth import api_keys, permissions, users
from storage.auth.passwords import Passwords
from storage.auth.permissions import Principal, Rights
from storage.db.engine import Reader, Transaction
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

_Result = TypeVar("_Result")

_CACHED_GRANTS = 50_000


class Credential(NamedTuple):
    """A key's hash, or else the user and the stamp that a token names. It holds no secret."""

    key_hash: str = ""
    user_name: str = ""
    stamp: str = ""


class VerifiedCredential(NamedTuple):
    principal: Principal
    expires_at: int
    """0 for never."""


class Accounts:
    def __init__(self, database: Reader, writer: Writer, options: StoreOptions) -> None:
        self.passwords = Passwords(options.clock)
        self.version = secrets.token_hex(8)
        """Replaced by every change, and by every opening of the store."""
        self._database = database
        self._writer = writer
        self._clock = options.clock
        self._admissions: dict[Credential, VerifiedCredential] = {}
        self._cached_grants = 0
        self._has_changed = asyncio.Event()
        writer.caches.follow(CacheName.ACCOUNTS, self._forget)

    async def change(self, procedure: Callable[[Transaction, int], Awaitable[_Result]]) -> _Result:
        """Run a procedure, which is given the time. What it does holds once this returns."""

        async def change(transaction: Transaction) -> _Result:
            await self._writer.caches.announce(transaction, CacheName.ACCOUNTS)
            return await procedure(transaction, int(self._clock()))

        return await self._writer.run(change)

    async def wait_past(self, version: str) -> None:
        if version == self.version:
            await self._has_changed.wait()

    async def admit(self, credential: Credential) -> VerifiedCredential | None:
        """None unless the credential is good at this moment."""
        while not (admission := self._admissions.get(credential)):
            version = self.version
            if not (admission := await self._look_up(credential)):
                return None
            if version == self.version:
                self._remember(credential, admission)
        return None if 0 < admission.expires_at <= self._clock() else admission

    async def _forget(self, database: Reader) -> None:
        self.version = secrets.token_hex(8)
        self._admissions, self._cached_grants = {}, 0
        self._has_changed.set()
        self._has_changed.clear()

    def _remember(self, credential: Credential, admission: VerifiedCredential) -> None:
        if self._cached_grants > _CACHED_GRANTS:
            self._admissions, self._cached_grants = {}, 0
        rights = admission.principal.rights
        self._admissions[credential] = admission
        self._cached_grants += 5 + len(rights.reads) + len(rights.writes)

    async def _look_up(self, credential: Credential) -> VerifiedCredential | None:
        if not credential.key_hash:
            user = await users.find(self._database, credential.user_name)
            if user is None or user.stamp != credential.stamp:
                return None
            return VerifiedCredential(await self._principal_of(user), 0)
        key = await api_keys.find(self._database, credential.key_hash)
        if key is None or key.disabled:
            return None
        if key.user_name is not None:
            user = await users.find(self._database, key.user_name)
            return user and VerifiedCredential(
                await self._principal_of(user, key.hash), key.expires_at
            )
        rights = Rights.of(
            await permissions.held_by(self._database, permissions.Holder("key", key.hash))
        )
        return VerifiedCredential(
            Principal(users.KEY_PREFIX + key.label, key.hash, rights), key.expires_at
        )

    async def _principal_of(self, user: users.User, api_key_hash: str = "") -> Principal:
        rights = await permissions.rights_of_user(self._database, user.name)
        return Principal(user.name, user.stamp, rights, is_user=True, api_key_hash=api_key_hash)
