"""Webhooks: registering, listing and deleting them, and checking their owners' access.

A webhook's owner is the account whose read permission is checked before each delivery.
"""

import secrets
from typing import TYPE_CHECKING, Annotated, Literal, Self, get_args

from pydantic import Field

from config.settings import Settings
from mddbd.operations.auth.login import get_caller_user
from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.changes import DocumentEventName
from mddbd.operations.fields import AnyCollection, FailFast, Offset, StringAsList
from mddbd.outbound import check_delivery_url, decode_signing_secret, redact_url
from storage.auth import api_keys, users
from storage.auth.accounts import Credential
from storage.auth.permissions import ALL_COLLECTIONS, Principal
from storage.documents import check_name
from storage.errors import Forbidden
from storage.webhooks import Webhook, WebhookOwner, WebhookState

if TYPE_CHECKING:
    from storage.store import Store

IncidentEventName = Literal[
    "security.auth_failure_burst",
    "security.rate_limit_exceeded",
    "ops.replication_lag_high",
    "ops.panic_recovered",
    "ops.disk_usage_high",
]
"""MDDB's incident events, which are accepted but never sent."""


class RegisterWebhook(Request):
    url: str = Field(repr=False, description="The URL to which each event is posted.")
    events: Annotated[
        list[Literal[DocumentEventName, IncidentEventName]], FailFast, StringAsList
    ] = Field(min_length=1, description="The events to send. The ops.* events never occur.")
    collection: AnyCollection = None
    secret: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, repr=False, description="Signs each event: whsec_ and 24 to 64 bytes in base64."
    )


class ListWebhooks(Request):
    offset: Offset = 0


class DeleteWebhook(Request):
    id: str = Field(max_length=64, description="The webhook's id.")


class WebhookView(Result):
    id: str
    url: str
    events: list[str]
    collection: str | None
    created_at: int
    created_by: str
    signed: bool
    state: WebhookState
    position: int
    failures: int
    last_error: str | None
    last_error_at: int | None
    last_delivered_at: int | None
    warnings: list[str] | None

    @classmethod
    def from_webhook(cls, webhook: Webhook, context: OperationContext) -> Self:
        warnings = [
            f"{name} is never sent: alert on /metrics instead"
            for name in webhook.events
            if name in get_args(IncidentEventName)
        ]
        if not context.settings.webhook_delivery:
            warnings.append("nothing is sent while MDDB_WEBHOOK_DELIVERY is off")
        return cls(
            id=webhook.id,
            url=redact_url(webhook.url),
            events=list(webhook.events),
            collection=webhook.collection,
            created_at=webhook.created_at,
            created_by=webhook.owner.name,
            signed=webhook.secret is not None,
            warnings=warnings or None,
            **webhook.progress._asdict(),
        )


class WebhookList(Result):
    webhooks: list[WebhookView]


class WebhookDeleted(Result):
    status: str = "deleted"
    id: str
    warnings: list[str] | None


@operation(Access.WRITE, repeatable=False)
async def register_webhook(request: RegisterWebhook, context: OperationContext) -> WebhookView:
    """Register a URL to which each later change is posted, in order and at least once."""
    if request.collection is not None:
        check_name("collection", request.collection)
    elif not context.caller.rights.may_read():
        raise Forbidden("forbidden: without a grant to read every collection, name one")
    check_delivery_url(request.url, context.settings)
    if request.secret is not None:
        decode_signing_secret(request.secret)
    webhook = Webhook(
        id=secrets.token_hex(8),
        url=request.url,
        events=tuple(dict.fromkeys(request.events)),
        collection=request.collection,
        secret=request.secret,
        created_at=int(context.store.options.clock()),
        owner=await _get_owner(context),
    )
    added = await context.store.webhooks.add(webhook, context.settings.max_webhooks)
    return WebhookView.from_webhook(added, context)


