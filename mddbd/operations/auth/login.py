"""Authentication: login, credential checks, password changes and the initial admin."""

from contextlib import suppress

from pydantic import Field

from mddbd.operations.base import Access, EmptyRequest, OperationContext, Request, Result, operation
from storage.auth import api_keys, permissions, users
from storage.auth.accounts import Credential, VerifiedCredential
from storage.auth.passwords import MAX_PASSWORD_LENGTH
from storage.auth.permissions import EVERY_COLLECTION, MAX_NAME_LENGTH, Grant
from storage.db.engine import Reader, Transaction
from storage.errors import Conflict, Forbidden, Invalid, Unauthorized


class Login(Request):
    username: str = Field(max_length=MAX_NAME_LENGTH, description="The user's name.")
    password: str = Field(
        max_length=MAX_PASSWORD_LENGTH, repr=False, description="The user's password."
    )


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


class Admit(Request):
    credentials: list[Credential]


class AwaitAccessChange(Request):
    version: str = ""


class EnsureAdmin(Request):
    username: str
    password: str | None = Field(repr=False)


class SignedIn(Result):
    username: str
    stamp: str
    admin: bool


class Me(Result):
    username: str
    admin: bool
    created_at: int | None
    """When the user was created. None for a key that has no user."""
    may_read: list[str]
    may_write: list[str]


class Done(Result):
    """The status of a change that returns no data."""

    status: str = "ok"


class Admissions(Result):
    admissions: list[VerifiedCredential | None]


class AccessVersion(Result):
    version: str


class Admins(Result):
    count: int


@operation(Access.ANYONE)
async def login(request: Login, context: OperationContext) -> SignedIn:
    """Exchange a username and password for a token."""
    user = await _check_password(request.username, request.password, context)
    rights = await permissions.rights_of_user(context.store.reader, user.name)
    return SignedIn(username=user.name, stamp=user.stamp, admin=rights.is_admin)


@operation(Access.SIGNED_IN)
async def get_me(request: EmptyRequest, context: OperationContext) -> Me:
    """Get your identity, and the collections that you may read and write."""
    principal, rights = context.caller.principal, context.caller.rights
    is_user = principal is not None and principal.is_user
    return Me(
        username=context.caller.author.name,
        admin=rights.is_admin,
        created_at=(await get_caller_user(context)).created_at if is_user else None,
        may_read=sorted(rights.reads),
        may_write=sorted(rights.writes),
    )


@operation(Access.SIGNED_IN, writes=True, repeatable=False)
async def change_password(request: ChangePassword, context: OperationContext) -> Done:
    """Set a password. This revokes the user's tokens, but not their API keys."""
    caller_name = (await get_caller_user(context)).name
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
        await get_caller_user(context, transaction)
        if name != caller_name:
            await refuse_expiring_key(context, transaction, "set another user's password")
        await users.set_password(transaction, name, hashed)

    await context.store.accounts.change(change)
    return Done()


@operation(Access.SIGNED_IN, uses_store=False)
async def require_sign_in(request: EmptyRequest, context: OperationContext) -> Result:
    """Check that the caller is authenticated, for a route that its own process answers."""
    return Result()


@operation(Access.ADMIN, writes=False, uses_store=False)
async def inspect_server(request: EmptyRequest, context: OperationContext) -> Result:
    """Check that the caller is an admin, for a route that its own process answers."""
    return Result()


@operation(Access.ADMIN, writes=False)
async def admit(request: Admit, context: OperationContext) -> Admissions:
    """Verify credentials, and return the principal of each valid one."""
    return Admissions(
        admissions=[
            await context.store.accounts.admit(credential) for credential in request.credentials
        ]
    )


@operation(Access.ADMIN, writes=False)
async def await_access_change(
    request: AwaitAccessChange, context: OperationContext
) -> AccessVersion:
    """Wait until the version of the accounts differs from the given one, and return it."""
    await context.store.accounts.wait_past(request.version)
    return AccessVersion(version=context.store.accounts.version)


@operation(Access.ADMIN, repeatable=False)
async def ensure_admin(request: EnsureAdmin, context: OperationContext) -> Admins:
    """Create an admin if a password is given and no user has that name. Count the admins."""
    store, name = context.store, request.username
    if request.password is not None and not await users.find(store.reader, name):
        hashed = await store.accounts.passwords.hash(request.password)

        async def create(transaction: Transaction, now: int) -> None:
            await users.create_user(transaction, name, hashed, now)
            admin_grant = Grant(EVERY_COLLECTION, read=True, write=True, admin=True)
            await permissions.give(transaction, permissions.Holder("user", name), admin_grant)

        with suppress(Conflict):  # Another daemon created the user first.
            await store.accounts.change(create)
    return Admins(count=len(await permissions.admins(store.reader)))


async def get_caller_user(
    context: OperationContext, transaction: Transaction | None = None
) -> users.User:
    """Return the caller's user account. Raises if there is none, or it changed since login."""
    principal = context.caller.principal
    if principal is None or not principal.is_user:
        raise Forbidden("forbidden: this operation needs a user, and this key has none")
    user = await users.find(transaction or context.store.reader, principal.name)
    if user is None or user.stamp != principal.account:
        raise Unauthorized("invalid token: the account has changed, so log in again")
    return user


async def get_caller_api_key(context: OperationContext, database: Reader) -> api_keys.Key | None:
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
    user = await users.find(context.store.reader, name)
    hashed = user.password_hash if user else None
    matches = await context.store.accounts.passwords.matches(
        password, hashed, name, context.caller.address
    )
    if user is None or not matches:
        raise Unauthorized("invalid credentials")
    return user
