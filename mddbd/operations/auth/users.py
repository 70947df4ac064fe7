"""Administration of users, groups and their grants."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field

from mddbd.operations.auth.login import StatusResult, refuse_expiring_key
from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import StringList
from storage.auth import identities, permissions, users
from storage.auth.permissions import Grant, Grantee
from storage.db.engine import Transaction
from storage.errors import Conflict, Invalid, NotFound

PERMISSIONS = tuple(name for name in Grant._fields if name != "collection")

_T = TypeVar("_T")

_Username = Annotated[str, Field(description="The user's name.")]
_GroupName = Annotated[str, Field(description="The group's name.")]

_admin_read = operation(Access.ADMIN, writes=False)
_admin_write = operation(Access.ADMIN, repeatable=False)


class RegisterUser(Request):
    username: _Username
    password: str = Field(repr=False, description="At least 8 characters.")
    tenant: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="Not supported, and refused. Use grants instead."
    )


class UserRequest(Request):
    username: _Username


class GroupRequest(Request):
    name: _GroupName


class SetGroup(GroupRequest):
    description: str | None = Field(None, description="What the group is for.")
    members: StringList | None = Field(None, description="The usernames of all its members.")


class ChangeMembers(GroupRequest):
    add: StringList = Field(default_factory=list)
    remove: StringList = Field(default_factory=list)


class ListGrants(Request):
    only_groups: bool = Field(False, description="List only the grants of groups.")


class ChangeGrant(Request):
    name: str
    is_group: bool
    collection: str
    changes: dict[str, bool]
    """The new value of each permission that changes."""


class ListGroupGrants(Request):
    group: _GroupName


class _GrantRequest(Request):
    collection: str = Field(description="A collection's name, or * for all collections.")
    read: bool = Field(False, description="Allow reading.")
    write: bool = Field(False, description="Allow writing, which does not imply reading.")
    admin: bool = Field(False, description="Allow reading and writing. On *, it makes an admin.")
    propose: bool = Field(False, description="Allow reading, and proposing changes for review.")

    @property
    def grant(self) -> Grant:
        return Grant(self.collection, self.read, self.write, self.admin, self.propose)


class GrantToUser(_GrantRequest):
    username: _Username


class GrantToGroup(_GrantRequest):
    group_name: _GroupName


class RegisteredUser(Result):
    username: str
    created_at: int


class UserView(RegisteredUser):
    disabled: bool = False
    admin: bool
    groups: list[str]
    issuer: str | None = None
    """The identity provider through which the user signs in, if any."""
    subject: str | None = None
    """The user's ID at that provider."""


class UserList(Result):
    users: list[UserView]


class GroupView(Result):
    name: str
    description: str
    members: list[str]
    created_at: int


class GroupList(Result):
    groups: list[GroupView]


class GrantView(Result):
    username: str | None = None
    group_name: str | None = None
    collection: str
    read: bool
    write: bool
    admin: bool
    propose: Annotated[bool | None, AfterValidator(lambda value: value or None)]
    """Omitted unless it is granted."""


class GrantList(Result):
    permissions: list[GrantView]


@_admin_write
async def register(request: RegisterUser, context: OperationContext) -> RegisteredUser:
    """Create a user with no grants."""
    if request.tenant is not None:
        raise Invalid("mddbd has no tenants: leave it out, and give the user grants on collections")
    accounts = context.store.accounts
    hashed = await accounts.passwords.hash(request.password)

    async def create(transaction: Transaction, now: int) -> users.User:
        await refuse_expiring_key(context, transaction, "create a user")
        return await users.create_user(transaction, request.username, hashed, now)

    user = await accounts.change(create)
    return RegisteredUser(username=user.name, created_at=user.created_at)


@_admin_read
async def list_users(request: EmptyRequest, context: OperationContext) -> UserList:
    """List the users."""
    database = context.store.reader
    admins = await permissions.list_admins(database)
    external = await identities.list_by_user(database)
    groups_by_user: dict[str, list[str]] = {}
    for group in await users.list_groups(database):
        for member in group.members:
            groups_by_user.setdefault(member, []).append(group.name)
    return UserList(
        users=[
            UserView(
                username=user.name,
                created_at=user.created_at,
                admin=user.name in admins,
                groups=groups_by_user.get(user.name, []),
                **(external[user.name]._asdict() if user.name in external else {}),
            )
            for user in await users.list_users(database)
        ]
    )


@_admin_write
async def delete_user(request: UserRequest, context: OperationContext) -> StatusResult:
    """Delete a user, with their keys and grants."""
    await _change_unless_last_admin(
        context, lambda transaction, _: users.delete_user(transaction, request.username)
    )
    return StatusResult(status="deleted")


@_admin_write
async def grant_to_user(request: GrantToUser, context: OperationContext) -> StatusResult:
    """Replace a user's grant on a collection. A grant that allows nothing is removed."""

    async def set_grant(transaction: Transaction, now: int) -> None:
        await users.get_user(transaction, request.username)
        await _set_grant(context, transaction, Grantee("user", request.username), request.grant)

    await _change_unless_last_admin(context, set_grant)
    return StatusResult()


@_admin_read
async def list_user_grants(request: UserRequest, context: OperationContext) -> GrantList:
    """List a user's own grants, without those of their groups."""
    name = (await users.get_user(context.store.reader, request.username)).name
    grants = await permissions.list_grants(context.store.reader, Grantee("user", name))
    return GrantList(permissions=[GrantView(username=name, **grant._asdict()) for grant in grants])


