"""Managing users, groups and their grants."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from pydantic import Field

from mddbd.operations.auth.login import Done, refuse_expiring_key
from mddbd.operations.base import (
    Access,
    EmptyRequest,
    Mark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import Texts
from storage.auth import permissions, users
from storage.auth.permissions import Grant, Holder
from storage.db.engine import Transaction
from storage.errors import Conflict, Invalid

_Result = TypeVar("_Result")

_Username = Annotated[str, Field(description="The user's name.")]
_GroupName = Annotated[str, Field(description="The group's name.")]

_reading = operation(Access.ADMIN, writes=False)
_changing = operation(Access.ADMIN, repeatable=False)


class Register(Request):
    username: _Username
    password: str = Field(repr=False, description="At least 8 characters.")
    tenant: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="Refused: give grants instead."
    )


class OfUser(Request):
    username: _Username


class NamedGroup(Request):
    name: _GroupName


class SetGroup(NamedGroup):
    description: str | None = Field(None, description="What the group is for.")
    members: Texts | None = Field(None, description="The names of all its users.")


class OfGroup(Request):
    group: _GroupName


class _Granting(Request):
    collection: str = Field(description="A collection's name, or * for every one.")
    read: bool = Field(False, description="Allow reading.")
    write: bool = Field(False, description="Allow writing, which does not imply reading.")
    admin: bool = Field(False, description="Allow both. On *, it makes an admin.")

    @property
    def grant(self) -> Grant:
        return Grant(self.collection, self.read, self.write, self.admin)


class GrantToUser(_Granting):
    username: _Username


class GrantToGroup(_Granting):
    group_name: _GroupName


class Registered(Result):
    username: str
    created_at: int


class UserView(Registered):
    disabled: bool = False
    admin: bool
    groups: list[str]


class Users(Result):
    users: list[UserView]


class GroupView(Result):
    name: str
    description: str
    members: list[str]
    created_at: int


class Groups(Result):
    groups: list[GroupView]


class GrantView(Result):
    username: str | None = None
    group_name: str | None = None
    collection: str
    read: bool
    write: bool
    admin: bool


class Permissions(Result):
    permissions: list[GrantView]


@_changing
async def register(request: Register, context: OperationContext) -> Registered:
    """Create a user, who has no grants yet."""
    if request.tenant is not None:
        raise Invalid("mddbd has no tenants: leave it out, and give the user grants on collections")
    accounts = context.store.accounts
    hashed = await accounts.passwords.hash(request.password)

    async def create(transaction: Transaction, now: int) -> users.User:
        await refuse_expiring_key(context, transaction, "create a user")
        return await users.create_user(transaction, request.username, hashed, now)

    user = await accounts.change(create)
    return Registered(username=user.name, created_at=user.created_at)


@_reading
async def list_users(request: EmptyRequest, context: OperationContext) -> Users:
    """List the users."""
    database = context.store.reader
    admins = await permissions.admins(database)
    groups_of: dict[str, list[str]] = {}
    for group in await users.list_groups(database):
        for member in group.members:
            groups_of.setdefault(member, []).append(group.name)
    return Users(
        users=[
            UserView(
                username=each.name,
                created_at=each.created_at,
                admin=each.name in admins,
                groups=groups_of.get(each.name, []),
            )
            for each in await users.list_users(database)
        ]
    )


@_changing
async def delete_user(request: OfUser, context: OperationContext) -> Done:
    """Delete a user, with their keys and grants."""
    await _keeping_an_admin(
        context, lambda transaction, _: users.delete_user(transaction, request.username)
    )
    return Done(status="deleted")


@_changing
async def grant_to_user(request: GrantToUser, context: OperationContext) -> Done:
    """Replace a user's grant on a collection. One that allows nothing removes it."""

    async def give(transaction: Transaction, now: int) -> None:
        await users.get_user(transaction, request.username)
        await _set_grant(context, transaction, Holder("user", request.username), request.grant)

    await _keeping_an_admin(context, give)
    return Done()


@_reading
async def list_user_grants(request: OfUser, context: OperationContext) -> Permissions:
    """List a user's own grants, without those of their groups."""
    name = (await users.get_user(context.store.reader, request.username)).name
    held = await permissions.held_by(context.store.reader, Holder("user", name))
    return Permissions(permissions=[GrantView(username=name, **each._asdict()) for each in held])


@_changing
async def create_group(request: SetGroup, context: OperationContext) -> GroupView:
    """Create a group."""

    async def create(transaction: Transaction, now: int) -> users.Group:
        if request.members:
            await refuse_expiring_key(context, transaction, "add a user to a group")
        await users.create_group(transaction, request.name, now)
        return await users.update(transaction, request.name, request.description, request.members)

    return GroupView.model_validate(await context.store.accounts.change(create))


@_reading
async def list_groups(request: EmptyRequest, context: OperationContext) -> Groups:
    """List the groups, with their members."""
    groups = await users.list_groups(context.store.reader)
    return Groups(groups=list(map(GroupView.model_validate, groups)))


@_reading
async def get_group(request: NamedGroup, context: OperationContext) -> GroupView:
    """Show a group."""
    return GroupView.model_validate(await users.get_group(context.store.reader, request.name))


@_changing
async def update_group(request: SetGroup, context: OperationContext) -> GroupView:
    """Replace a group's description or members. What is left out stays."""

    async def update(transaction: Transaction, now: int) -> users.Group:
        current = await users.get_group(transaction, request.name)
        if set(request.members or ()) - set(current.members):
            await refuse_expiring_key(context, transaction, "add a user to a group")
        return await users.update(transaction, request.name, request.description, request.members)

    return GroupView.model_validate(await _keeping_an_admin(context, update))


@_changing
async def delete_group(request: NamedGroup, context: OperationContext) -> Done:
    """Delete a group, with its grants."""
    await _keeping_an_admin(
        context, lambda transaction, _: users.delete_group(transaction, request.name)
    )
    return Done(status="deleted")


@_changing
async def grant_to_group(request: GrantToGroup, context: OperationContext) -> Done:
    """Replace a group's grant on a collection. One that allows nothing removes it."""

    async def give(transaction: Transaction, now: int) -> None:
        await users.get_group(transaction, request.group_name)
        await _set_grant(context, transaction, Holder("group", request.group_name), request.grant)

    await _keeping_an_admin(context, give)
    return Done(status="permission set")


@_reading
async def list_group_grants(request: OfGroup, context: OperationContext) -> Permissions:
    """List a group's grants."""
    name = (await users.get_group(context.store.reader, request.group)).name
    held = await permissions.held_by(context.store.reader, Holder("group", name))
    return Permissions(permissions=[GrantView(group_name=name, **each._asdict()) for each in held])


async def _set_grant(
    context: OperationContext, transaction: Transaction, holder: Holder, grant: Grant
) -> None:
    if grant.read or grant.write or grant.admin:
        await refuse_expiring_key(context, transaction, "give a grant")
    await permissions.give(transaction, holder, grant)


async def _keeping_an_admin(
    context: OperationContext, procedure: Callable[[Transaction, int], Awaitable[_Result]]
) -> _Result:
    """Makes a change, unless it would leave nobody who could undo it."""

    async def change(transaction: Transaction, now: int) -> _Result:
        result = await procedure(transaction, now)
        if not await permissions.admins(transaction):
            raise Conflict("that would leave no admin: first give another user `admin` on `*`")
        return result

    return await context.store.accounts.change(change)
