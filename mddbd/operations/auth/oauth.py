"""OAuth: consent, the exchange of codes and refresh tokens, revocation, and connected clients.

The token operations are open to anyone, since the code or token in a request is its credential.
Like a login they work in read mode. They raise `Unauthorized` for OAuth's `invalid_grant`.
"""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import Field

from config.settings import Settings
from mddbd.operations.audit import is_audited
from mddbd.operations.auth.login import StatusResult, get_caller_user
from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import MAX_INTEGER
from storage.audit import AuditEvent
from storage.auth import oauth, users
from storage.auth.api_keys import hash_secret
from storage.auth.oauth import SCOPES, Authorization, Scope
from storage.auth.permissions import ALL_COLLECTIONS, MAX_NAME_LENGTH
from storage.db.engine import Reader, Transaction
from storage.documents import check_name
from storage.errors import Conflict, Forbidden, Invalid, NotFound, Unauthorized

MAX_COLLECTIONS = 1000

_CODE_SECONDS = 300
_REFRESH_HOLD_SECONDS = 0.25
_MAX_ROTATION_SECONDS = 5
"""How long a refresh can be repeated if it is never answered, as after a crash."""


class AuthorizeClient(Request):
    id: str
    """The ID of the consent form, which becomes that of the authorization."""
    client_id: str
    client_name: str
    redirect_uri: str
    code_challenge: str
    audience: str
    scope: Scope
    collections: list[str]


class _TokenRequest(Request):
    client_id: str
    audience: str


class RedeemCode(_TokenRequest):
    code: str = Field(repr=False)
    code_verifier: str = Field(repr=False)
    redirect_uri: str | None = None


class RefreshTokens(_TokenRequest):
    refresh_token: str = Field(repr=False)
    scope: Scope | None = None


class RevokeToken(Request):
    token: str = Field(repr=False)
    client_id: str | None = None


class ListConnectedClients(Request):
    username: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        max_length=MAX_NAME_LENGTH,
        description="Only this user's clients. Default: your own, or everyone's for an admin.",
    )
    limit: Annotated[int, FieldMark.BLANK_IS_ABSENT, FieldMark.PAGE_SIZE] = Field(
        oauth.MAX_AUTHORIZATIONS_PER_USER, ge=1, description="The most clients to return."
    )
    offset: int = Field(0, ge=0, le=MAX_INTEGER, description="How many clients to skip.")


class RevokeConnectedClient(Request):
    id: str = Field(pattern=r"^[\w-]{1,64}$", description="The `id` from the list of clients.")


class ConsentOptions(Result):
    scopes: list[Scope]
    """The scopes that the user's grants make use of."""
    collections: dict[str, Scope]
    """The widest scope that the user has in each collection."""


class AuthorizationCode(Result):
    code: str = Field(repr=False)


class Tokens(Result):
    access_token: str = Field(repr=False)
    refresh_token: str = Field(repr=False)
    expires_in: int
    scope: Scope
    username: str
    client_name: str


class ConnectedClient(Result):
    id: str
    username: str
    client_id: str
    client_name: str
    redirect_host: str
    scope: Scope
    collections: list[str]
    created_at: int
    refreshed_at: int
    expires_at: int
    """When the client is disconnected, unless it refreshes its token before."""


class ConnectedClientList(Result):
    clients: list[ConnectedClient]
    has_more: bool


@operation(Access.SIGNED_IN)
async def get_consent_options(request: EmptyRequest, context: OperationContext) -> ConsentOptions:
    """Get the scopes and collections that you can give to a client."""
    rights = context.caller.rights

    def widest_scope(name: str) -> Scope:
        if rights.may_write(name):
            return "write"
        return "propose" if rights.may_propose(name) else "read"

    granted = {*rights.reads, *rights.writes, *rights.proposes}
    names = granted.union(await context.collection_names()) - {ALL_COLLECTIONS}
    widest = max(map(widest_scope, granted), key=SCOPES.index, default=None)
    return ConsentOptions(
        scopes=list(oauth.included_scopes(widest)) if widest else [],
        collections={name: widest_scope(name) for name in sorted(names)[:MAX_COLLECTIONS]},
    )


