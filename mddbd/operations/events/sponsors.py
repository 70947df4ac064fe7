"""On whose rights a webhook rests, and whether those still reach its collection."""

from typing import TYPE_CHECKING

from config.settings import Settings
from mddbd.operations.access.signing_in import own_user
from mddbd.operations.operation import Scope
from storage.access import keys, users
from storage.access.accounts import Credential
from storage.access.rights import EVERY_COLLECTION, Principal
from storage.ongoing.webhooks import Sponsor, Webhook

if TYPE_CHECKING:
    from storage.store import Store


async def sponsor_of(scope: Scope) -> Sponsor:
    principal, name = scope.caller.principal, scope.caller.author.name
    if principal is None:
        return Sponsor("local" if scope.settings.auth_enabled else "anyone", name, "")
    if principal.api_key_hash:  # The webhook is suspended when that key expires or is deleted.
        return Sponsor("key", name, principal.api_key_hash)
    return await _account_sponsor(principal, scope)


async def own_sponsors(scope: Scope) -> set[Sponsor]:
    """Return the sponsors of the caller's webhooks. A user also owns those of their API keys."""
    principal = scope.caller.principal
    if principal is None or not principal.is_user:
        return {await sponsor_of(scope)}
    api_keys = await keys.of_user(scope.store.reader, principal.name)
    through_keys = {Sponsor("key", principal.name, key.hash) for key in api_keys}
    return {await _account_sponsor(principal, scope), *through_keys}


async def _account_sponsor(principal: Principal, scope: Scope) -> Sponsor:
    name = principal.name
    if principal.is_user:  # Not by their stamp, which goes with each change of password.
        return Sponsor("user", name, str((await own_user(scope)).created_at))
    return Sponsor("key", name, principal.account)


async def objection_to(webhook: Webhook, store: "Store", settings: Settings) -> str | None:
    """Why it may be told nothing at this moment."""
    kind, name, account = webhook.sponsor
    credential = None
    match kind:
        case "local" | "anyone":
            return None
        case "lapsed":
            return "it was registered before MDDB_AUTH_ENABLED was on: register it again"
        case "key":
            if any(keys.hash_of(k.get_secret_value()) == account for k, _ in settings.mcp_api_keys):
                return None
            credential = Credential(account)
        case "user":
            user = await users.find(store.reader, name)
            if user and str(user.created_at) == account:
                credential = Credential("", name, user.stamp)
    admission = await store.accounts.admit(credential) if credential else None
    if admission is None:
        return f"{name!r}, who registered it, can no longer sign in: register it again"
    if not admission.principal.rights.may_read(webhook.collection or EVERY_COLLECTION):
        return f"{name!r}, who registered it, has lost the grant to read: it waits for that"
    return None
