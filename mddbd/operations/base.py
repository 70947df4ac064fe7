"""What an operation is, and the one place where it is performed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from config.settings import Mode, Settings
from storage.auth.permissions import ALL_RIGHTS, EVERY_COLLECTION, NOBODY, Principal, Rights
from storage.documents import Author
from storage.errors import Failure, Forbidden, Invalid, Unauthorized

if TYPE_CHECKING:
    from mddbd.embedding.manager import Embeddings
    from storage.convert.pool import Converter
    from storage.fulltext.index import TextIndex
    from storage.store import Store


class Mark(Enum):
    """An annotation on a request field that controls how the field is parsed or checked."""

    BLANK_IS_ABSENT = auto()
    """As in MDDB, an empty string or a number below 1 selects the default."""
    INTERNAL = auto()
    """The field is set by a transport, never by a client."""
    SHORTHAND = auto()
    """A bare string in place of the whole object sets this field."""
    PAGE_SIZE = auto()
    """`Operation.perform` rejects a value above `MDDB_MAX_PAGE_SIZE`."""


class Request(BaseModel):
    """An operation's input. Each field's description is shown to people and to models."""

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


class EmptyRequest(Request):
    """The input of an operation that takes none."""


class Result(BaseModel):
    """An operation's output. Its aliases are REST's names, and `None` is left out."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        validate_by_alias=False,
        from_attributes=True,
        defer_build=True,
    )


RequestT = TypeVar("RequestT", bound=Request)
ResultT = TypeVar("ResultT", bound=Result)


class Access(Enum):
    """What a caller needs. A grant is needed on the request's `collection`."""

    ANYONE = auto()
    SIGNED_IN = auto()
    READ = auto()
    """If the request names no collection, the operation keeps to `Scope.readable`."""
    WRITE_ONLY = auto()
    """For a write whose answer shows nothing that was stored before."""
    WRITE = auto()
    """Grants to write and to read."""
    ADMIN = auto()


_WRITING = (Access.WRITE_ONLY, Access.WRITE)


class ReadOnly(Failure):
    """The caller came by a way in that is in read mode."""

    code = "read_only"


@dataclass(frozen=True, slots=True)
class Caller:
    transport: str
    mode: Mode
    principal: Principal | None = None
    """None where nobody is asked for a credential, which gives every right."""
    write_back: bool = False
    """Whether its process lets writes reach the files of a watched folder."""
    receipt: str | None = None
    address: str = ""
    """Of the client, on the network."""
    backup_folder: str | None = None
    """A guest process's own `MDDB_BACKUP_DIR`, percent-encoded since it need not be UTF-8."""

    @property
    def author(self) -> Author:
        name = (self.principal or NOBODY).name
        return Author(name, self.transport, self.write_back, self.receipt)

    @property
    def rights(self) -> Rights:
        return ALL_RIGHTS if self.principal is None else self.principal.rights

    def could(self, operation: "Operation[Any, Any]") -> bool:
        """Whether there is any request of that operation which it might make."""
        if operation.writes and self.mode == "read":
            return False
        if operation.access is Access.ADMIN:
            return self.rights.is_admin
        return bool(self.rights.writes) or operation.access not in _WRITING


@dataclass(frozen=True, slots=True)
class OperationContext:
    """What an operation works with, in the process that owns the database."""

    store: "Store"
    index: "TextIndex"
    embeddings: "Embeddings"
    converter: "Converter"
    renderer: "Converter"
    """Separate from `converter`, so that a reader does not wait behind an upload."""
    settings: Settings
    opened_at: float
    caller: Caller

    def readable(self, collection: str | None) -> list[str] | None:
        """The collections to look in, if a request names one or none. None is all of them."""
        return self.caller.rights.readable if collection is None else [collection]

    async def collection_names(self) -> list[str]:
        """Of those that the caller may read."""
        names = await self.store.documents.collection_names()
        return list(filter(self.caller.rights.may_read, names))


@dataclass(frozen=True, slots=True)
class Operation(Generic[RequestT, ResultT]):
    name: str
    summary: str
    access: Access
    writes: bool
    """Whether it changes anything, and so is refused in read mode."""
    is_repeatable: bool
    """Whether a call that was cut off may be sent again, as a write with a receipt may."""
    uses_store: bool
    """One that does not is still answered while the database is down."""
    request_type: type[RequestT]
    result_type: type[ResultT]
    _page_size_fields: tuple[str, ...]
    _run: Callable[[RequestT, OperationContext], Awaitable[ResultT]]

    async def perform(self, request: RequestT, context: OperationContext) -> ResultT:
        self.permit(context.caller, getattr(request, "collection", None))
        for name in self._page_size_fields:
            check_page_size(getattr(request, name), context, to_camel(name))
        return await self._run(request, context)

    def permit(self, caller: Caller, collection: str | None) -> None:
        """Raises unless the caller may do this in that collection."""
        access, rights = self.access, caller.rights
        if caller.principal == NOBODY and access is not Access.ANYONE:
            raise Unauthorized("missing authentication")
        if self.writes and caller.mode == "read":
            raise ReadOnly(
                f"read-only mode: {self.name} is refused (MDDB_MODE, MDDB_API_MODE, MDDB_MCP_MODE)"
            )
        if access is Access.ADMIN and not rights.is_admin:
            raise Forbidden(f"admin access required for {self.name}")
        if access in _WRITING and not rights.may_write(collection or EVERY_COLLECTION):
            raise _no_grant(caller, "write", collection)
        must_read = collection is not None and access in (Access.READ, Access.WRITE)
        if must_read and not rights.may_read(collection or EVERY_COLLECTION):
            raise _no_grant(caller, "read", collection)


def check_page_size(size: int, context: OperationContext, name: str) -> None:
    if size > (limit := context.settings.max_page_size):
        raise Invalid(
            f"{name} is {size:,}, and a page holds {limit:,} at most (MDDB_MAX_PAGE_SIZE)"
        )


def _no_grant(caller: Caller, verb: str, collection: str | None) -> Forbidden:
    where = "every collection" if collection is None else f"the collection {collection[:200]!r}"
    return Forbidden(f"forbidden: {caller.author.name!r} has no grant to {verb} {where}")


class Database(Protocol):
    """Performs operations, here or in the process that owns the file."""

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT: ...


def operation(
    access: Access, *, writes: bool | None = None, repeatable: bool = True, uses_store: bool = True
) -> Callable[
    [Callable[[RequestT, OperationContext], Awaitable[ResultT]]], Operation[RequestT, ResultT]
]:
    """Make an operation of a function, from its name, its docstring and its annotations.

    Unless `writes` says otherwise, it writes if it needs a grant to write, or an admin.
    """
    changes = access in (*_WRITING, Access.ADMIN) if writes is None else writes

    def declare(
        run: Callable[[RequestT, OperationContext], Awaitable[ResultT]],
    ) -> Operation[RequestT, ResultT]:
        types = get_type_hints(run)
        summary = " ".join((run.__doc__ or "").split())
        request_type, result_type = types["request"], types["return"]
        page_size_fields = tuple(
            name
            for name, field in request_type.model_fields.items()
            if Mark.PAGE_SIZE in field.metadata
        )
        return Operation(
            run.__name__,
            summary,
            access,
            changes,
            repeatable,
            uses_store,
            request_type,
            result_type,
            page_size_fields,
            run,
        )

    return declare