@_admin_write
async def create_group(request: SetGroup, context: OperationContext) -> GroupView:
    """Create a group."""

    async def create(transaction: Transaction, now: int) -> users.Group:
        if request.members:
            await refuse_expiring_key(context, transaction, "add a user to a group")
        await users.create_group(transaction, request.name, now)
        return await users.update_group(
            transaction, request.name, request.description, request.members
        )

    return GroupView.model_validate(await context.store.accounts.change(create))


@_admin_read
async def list_groups(request: EmptyRequest, context: OperationContext) -> GroupList:
    """List the groups, with their members."""
    groups = await users.list_groups(context.store.reader)
    return GroupList(groups=list(map(GroupView.model_validate, groups)))


@_admin_read
async def get_group(request: GroupRequest, context: OperationContext) -> GroupView:
    """Get a group."""
    return GroupView.model_validate(await users.get_group(context.store.reader, request.name))


@_admin_write
async def update_group(request: SetGroup, context: OperationContext) -> GroupView:
    """Replace a group's description or members. Omitted fields are unchanged."""

    async def update(transaction: Transaction, now: int) -> users.Group:
        current = await users.get_group(transaction, request.name)
        if set(request.members or ()) - set(current.members):
            await refuse_expiring_key(context, transaction, "add a user to a group")
        return await users.update_group(
            transaction, request.name, request.description, request.members
        )

    return GroupView.model_validate(await _change_unless_last_admin(context, update))


@_admin_write
async def change_members(request: ChangeMembers, context: OperationContext) -> GroupView:
    """Add users to a group or remove them, and keep its other members."""

    async def change(transaction: Transaction, now: int) -> users.Group:
        group = await users.get_group(transaction, request.name)
        if outsiders := set(request.remove).difference(group.members):
            raise NotFound(f"{min(outsiders)[:80]!r} is not a member of {group.name!r}")
        if request.add:
            await refuse_expiring_key(context, transaction, "add a user to a group")
        await users.remove_members(transaction, group.name, request.remove)
        await users.add_members(transaction, group.name, request.add)
        return await users.get_group(transaction, group.name)

    return GroupView.model_validate(await _change_unless_last_admin(context, change))


@_admin_write
async def delete_group(request: GroupRequest, context: OperationContext) -> StatusResult:
    """Delete a group, with its grants."""
    await _change_unless_last_admin(
        context, lambda transaction, _: users.delete_group(transaction, request.name)
    )
    return StatusResult(status="deleted")


@_admin_write
async def grant_to_group(request: GrantToGroup, context: OperationContext) -> StatusResult:
    """Replace a group's grant on a collection. A grant that allows nothing is removed."""

    async def set_grant(transaction: Transaction, now: int) -> None:
        await users.get_group(transaction, request.group_name)
        await _set_grant(context, transaction, Grantee("group", request.group_name), request.grant)

    await _change_unless_last_admin(context, set_grant)
    return StatusResult(status="permission set")


@_admin_read
async def list_group_grants(request: ListGroupGrants, context: OperationContext) -> GrantList:
    """List a group's grants."""
    name = (await users.get_group(context.store.reader, request.group)).name
    grants = await permissions.list_grants(context.store.reader, Grantee("group", name))
    return GrantList(
        permissions=[GrantView(group_name=name, **grant._asdict()) for grant in grants]
    )


@_admin_read
async def list_grants(request: ListGrants, context: OperationContext) -> GrantList:
    """List the grants of all users and groups."""
    database = context.store.reader
    return GrantList(
        permissions=[
            _to_grant_view(holder, grant)
            for holder in await users.list_grantees(database)
            if holder.kind == "group" or not request.only_groups
            for grant in await permissions.list_grants(database, holder)
        ]
    )


@_admin_write
async def change_grant(request: ChangeGrant, context: OperationContext) -> GrantView:
    """Change some permissions of a user's or a group's grant, and keep the others."""
    holder = Grantee("group" if request.is_group else "user", request.name)

    async def change(transaction: Transaction, now: int) -> Grant:
        await (users.get_group if request.is_group else users.get_user)(transaction, holder.name)
        held = {old.collection: old for old in await permissions.list_grants(transaction, holder)}
        if request.collection not in held and not any(request.changes.values()):
            raise NotFound(
                f"the {holder.kind} {holder.name!r} has no grant of its own on "
                f"{request.collection[:200]!r}: list the grants"
            )
        current = held.get(request.collection, Grant(request.collection))
        allowed = (request.changes.get(name, getattr(current, name)) for name in PERMISSIONS)
        grant = Grant(request.collection, *allowed)
        await _set_grant(context, transaction, holder, grant)
        return grant

    return _to_grant_view(holder, await _change_unless_last_admin(context, change))


def _to_grant_view(holder: Grantee, grant: Grant) -> GrantView:
    if holder.kind == "group":
        return GrantView(group_name=holder.name, **grant._asdict())
    return GrantView(username=holder.name, **grant._asdict())


async def _set_grant(
    context: OperationContext, transaction: Transaction, holder: Grantee, grant: Grant
) -> None:
    if grant.read or grant.write or grant.admin or grant.propose:
        await refuse_expiring_key(context, transaction, "give a grant")
    await permissions.set_grant(transaction, holder, grant)


async def _change_unless_last_admin(
    context: OperationContext, procedure: Callable[[Transaction, int], Awaitable[_T]]
) -> _T:
    """Make a change to the accounts, unless it would leave no admin to undo it."""

    async def change(transaction: Transaction, now: int) -> _T:
        had_admin = bool(await permissions.list_admins(transaction))
        result = await procedure(transaction, now)
        if had_admin and not await permissions.list_admins(transaction):
            raise Conflict("that would leave no admin: first give another user `admin` on `*`")
        return result

    return await context.store.accounts.change(change)