@operation(Access.SIGNED_IN)
async def list_webhooks(request: ListWebhooks, context: OperationContext) -> WebhookList:
    """List your webhooks, each with its state and last error. An admin sees everyone's."""
    webhooks = (await _list_visible(context))[request.offset :]
    return WebhookList(
        webhooks=[WebhookView.from_webhook(webhook, context) for webhook in webhooks]
    )


@operation(Access.SIGNED_IN, writes=True, repeatable=False)
async def delete_webhook(request: DeleteWebhook, context: OperationContext) -> WebhookDeleted:
    """Delete one of your webhooks, and drop its undelivered events."""
    if request.id not in {webhook.id for webhook in await _list_visible(context)}:
        return WebhookDeleted(id=request.id, warnings=["you have no such webhook: list them"])
    await context.store.webhooks.delete(request.id)
    return WebhookDeleted(id=request.id, warnings=None)


async def check_owner_access(webhook: Webhook, store: "Store", settings: Settings) -> str | None:
    """Return why delivery is suspended, or None if the webhook's owner may read its events."""
    kind, name, account = webhook.owner
    credential, is_federated = None, False
    match kind:
        case "local" | "anyone":
            return None
        case "lapsed":
            return "it was registered before MDDB_AUTH_ENABLED was on: register it again"
        case "key":
            if any(
                api_keys.hash_secret(key.get_secret_value()) == account
                for key, _ in settings.mcp_api_keys
            ):
                return None
            credential = Credential(account)
        case "user":
            user = await users.find_user(store.reader, name)
            if user and str(user.created_at) == account:
                credential = Credential("", name, user.token_subject)
                is_federated = user.is_federated
    verified = await store.accounts.verify(credential) if credential else None
    if verified is None:
        return f"its owner {name!r} can no longer sign in: register it again"
    # The provider may have dropped the user since. An admin's webhook belongs to the service.
    is_old = store.options.clock() >= webhook.created_at + settings.oidc_session_expiry
    if is_federated and is_old and not verified.principal.rights.is_admin:
        return (
            f"its owner {name!r} uses single sign-on, and it is older than "
            "MDDB_OIDC_SESSION_EXPIRY: register it again"
        )
    if not verified.principal.rights.may_read(webhook.collection or ALL_COLLECTIONS):
        return f"its owner {name!r} no longer has read access: delivery resumes if that is granted"
    is_reviewer = verified.principal.rights.may_write(webhook.collection or ALL_COLLECTIONS)
    if "proposal.created" in webhook.events and not is_reviewer:
        return (
            f"its owner {name!r} may no longer review proposals: delivery resumes with that grant"
        )
    return None


async def _get_owner(context: OperationContext) -> WebhookOwner:
    """Return the owner to record for a webhook that the caller registers."""
    principal, name = context.caller.principal, context.caller.name
    if principal is None:
        return WebhookOwner("local" if context.settings.auth_enabled else "anyone", name, "")
    if principal.api_key_hash:  # The webhook is suspended when that key expires or is deleted.
        return WebhookOwner("key", name, principal.api_key_hash)
    return await _get_account_owner(principal, context)


async def _list_caller_owners(context: OperationContext) -> set[WebhookOwner]:
    """Return the owners of the caller's webhooks. A user also owns those of their API keys."""
    principal = context.caller.principal
    if principal is None or not principal.is_user:
        return {await _get_owner(context)}
    keys = await api_keys.list_for_user(context.store.reader, principal.name)
    through_keys = {WebhookOwner("key", principal.name, key.hash) for key in keys}
    return {await _get_account_owner(principal, context), *through_keys}


async def _get_account_owner(principal: Principal, context: OperationContext) -> WebhookOwner:
    name = principal.name
    if principal.is_user:  # Identified by creation time, which survives a password change.
        return WebhookOwner("user", name, str((await get_caller_user(context)).created_at))
    return WebhookOwner("key", name, principal.account)


async def _list_visible(context: OperationContext) -> list[Webhook]:
    webhooks = await context.store.webhooks.list_all()
    if context.caller.rights.is_admin:
        return webhooks
    owners = await _list_caller_owners(context)
    return [webhook for webhook in webhooks if webhook.owner in owners]
