"""Signing in a person whom the identity provider has authenticated."""

import orjson

from mddbd.operations.auth.login import AuthenticatedUser, describe_user
from mddbd.operations.base import Access, OperationContext, Request, operation
from storage.audit import AuditEvent
from storage.auth import identities, users
from storage.db.engine import Transaction

_MAX_DETAIL_LENGTH = 2000


class SignInIdentity(Request):
    issuer: str
    subject: str
    name: str
    """The username to give a new user, if it is free."""
    reserved_name: str
    """The name of the initial admin, who may not have been created yet."""
    groups: list[str]


# Like a login, it is allowed in read mode. It has no route, since it verifies nothing itself.
@operation(Access.ADMIN, writes=False)
async def sign_in_identity(request: SignInIdentity, context: OperationContext) -> AuthenticatedUser:
    """Find or create the user of a verified identity, and make its groups follow the claim."""
    identity = identities.Identity(request.issuer, request.subject)

    async def sign_in(transaction: Transaction, now: int) -> tuple[users.User, dict[str, object]]:
        known = await identities.find_user(transaction, identity)
        user = known or await identities.create_user(
            transaction, identity, request.name, request.reserved_name, now
        )
        before = await identities.list_claimed_groups(transaction, user.name)
        await identities.set_claimed_groups(transaction, user.name, request.groups)
        after = await identities.list_claimed_groups(transaction, user.name)
        return user, {
            "subject": None if known else identity.subject,
            "joined": sorted(after - before),
            "left": sorted(before - after),
        }

    user, changes = await context.store.accounts.change(sign_in)
    pairs = (f"{name}={orjson.dumps(value).decode()}" for name, value in changes.items() if value)
    if detail := " ".join(pairs)[:_MAX_DETAIL_LENGTH]:
        context.store.audit.record(AuditEvent("account.sign_in_identity", user.name, detail=detail))
    return await describe_user(user, context)
