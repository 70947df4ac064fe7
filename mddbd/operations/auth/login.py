"""Authentication: login, logout, credential checks, password changes and the initial admin."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from storage.auth import api_keys, permissions, revoked_tokens, users
from storage.auth.accounts import Credential, VerifiedCredential
from storage.auth.passwords import MAX_PASSWORD_LENGTH
from storage.auth.permissions import ALL_COLLECTIONS, MAX_NAME_LENGTH, Grant
from storage.db.engine import Reader, Transaction
from storage.errors import Conflict, Forbidden, Invalid, Unauthorized


class Login(Request):
    username: str = Field(max_length=MAX_NAME_LENGTH, description="The user's name.")
    password: str = Field(
        max_length=MAX_PASSWORD_LENGTH, repr=False, description="The user's password."
    )


class Logout(Request):
    token_id: Annotated[str, FieldMark.INTERNAL] = ""
    token_expires_at: Annotated[int, FieldMark.INTERNAL] = 0


class ChangePassword(Request):
    password: str = Field(repr=False, description="The new password.")
    current_password: str | None = Field(
        None,
        max_length=MAX_PASSWORD_LENGTH,
        repr=False,
        description="Required to change your own password.",
    )
    username: str | None = Field(
        None, description="The user whose password an admin sets. Default: yourself."
    )


class VerifyCredentials(Request):
    credentials: list[Credential]


class AwaitAccessChange(Request):
    version: str = ""


class EnsureAdmin(Request):
    username: str
    password: str | None = Field(repr=False)


class AuthenticatedUser(Result):
    username: str
    token_subject: str
    admin: bool


class CurrentUser(Result):
    username: str
    admin: bool
    created_at: int | None
    """When the user was created. None for a key that has no user."""
    may_read: list[str]
    may_write: list[str]
    may_propose: list[str] | None
    """The collections of its grants to propose, if it has any."""


class StatusResult(Result):
    """The status of a change that returns no data."""

    status: str = "ok"


class VerifiedCredentials(Result):
    admissions: list[VerifiedCredential | None]


class AccessVersion(Result):
    version: str


class AdminCount(Result):
    count: int


@operation(Access.ANYONE)
async def login(request: Login, context: OperationContext) -> AuthenticatedUser:
    """Exchange a username and password for a token."""
    user = await _check_password(request.username, request.password, context)
    return await describe_user(user, context)


@operation(Access.SIGNED_IN)  # Like a login, it is allowed in read mode.
async def logout(request: Logout, context: OperationContext) -> StatusResult:
    """Revoke the login token that this request carries, and no other."""
    if not request.token_id:
        raise Invalid("only a login token can be signed out: to revoke a key, delete it")
    await context.store.accounts.change(
        lambda transaction, now: revoked_tokens.revoke(
            transaction, context.caller.name, request.token_id, request.token_expires_at, now
        )
    )
    return StatusResult()


@operation(Access.SIGNED_IN)
async def get_me(request: EmptyRequest, context: OperationContext) -> CurrentUser:
    """Get your identity, and the collections that you may read and write."""
    principal, rights = context.caller.principal, context.caller.rights
    is_user = principal is not None and principal.is_user
    return CurrentUser(
        username=context.caller.name,
        admin=rights.is_admin,
        created_at=(await get_caller_user(context)).created_at if is_user else None,
        may_read=sorted(rights.reads),
        may_write=sorted(rights.writes),
        may_propose=sorted(rights.proposes) or None,
    )


@operation(Access.SIGNED_IN, writes=True, repeatable=False)
async def change_password(request: ChangePassword, context: OperationContext) -> StatusResult:
    """Set a password. This revokes the user's tokens, but not their API keys."""
    # A command has no principal, and may set any password.
    caller_name = (await get_caller_user(context)).name if context.caller.principal else ""
    name = request.username or caller_name
    if name != caller_name:
        if not context.caller.rights.is_admin:
            raise Forbidden("admin access required to set another user's password")
    elif request.current_password is None:
        raise Invalid("missing field currentPassword")
    else:
        await _check_password(name, request.current_password, context)
    hashed = await context.store.accounts.passwords.hash(request.password)

    async def change(transaction: Transaction, now: int) -> None:
        # Hashing takes a while, and the caller's password may have been reset meanwhile.
        if caller_name:
            await get_caller_user(context, transaction)
        if name != caller_name:
            await refuse_expiring_key(context, transaction, "set another user's password")
        await users.set_password(transaction, name, hashed)

    await context.store.accounts.change(change)
    return StatusResult()


