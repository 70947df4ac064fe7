"""OAuth authorizations, with their codes and tokens, of which only hashes are stored.

An authorization is one user's consent to one client. It starts with an authorization code, and
lasts while the client keeps rotating its refresh token. All its refresh tokens share a secret
prefix, the token family, so that the replay of any old one is detected without a row for each.
"""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import orjson

from storage.auth.api_keys import hash_secret
from storage.auth.permissions import ALL_COLLECTIONS, Grant, Principal, Rights
from storage.db.engine import Parameters, Reader, Row, Transaction, placeholders

Scope = Literal["read", "propose", "write"]
SCOPES: tuple[Scope, ...] = ("read", "propose", "write")
"""The scopes in ascending order. Each includes those before it."""

ACCOUNT_PREFIX = "oauth:"
"""Precedes an authorization's ID in the account of its principal."""
ACCESS_TOKEN_PREFIX = "mddb_at_"
REFRESH_TOKEN_PREFIX = "mddb_rt_"
MAX_AUTHORIZATIONS_PER_USER = 100
MAX_ACCESS_TOKENS = 10
"""How many of an authorization's latest access tokens are valid, until they expire."""

_SECRET_BYTES = 24


class Authorization(NamedTuple):
    id: str
    user_name: str
    token_subject: str
    """The user's `token_subject` at the time of consent. A new password ends the authorization."""
    client_id: str
    client_name: str
    redirect_uri: str
    audience: str
    """The public URL that the tokens are for, or empty if the server had none."""
    scope: Scope
    collections: list[str]
    """The collections that the user chose, or `*`."""
    created_at: int
    expires_at: int
    """When the code expires or, once that is redeemed, the refresh token."""
    code_hash: str
    code_challenge: str
    generation: int = 0
    """How many times tokens have been issued. It is 0 until the code is redeemed."""
    refreshed_at: int = 0
    family_hash: str | None = None
    refresh_hash: str | None = None
    rotation_salt: str | None = None
    """What the latest tokens were derived with, until the refresh that issued them is answered."""

    def principal(self, user_rights: Rights, scope: Scope) -> Principal:
        """Return the client's principal, with what the user both consented to and may do now."""
        return Principal(
            f"{self.user_name} via {self.client_name}",
            ACCOUNT_PREFIX + self.id,
            narrow_rights(user_rights, scope, self.collections),
            user_name=self.user_name,
            client_name=self.client_name,
            scope=scope,
        )


class AccessToken(NamedTuple):
    hash: str
    authorization_id: str
    scope: Scope
    expires_at: int


class Lifetimes(NamedTuple):
    """How many seconds new tokens are valid."""

    access: int
    refresh: int


class IssuedTokens(NamedTuple):
    access_token: str
    refresh_token: str


_COLUMNS = ", ".join(Authorization._fields)
_USER_IS_UNCHANGED = "EXISTS (SELECT 1 FROM users WHERE name = user_name AND stamp = token_subject)"


def included_scopes(scope: Scope) -> tuple[Scope, ...]:
    return SCOPES[: SCOPES.index(scope) + 1]


def narrow_rights(rights: Rights, scope: Scope, collections: Sequence[str]) -> Rights:
    """Return the part of some rights that is within a scope and some collections. Never admin."""
    if ALL_COLLECTIONS in collections:
        collections = [*rights.reads, *rights.writes, *rights.proposes]
    return Rights.from_grants(
        Grant(
            collection,
            read=rights.may_read(collection),
            propose=scope != "read" and rights.may_propose(collection),
            write=scope == "write" and rights.may_write(collection),
        )
        for collection in collections
    )


def redirect_host(redirect_uri: str) -> str:
    """Return what receives a client's access: a host, with its scheme if that is an app's own."""
    parts = urlsplit(redirect_uri)
    is_web = parts.scheme in ("http", "https")
    return (parts.hostname or "") if is_web else f"{parts.scheme}://{parts.hostname}"


def code_challenge(code_verifier: str) -> str:
    """Return the PKCE challenge of a verifier, by the method S256."""
    digest = hashlib.sha256(code_verifier.encode()).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def new_secret() -> str:
    return secrets.token_hex(_SECRET_BYTES)


def token_family(refresh_token: str) -> str:
    return refresh_token[: len(REFRESH_TOKEN_PREFIX) + 2 * _SECRET_BYTES]


def new_tokens() -> IssuedTokens:
    """Return the first tokens of a new family."""
    family = REFRESH_TOKEN_PREFIX + new_secret()
    return IssuedTokens(ACCESS_TOKEN_PREFIX + new_secret(), family + new_secret())


def rotate_tokens(refresh_token: str, salt: str) -> IssuedTokens:
    """Derive the tokens that follow a refresh token. Neither argument alone reveals them."""
    digest = hmac.digest(salt.encode(), refresh_token.encode(), "sha512")
    access, refresh = digest[:_SECRET_BYTES].hex(), digest[-_SECRET_BYTES:].hex()
    return IssuedTokens(ACCESS_TOKEN_PREFIX + access, token_family(refresh_token) + refresh)


