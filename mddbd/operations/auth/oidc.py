"""Signing in a person whom the identity provider has authenticated."""

from mddbd.operations.auth.login import AuthenticatedUser, describe_user
from mddbd.operations.base import Access, OperationContext, Request, operation
from storage.auth import identities, users
from storage.db.engine import Transaction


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

    async def sign_in(transaction: Transaction, now: int) -> users.User:
        user = await identities.find_user(transaction, identity) or await identities.create_user(
            transaction, identity, request.name, request.reserved_name, now
        )
        await identities.set_claimed_groups(transaction, user.name, request.groups)
        return user

    return await describe_user(await context.store.accounts.change(sign_in), context)
