"""Verifying credentials, through a cache that every change to accounts invalidates."""

import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from storage.auth import api_keys, oauth, permissions, revoked_tokens, users
from storage.auth.passwords import Passwords
from storage.auth.permissions import Principal, Rights
from storage.concurrency import Signal
from storage.db.engine import Reader, Transaction
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

_Result = TypeVar("_Result")

_MAX_CACHED_GRANTS = 50_000


class Credential(NamedTuple):
    """A credential without its secret: an API key's hash, or the user and subject of a token."""

    key_hash: str = ""
    """For a principal that is not a user, its `account`. Jobs and webhooks keep that."""
    user_name: str = ""
    token_subject: str = ""
    token_id: str = ""
    """What identifies one login token among its user's, so that it can be revoked alone."""
    token_expires_at: int = 0
    access_token_hash: str = ""
    """The hash of an OAuth access token."""
    audience: str = ""
    """The audience that the access token must have."""


class VerifiedCredential(NamedTuple):
    """The principal that a valid credential stands for."""

    principal: Principal
    expires_at: int
    """The Unix time at which the credential expires, or 0 for never."""


class Accounts:
    """Verifies credentials, and is the only way to change users, groups, keys and grants."""

    def __init__(self, database: Reader, writer: Writer, options: StoreOptions) -> None:
        self.passwords = Passwords(options.clock)
        self.version = secrets.token_hex(8)
        """A random value that is replaced on every change, and each time the store is opened."""
        self._database = database
        self._writer = writer
        self._clock = options.clock
        self._cache: dict[Credential, VerifiedCredential] = {}
        self._cached_grants = 0
        self._changed = Signal()
        writer.caches.register(CacheName.ACCOUNTS, self._invalidate)

    def now(self) -> int:
        return int(self._clock())

    async def change(self, procedure: Callable[[Transaction, int], Awaitable[_Result]]) -> _Result:
        """Run a procedure in a transaction, passing it the time. Its changes apply on return."""

        async def change(transaction: Transaction) -> _Result:
            await self._writer.caches.invalidate(transaction, CacheName.ACCOUNTS)
            return await procedure(transaction, self.now())

        return await self._writer.run(change)

    async def wait_for_change(self, version: str) -> None:
        """Wait until the accounts have changed since `version`."""
        if version == self.version:
            await self._changed.wait()

    async def verify(self, credential: Credential) -> VerifiedCredential | None:
        """Verify a credential. Return None if it is unknown, revoked, disabled or expired."""
        while not (verified := self._cache.get(credential)):
            version = self.version
            if not (verified := await self._look_up(credential)):
                return None
            if version == self.version:  # Otherwise the result may be stale: look it up again.
                self._add_to_cache(credential, verified)
        return None if 0 < verified.expires_at <= self._clock() else verified

    async def _invalidate(self, database: Reader) -> None:
        self.version = secrets.token_hex(8)
        self._cache, self._cached_grants = {}, 0
        self._changed.notify_all()

    def _add_to_cache(self, credential: Credential, verified: VerifiedCredential) -> None:
        if self._cached_grants > _MAX_CACHED_GRANTS:
            self._cache, self._cached_grants = {}, 0
        rights = verified.principal.rights
        self._cache[credential] = verified
        self._cached_grants += 5 + len(rights.reads) + len(rights.writes)

    async def _look_up(self, credential: Credential) -> VerifiedCredential | None:
        if credential.access_token_hash or credential.key_hash.startswith(oauth.ACCOUNT_PREFIX):
            return await self._look_up_oauth_client(credential)
        if not credential.key_hash:
            user = await users.find_user(self._database, credential.user_name)
            if user is None or user.token_subject != credential.token_subject:
                return None
            if credential.token_id and await revoked_tokens.is_revoked(
                self._database, user.name, credential.token_id, credential.token_expires_at
            ):
                return None
            return VerifiedCredential(await self._load_principal(user), 0)
        key = await api_keys.find(self._database, credential.key_hash)
        if key is None or key.disabled:
            return None
        if key.user_name is not None:
            user = await users.find_user(self._database, key.user_name)
            return user and VerifiedCredential(
                await self._load_principal(user, key.hash), key.expires_at
            )
        rights = Rights.from_grants(
            await permissions.list_grants(self._database, permissions.Grantee("key", key.hash))
        )
        return VerifiedCredential(
            Principal(users.KEY_PREFIX + key.label, key.hash, rights), key.expires_at
        )

    async def _look_up_oauth_client(self, credential: Credential) -> VerifiedCredential | None:
        authorization_id, token = credential.key_hash.removeprefix(oauth.ACCOUNT_PREFIX), None
        if credential.access_token_hash:
            token = await oauth.find_access_token(self._database, credential.access_token_hash)
            if token is None:
                return None
            authorization_id = token.authorization_id
        authorization = await oauth.find(self._database, "id", authorization_id, self.now())
        if authorization is None or (token and authorization.audience != credential.audience):
            return None
        rights = await permissions.load_user_rights(self._database, authorization.user_name)
        limits = token or authorization
        return VerifiedCredential(authorization.principal(rights, limits.scope), limits.expires_at)

    async def _load_principal(self, user: users.User, api_key_hash: str = "") -> Principal:
        rights = await permissions.load_user_rights(self._database, user.name)
        return Principal(
            user.name, user.token_subject, rights, is_user=True, api_key_hash=api_key_hash
        )