@operation(Access.SIGNED_IN, uses_store=False)
async def require_sign_in(request: EmptyRequest, context: OperationContext) -> Result:
    """Check that the caller is authenticated, for a route that its own process answers."""
    return Result()


@operation(Access.ADMIN, writes=False, uses_store=False)
async def inspect_server(request: EmptyRequest, context: OperationContext) -> Result:
    """Check that the caller is an admin, for a route that its own process answers."""
    return Result()


@operation(Access.ADMIN, writes=False)
async def verify_credentials(
    request: VerifyCredentials, context: OperationContext
) -> VerifiedCredentials:
    """Verify credentials, and return the principal of each valid one."""
    return VerifiedCredentials(
        admissions=[
            await context.store.accounts.verify(credential) for credential in request.credentials
        ]
    )


@operation(Access.ADMIN, writes=False)
async def await_access_change(
    request: AwaitAccessChange, context: OperationContext
) -> AccessVersion:
    """Wait until the version of the accounts differs from the given one, and return it."""
    await context.store.accounts.wait_for_change(request.version)
    return AccessVersion(version=context.store.accounts.version)


@operation(Access.ADMIN, repeatable=False)
async def ensure_admin(request: EnsureAdmin, context: OperationContext) -> AdminCount:
    """Create an admin if a password is given and no user has that name. Count the admins."""
    store, name = context.store, request.username
    if request.password is not None and not await users.find_user(store.reader, name):
        hashed = await store.accounts.passwords.hash(request.password)

        async def create(transaction: Transaction, now: int) -> None:
            await users.create_user(transaction, name, hashed, now)
            admin_grant = Grant(ALL_COLLECTIONS, read=True, write=True, admin=True)
            await permissions.set_grant(transaction, permissions.Grantee("user", name), admin_grant)

        with suppress(Conflict):  # Another daemon created the user first.
            await store.accounts.change(create)
    return AdminCount(count=len(await permissions.list_admins(store.reader)))


async def describe_user(user: users.User, context: OperationContext) -> AuthenticatedUser:
    """Return what a token says of a user who has just signed in."""
    rights = await permissions.load_user_rights(context.store.reader, user.name)
    return AuthenticatedUser(
        username=user.name, token_subject=user.token_subject, admin=rights.is_admin
    )


async def get_caller_user(
    context: OperationContext, transaction: Transaction | None = None
) -> users.User:
    """Return the caller's user account. Raises if there is none, or it changed since login."""
    principal = context.caller.principal
    if principal is None or not principal.is_user:
        raise Forbidden("forbidden: this operation needs a user, and this key has none")
    user = await users.find_user(transaction or context.store.reader, principal.name)
    if user is None or user.token_subject != principal.account:
        raise Unauthorized("invalid token: the account has changed, so log in again")
    return user


async def get_caller_api_key(context: OperationContext, database: Reader) -> api_keys.ApiKey | None:
    """Return the API key that the caller authenticated with, or None for any other credential."""
    principal = context.caller.principal
    if principal is None or not principal.api_key_hash:
        return None
    if key := await api_keys.find(database, principal.api_key_hash):
        return key
    raise Unauthorized("invalid api key: it is unknown, revoked or expired")


async def refuse_expiring_key(context: OperationContext, database: Reader, action: str) -> None:
    """Raise `Forbidden` if the caller's key expires. Call it before granting lasting access."""
    if (key := await get_caller_api_key(context, database)) and key.expires_at:
        raise Forbidden(
            f"forbidden: an API key that expires cannot {action}, since that access would outlast "
            "the key: use a token from POST /v1/auth/login, or an API key that does not expire"
        )


async def _check_password(name: str, password: str, context: OperationContext) -> users.User:
    user = await users.find_user(context.store.reader, name)
    hashed = user.password_hash if user else None
    matches = await context.store.accounts.passwords.verify(
        password, hashed, name, context.caller.address
    )
    if user is None or not matches:
        raise Unauthorized("invalid credentials")
    return user
