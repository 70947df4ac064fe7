"""Key management: API keys, which act for a user, and MCP keys, which have their own grants."""

from typing import Annotated

from pydantic import Field

from mddbd.operations.auth.login import StatusResult, get_caller_api_key, get_caller_user
from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import MAX_INTEGER, StringAsList, StringList
from storage.auth import api_keys, permissions
from storage.auth.key_prefixes import STANDALONE_PREFIX
from storage.auth.permissions import ALL_COLLECTIONS, Grant, Rights
from storage.db.engine import Transaction
from storage.errors import Forbidden, Invalid, NotFound

_MAX_COLLECTIONS = 1000

_ExpiresAt = Annotated[int, Field(ge=0, le=MAX_INTEGER, description="A Unix time. 0: never.")]


class CreateApiKey(Request):
    description: str = Field("", description="What the key is for.")
    expires_at: _ExpiresAt = 0


class ListApiKeys(Request):
    all: bool = Field(False, description="List every user's keys. Only an admin may.")


class DeleteApiKey(Request):
    key_hash: str = Field(description="The key's hash, from the list of API keys.")
    successor: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        description="The hash of another of your API keys, which takes over the keys that this "
        "one created. Without it, they are revoked too.",
    )


class CreateMcpKey(Request):
    name: str = Field(description="The key's name. Its writes are recorded as key:NAME.")
    expires_at: _ExpiresAt = 0
    collections: Annotated[StringList | None, StringAsList] = Field(
        None, max_length=_MAX_COLLECTIONS, description="Restrict the key to these collections."
    )
    read_only: bool = Field(False, description="Do not allow writes.")
    propose: bool = Field(False, description="Store its writes as proposals, for review.")


class McpKeyRequest(Request):
    key: str = Field(repr=False, description="The key, or its fingerprint.")


class ApiKeyView(Result):
    key: str | None = Field(None, repr=False)
    """The secret, which is returned only when the key is created."""
    key_hash: str
    username: str | None
    description: str
    created_at: int
    expires_at: int


class ApiKeyList(Result):
    keys: list[ApiKeyView]


class McpKeyView(Result):
    key: str | None = Field(None, repr=False)
    """The secret, which is returned only when the key is created."""
    key_prefix: str = STANDALONE_PREFIX
    fingerprint: str
    name: str
    created_at: int
    expires_at: int
    disabled: bool
    collections: list[str] | None
    read_only: bool
    propose: bool | None
    """True if its writes are stored as proposals."""
    warnings: list[str] | None = None


class McpKeyList(Result):
    keys: list[McpKeyView]
    total: int


@operation(Access.SIGNED_IN, writes=True, repeatable=False)
async def create_api_key(request: CreateApiKey, context: OperationContext) -> ApiKeyView:
    """Create an API key with your permissions. It is shown only once. Requires a login token."""
    # Otherwise a key could outlast its own expiry or revocation by creating another.
    principal = context.caller.principal
    if principal is None or not principal.is_user or principal.api_key_hash:
        raise Forbidden("forbidden: a key cannot make keys: use a token from POST /v1/auth/login")

    async def create(transaction: Transaction, now: int) -> api_keys.NewApiKey:
        # Checked inside the transaction, or a key could outlive a user who is being deleted.
        user, expires_at = await get_caller_user(context, transaction), request.expires_at
        if user.is_federated:  # Only a new sign-in shows that the provider still knows the user.
            latest = now + max(int(context.settings.oidc_session_expiry), 1)
            expires_at = min(expires_at or latest, latest)
        return await api_keys.create_for_user(
            transaction, user.name, request.description, now, expires_at
        )

    secret, key = await context.store.accounts.change(create)
    return _to_api_key_view(key, secret)


@operation(Access.SIGNED_IN)
async def list_api_keys(request: ListApiKeys, context: OperationContext) -> ApiKeyList:
    """List your own API keys, or as an admin those of every user."""
    database, name = context.store.reader, (await get_caller_user(context)).name
    if request.all and not context.caller.rights.is_admin:
        raise Forbidden("admin access required to list other users' keys")
    keys = await (
        api_keys.list_for_all_users(database)
        if request.all
        else api_keys.list_for_user(database, name)
    )
    return ApiKeyList(keys=list(map(_to_api_key_view, keys)))