async def create(transaction: Transaction, authorization: Authorization) -> None:
    """Store an authorization, and delete those that have ended.

    At the user's limit, the one that would expire first is deleted too.
    """
    await _delete(
        transaction,
        f"id = ? OR expires_at <= ? OR NOT {_USER_IS_UNCHANGED}",
        (authorization.id, authorization.created_at),
    )
    others = await transaction.fetch(
        "SELECT id FROM oauth_authorizations WHERE user_name = ? ORDER BY expires_at DESC, id",
        (authorization.user_name,),
    )
    for (surplus,) in others[MAX_AUTHORIZATIONS_PER_USER - 1 :]:
        await delete(transaction, surplus)
    row = [
        orjson.dumps(value).decode() if isinstance(value, list) else value
        for value in authorization
    ]
    await transaction.execute(
        f"INSERT INTO oauth_authorizations ({_COLUMNS}) VALUES ({placeholders(row)})", row
    )


async def save_tokens(
    transaction: Transaction,
    authorization: Authorization,
    tokens: IssuedTokens,
    scope: Scope,
    now: int,
    lifetimes: Lifetimes,
) -> None:
    """Store an access token, and a refresh token that replaces the current one."""
    generation = authorization.generation + 1
    await transaction.execute(
        """UPDATE oauth_authorizations SET generation = ?, refreshed_at = ?, expires_at = ?,
        family_hash = ?, refresh_hash = ?, rotation_salt = ? WHERE id = ?""",
        (
            generation,
            now,
            now + lifetimes.refresh,
            hash_secret(token_family(tokens.refresh_token)),
            hash_secret(tokens.refresh_token),
            authorization.rotation_salt,
            authorization.id,
        ),
    )
    await transaction.execute(
        """DELETE FROM oauth_access_tokens
        WHERE authorization_id = ? AND (expires_at <= ? OR generation <= ?)""",
        (authorization.id, now, generation - MAX_ACCESS_TOKENS),
    )
    token_hash, expires_at = hash_secret(tokens.access_token), now + lifetimes.access
    await transaction.execute(
        "INSERT INTO oauth_access_tokens VALUES (?, ?, ?, ?, ?)",
        (token_hash, authorization.id, scope, expires_at, generation),
    )


async def end_rotation(transaction: Transaction, refresh_token: str) -> None:
    """Delete the salt that a refresh token was derived with, so that it is never derived again."""
    await transaction.execute(
        """UPDATE oauth_authorizations SET rotation_salt = NULL
        WHERE family_hash = ? AND refresh_hash = ?""",
        (hash_secret(token_family(refresh_token)), hash_secret(refresh_token)),
    )


async def delete(transaction: Transaction, authorization_id: str) -> None:
    await _delete(transaction, "id = ?", (authorization_id,))


async def delete_all(transaction: Transaction) -> None:
    await _delete(transaction, "TRUE", ())


async def delete_access_token(transaction: Transaction, token_hash: str) -> None:
    await transaction.execute("DELETE FROM oauth_access_tokens WHERE hash = ?", (token_hash,))


async def find(
    database: Reader, column: Literal["id", "code_hash", "family_hash"], value: str, now: int
) -> Authorization | None:
    """Find an authorization that has not ended."""
    return next(iter(await _select(database, f"{column} = ?", (value,), now)), None)


async def find_access_token(database: Reader, token_hash: str) -> AccessToken | None:
    sql = f"SELECT {', '.join(AccessToken._fields)} FROM oauth_access_tokens WHERE hash = ?"
    rows = await database.fetch(sql, (token_hash,))
    return AccessToken(*rows[0]) if rows else None


async def list_connected(
    database: Reader, user_name: str | None, now: int, limit: int, offset: int
) -> list[Authorization]:
    """List the authorizations whose code was redeemed, newest first, of one user or of all."""
    condition, names = ("TRUE", ()) if user_name is None else ("user_name = ?", (user_name,))
    page = f"ORDER BY created_at DESC, id LIMIT {limit:d} OFFSET {offset:d}"
    return await _select(database, f"generation > 0 AND {condition} {page}", names, now)


async def _select(
    database: Reader, clauses: str, parameters: Parameters, now: int
) -> list[Authorization]:
    rows = await database.fetch(
        f"""SELECT {_COLUMNS} FROM oauth_authorizations
        WHERE expires_at > ? AND {_USER_IS_UNCHANGED} AND {clauses}""",
        (now, *parameters),
    )
    return list(map(_authorization_from_row, rows))


async def _delete(transaction: Transaction, condition: str, parameters: Parameters) -> None:
    rows = f"oauth_authorizations WHERE {condition}"
    await transaction.execute(
        f"DELETE FROM oauth_access_tokens WHERE authorization_id IN (SELECT id FROM {rows})",
        parameters,
    )
    await transaction.execute(f"DELETE FROM {rows}", parameters)


def _authorization_from_row(row: Row) -> Authorization:
    collections = row[Authorization._fields.index("collections")]
    return Authorization(*row)._replace(collections=orjson.loads(collections))