@operation(Access.SIGNED_IN, writes=True, repeatable=False)
async def authorize_client(
    request: AuthorizeClient, context: OperationContext
) -> AuthorizationCode:
    """Record your consent to a client, and return its authorization code."""
    if not 0 < len(request.collections) <= MAX_COLLECTIONS:
        raise Invalid(f"choose all collections, or from 1 to {MAX_COLLECTIONS:,} of them")
    for name in request.collections:
        check_name("collection", name)
        rights = oauth.narrow_rights(context.caller.rights, request.scope, [name])
        if not (rights.reads or rights.writes or rights.proposes):
            raise Forbidden(f"you have no grant on the collection {name[:200]!r}")
    code = oauth.new_secret()

    async def create(transaction: Transaction, now: int) -> None:
        user = await get_caller_user(context, transaction)
        # A second click replaces the first one's code, but never a connected client.
        earlier = await oauth.find(transaction, "id", request.id, now)
        if earlier and earlier.generation:
            raise Conflict("this form has been used already, and the client is connected")
        authorization = Authorization(
            **dict(request),
            user_name=user.name,
            token_subject=user.token_subject,
            created_at=now,
            expires_at=now + _CODE_SECONDS,
            code_hash=hash_secret(code),
        )
        await oauth.create(transaction, authorization)

    await context.store.accounts.change(create)
    return AuthorizationCode(code=code)


@operation(Access.ANYONE, writes=True, repeatable=False)
async def redeem_code(request: RedeemCode, context: OperationContext) -> Tokens:
    """Exchange an authorization code for tokens. A second use revokes those of the first."""

    async def find(database: Reader, now: int) -> Authorization:
        found = await oauth.find(database, "code_hash", hash_secret(request.code), now)
        authorization = _check_binding(found, request, "authorization code")
        if request.redirect_uri not in (None, authorization.redirect_uri):
            raise Unauthorized("redirect_uri is not that of the authorization request")
        challenge = oauth.code_challenge(request.code_verifier)
        if not hmac.compare_digest(challenge, authorization.code_challenge):
            raise Unauthorized("code_verifier does not match the code_challenge")
        return authorization

    async def issue(transaction: Transaction, found: Authorization, now: int) -> Tokens | None:
        if found.generation:
            return None
        tokens = oauth.new_tokens()
        return await _issue(transaction, found, tokens, found.scope, now, context.settings)

    return await _exchange(context, find, issue)


@operation(Access.ANYONE, writes=True, repeatable=False)
async def refresh_tokens(request: RefreshTokens, context: OperationContext) -> Tokens:
    """Exchange a refresh token for new tokens. A use after the answer revokes the authorization.

    When a token expires, the official TypeScript client refreshes it once for each of its parallel
    calls. The answer is therefore held for a moment, and those that overlap get the same tokens.
    """
    presented = request.refresh_token

    async def find(database: Reader, now: int) -> Authorization:
        family_hash = hash_secret(oauth.token_family(presented))
        found = await oauth.find(database, "family_hash", family_hash, now)
        return _check_binding(found, request, "refresh token")

    async def issue(transaction: Transaction, found: Authorization, now: int) -> Tokens | None:
        if found.refresh_hash != hash_secret(presented):
            return await _find_unanswered(transaction, found, presented, now)
        # Some clients repeat the scope that they first asked for, which the user may have narrowed.
        scope = min(request.scope or found.scope, found.scope, key=SCOPES.index)
        salt = oauth.new_secret()
        rotating, tokens = found._replace(rotation_salt=salt), oauth.rotate_tokens(presented, salt)
        return await _issue(transaction, rotating, tokens, scope, now, context.settings)

    result = await _exchange(context, find, issue)
    await asyncio.sleep(_REFRESH_HOLD_SECONDS)
    await context.store.writer.run(
        lambda transaction: oauth.end_rotation(transaction, result.refresh_token)
    )
    return result


@operation(Access.ANYONE, writes=True, repeatable=False)
async def revoke_token(request: RevokeToken, context: OperationContext) -> StatusResult:
    """Revoke an access token, or a refresh token with its whole authorization."""
    database, accounts = context.store.reader, context.store.accounts
    if token := await oauth.find_access_token(database, hash_secret(request.token)):
        authorization = await oauth.find(database, "id", token.authorization_id, accounts.now())
    else:
        family_hash = hash_secret(oauth.token_family(request.token))
        authorization = await oauth.find(database, "family_hash", family_hash, accounts.now())
    if authorization is None:
        return StatusResult(status="unknown")
    if request.client_id not in (None, authorization.client_id):
        raise Unauthorized("the token was issued to another client")
    await accounts.change(
        lambda transaction, _: (
            oauth.delete_access_token(transaction, token.hash)
            if token
            else oauth.delete(transaction, authorization.id)
        )
    )
    return StatusResult(status="revoked")


@operation(Access.SIGNED_IN)
async def list_connected_clients(
    request: ListConnectedClients, context: OperationContext
) -> ConnectedClientList:
    """List the OAuth clients that you have connected, newest first. An admin sees everyone's."""
    name = request.username
    if not context.caller.rights.is_admin:
        name = (await get_caller_user(context)).name
        if request.username not in (None, name):
            raise Forbidden("admin access required to list another user's clients")
    elif name and not name.isprintable():
        raise Invalid("username must have only printable characters")
    store = context.store
    found = await oauth.list_connected(
        store.reader, name, store.accounts.now(), request.limit + 1, request.offset
    )
    return ConnectedClientList(
        clients=list(map(_to_connected_client, found[: request.limit])),
        has_more=len(found) > request.limit,
    )