@operation(Access.SIGNED_IN, writes=True, repeatable=False)
async def delete_api_key(request: DeleteApiKey, context: OperationContext) -> StatusResult:
    """Revoke one of your API keys, or as an admin anyone's, and the keys that it created."""
    name = (await get_caller_user(context)).name
    may_revoke_any = context.caller.rights.is_admin and request.successor is None

    async def find(transaction: Transaction, key_hash: str) -> api_keys.ApiKey:
        key = await api_keys.find(transaction, key_hash)
        if key is None or not key.user_name or not (key.user_name == name or may_revoke_any):
            raise NotFound("you have no API key with that hash: list your keys")
        return key

    async def delete(transaction: Transaction, now: int) -> None:
        key = await find(transaction, request.key_hash)
        if request.successor is not None:
            successor = await find(transaction, request.successor)
            if successor == key or 0 < successor.expires_at <= now:
                raise Invalid("the successor must be another API key, which has not expired")
            # Otherwise a leaked key could move the keys that it created out of revocation's reach.
            if await get_caller_api_key(context, transaction) not in (None, successor):
                raise Forbidden("forbidden: to name a successor, use that key or a login's token")
            await api_keys.transfer_children(transaction, key, successor)
        await api_keys.delete(transaction, key)

    await context.store.accounts.change(delete)
    return StatusResult(status="deleted")


@operation(Access.ADMIN, repeatable=False)
async def create_key(request: CreateMcpKey, context: OperationContext) -> McpKeyView:
    """Create an MCP key, which has no user and is never an admin. It is shown only once."""
    if request.collections == []:
        raise Invalid("collections is empty: name some, or leave it out for every collection")
    if request.read_only and request.propose:
        raise Invalid("a key is either read-only or may propose, not both")
    writes = not (request.read_only or request.propose)
    names = dict.fromkeys(request.collections or [ALL_COLLECTIONS])
    grants = [Grant(name, read=True, write=writes, propose=request.propose) for name in names]
    has_namesake = await api_keys.is_name_in_use(context.store.reader, request.name)

    async def create(transaction: Transaction, now: int) -> api_keys.NewApiKey:
        parent = await get_caller_api_key(context, transaction)
        return await api_keys.create_standalone(
            transaction, request.name, grants, now, request.expires_at, parent
        )

    secret, key = await context.store.accounts.change(create)
    view = _to_mcp_key_view(key, Rights.from_grants(grants), secret)
    if has_namesake:
        view.warnings = [
            f"another key is named {key.label!r}: history and undo treat them as one author"
        ]
    return view


@operation(Access.ADMIN, writes=False)
async def list_mcp_keys(request: EmptyRequest, context: OperationContext) -> McpKeyList:
    """List the MCP keys, which have no user."""
    keys = await api_keys.list_standalone(context.store.reader)
    grants_by_key = await permissions.list_grants_by_key(context.store.reader)
    views = [
        _to_mcp_key_view(key, Rights.from_grants(grants_by_key.get(key.hash, ()))) for key in keys
    ]
    return McpKeyList(keys=views, total=len(views))


@operation(Access.ADMIN, repeatable=False)
async def disable_key(request: McpKeyRequest, context: OperationContext) -> StatusResult:
    """Disable an MCP key, and keep it in the list."""
    key = await api_keys.get_standalone(context.store.reader, request.key)
    await context.store.accounts.change(lambda transaction, _: api_keys.disable(transaction, key))
    return StatusResult(status="disabled")


@operation(Access.ADMIN, repeatable=False)
async def delete_key(request: McpKeyRequest, context: OperationContext) -> StatusResult:
    """Revoke an MCP key, or any user's API key if the whole key is given."""
    database = context.store.reader
    key = await api_keys.find(database, api_keys.hash_secret(request.key))
    key = key or await api_keys.get_standalone(database, request.key)
    await context.store.accounts.change(lambda transaction, _: api_keys.delete(transaction, key))
    return StatusResult(status="deleted")


def _to_api_key_view(key: api_keys.ApiKey, secret: str | None = None) -> ApiKeyView:
    return ApiKeyView(
        key=secret,
        key_hash=key.hash,
        username=key.user_name,
        description=key.label,
        created_at=key.created_at,
        expires_at=key.expires_at,
    )


def _to_mcp_key_view(key: api_keys.ApiKey, rights: Rights, secret: str | None = None) -> McpKeyView:
    return McpKeyView(
        key=secret,
        fingerprint=key.fingerprint,
        name=key.label,
        created_at=key.created_at,
        expires_at=key.expires_at,
        disabled=key.disabled,
        collections=rights.readable,
        read_only=not (rights.writes or rights.proposes),
        propose=bool(rights.proposes) or None,
    )
