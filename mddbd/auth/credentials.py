"""From a request's headers to its principal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from aiohttp import hdrs, web

from config.settings import Settings
from mddbd.operations.access.signing_in import Admit, admit
from mddbd.operations.operation import Database
from mddbd.operations.server.protocol_state import ENDPOINT
from storage.access import keys, users
from storage.access.accounts import Credential
from storage.access.rights import UNSCOPED, Principal, Rights
from storage.errors import Unauthorized

KEY_HEADER = "X-API-Key"


class Pass(NamedTuple):
    principal: Principal
    credential: Credential | None
    """None for a key from the settings, which nothing can revoke."""
    expires_at: int
    """0 for never."""


@dataclass(frozen=True, slots=True)
class Checker:
    """The credentials that one port takes."""

    _database: Database
    _settings: Settings
    _takes_keys_in_urls: bool
    _configured: Mapping[str, Principal]

    @classmethod
    def for_rest(cls, database: Database, settings: Settings) -> Self:
        return cls(database, settings, False, {})

    @classmethod
    def for_mcp(cls, database: Database, settings: Settings) -> Self:
        configured = {}
        for secret, name in settings.mcp_api_keys:
            account = keys.hash_of(secret.get_secret_value())
            configured[account] = Principal(users.KEY_PREFIX + name, account, Rights.of([UNSCOPED]))
        return cls(database, settings, settings.mcp_api_key_enabled, configured)

    def secret_in(self, request: web.Request) -> str:
        scheme, _, bearer = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        return (
            request.headers.get(KEY_HEADER)
            or (bearer.strip() if scheme.lower() == "bearer" else "")
            or (request.query.get("api_key", "") if self._takes_keys_in_urls else "")
        )

    async def check(self, secret: str) -> Pass:
        """Raises `Unauthorized`."""
        key_hash = keys.hash_of(secret)
        if principal := self._configured.get(key_hash):
            return Pass(principal, None, 0)
        has_users = self._settings.auth_enabled
        if has_users and secret.isascii() and secret.count(".") == 2:
            # Imported late: PyJWT may load `cryptography`, and most servers have no users.
            from mddbd.auth import tokens

            credential, expires_at = tokens.read(secret, self._settings)
            refusal = "invalid token: the account has changed, so log in again"
        else:
            credential, expires_at = Credential(key_hash), 0
            refusal = "invalid api key: it is unknown, revoked or expired"
        found = await self._database.call(admit, Admit(credentials=[credential]), ENDPOINT)
        [admission] = found.admissions
        if admission is None or (admission.principal.is_user and not has_users):
            raise Unauthorized(refusal)
        return Pass(admission.principal, credential, expires_at or admission.expires_at)