@operation(Access.SIGNED_IN, writes=True, repeatable=False)
async def revoke_connected_client(
    request: RevokeConnectedClient, context: OperationContext
) -> StatusResult:
    """Disconnect one of your OAuth clients, by revoking its tokens. An admin may do anyone's."""
    name = (await get_caller_user(context)).name

    async def revoke(transaction: Transaction, now: int) -> None:
        found = await oauth.find(transaction, "id", request.id, now)
        if found is None or not (found.user_name == name or context.caller.rights.is_admin):
            raise NotFound("you have no connected client with that id: list your clients")
        await oauth.delete(transaction, found.id)

    await context.store.accounts.change(revoke)
    return StatusResult(status="revoked")


async def _exchange(
    context: OperationContext,
    find: Callable[[Reader, int], Awaitable[Authorization]],
    issue: Callable[[Transaction, Authorization, int], Awaitable[Tokens | None]],
) -> Tokens:
    """Issue tokens for a code or a refresh token. If `issue` gives none, revoke it as replayed."""
    accounts = context.store.accounts
    await find(context.store.reader, accounts.now())  # So that a guess starts no transaction.

    async def exchange(transaction: Transaction, now: int) -> Tokens | Authorization:
        authorization = await find(transaction, now)
        if tokens := await issue(transaction, authorization, now):
            return tokens
        await oauth.delete(transaction, authorization.id)
        return authorization

    if isinstance(outcome := await accounts.change(exchange), Tokens):
        return outcome
    if is_audited(context):
        replay = AuditEvent("auth.replay", outcome.user_name, outcome.client_name)
        context.store.audit.record(
            replay._replace(
                address=context.caller.address,
                transport=context.caller.transport,
                error=Unauthorized.code,
            )
        )
    raise Unauthorized("the grant has been used before, so its tokens are revoked: authorize again")


def _check_binding(found: Authorization | None, request: _TokenRequest, what: str) -> Authorization:
    if found is None:
        raise Unauthorized(f"the {what} is unknown, expired or revoked: authorize again")
    if (found.client_id, found.audience) != (request.client_id, request.audience):
        raise Unauthorized(f"the {what} was issued to another client, or for another server")
    return found


async def _issue(
    transaction: Transaction,
    authorization: Authorization,
    tokens: oauth.IssuedTokens,
    scope: Scope,
    now: int,
    settings: Settings,
) -> Tokens:
    access = max(int(settings.oauth_access_token_expiry), 1)
    refresh = max(int(settings.oauth_refresh_token_expiry), access)
    if (await users.get_user(transaction, authorization.user_name)).is_federated:
        # Only a new sign-in shows that the identity provider still knows the user.
        remaining = authorization.created_at + int(settings.oidc_session_expiry) - now
        if remaining <= 0:
            raise Unauthorized("the sign-in at the identity provider is too old: authorize again")
        access, refresh = min(access, remaining), min(refresh, remaining)
    lifetimes = oauth.Lifetimes(access, refresh)
    await oauth.save_tokens(transaction, authorization, tokens, scope, now, lifetimes)
    return _to_tokens(authorization, tokens, scope, access)


async def _find_unanswered(
    database: Reader, authorization: Authorization, refresh_token: str, now: int
) -> Tokens | None:
    """Return the tokens that a refresh token was exchanged for, if no client has them yet."""
    if not authorization.rotation_salt or now > authorization.refreshed_at + _MAX_ROTATION_SECONDS:
        return None
    tokens = oauth.rotate_tokens(refresh_token, authorization.rotation_salt)
    stored = await oauth.find_access_token(database, hash_secret(tokens.access_token))
    if stored is None:
        return None
    return _to_tokens(authorization, tokens, stored.scope, max(stored.expires_at - now, 0))


def _to_tokens(
    authorization: Authorization, tokens: oauth.IssuedTokens, scope: Scope, expires_in: int
) -> Tokens:
    return Tokens(
        **tokens._asdict(),
        expires_in=expires_in,
        scope=scope,
        username=authorization.user_name,
        client_name=authorization.client_name,
    )


def _to_connected_client(authorization: Authorization) -> ConnectedClient:
    return ConnectedClient(
        id=authorization.id,
        username=authorization.user_name,
        client_id=authorization.client_id,
        client_name=authorization.client_name,
        redirect_host=oauth.redirect_host(authorization.redirect_uri),
        scope=authorization.scope,
        collections=authorization.collections,
        created_at=authorization.created_at,
        refreshed_at=authorization.refreshed_at,
        expires_at=authorization.expires_at,
    )
