"""The operation framework: requests, results, callers and the access check.

Every transport runs an operation through `Operation.perform`, which checks authentication,
read-only mode, permissions and page sizes. It also limits the time of a read, and turns a
proposer's writes into a proposal.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    Protocol,
    TypeVar,
    get_type_hints,
)

from pydantic import BaseModel, ConfigDict, Field, with_config
from pydantic.alias_generators import to_camel

from config.settings import Mode, Settings
from storage.auth.permissions import ALL_COLLECTIONS, ALL_RIGHTS, ANONYMOUS, Principal, Rights
from storage.auth.users import KEY_PREFIX
from storage.documents import Author
from storage.errors import Conflict, Failure, Forbidden, Invalid, TimedOut, Unauthorized
from storage.proposals.table import Outdated
from storage.write import idempotency

if TYPE_CHECKING:
    from mddbd.embedding.manager import EmbeddingManager
    from mddbd.reranking.reranker import Reranker
    from storage.convert.pool import Converter
    from storage.fulltext.index import TextIndex
    from storage.proposals.draft import Draft
    from storage.store import Store

RequestT = TypeVar("RequestT", bound="Request")
ResultT = TypeVar("ResultT", bound="Result")

_MAX_CLIENT_NAME_LENGTH = 64
_PROPOSAL_ATTEMPTS = 5


class FieldMark(Enum):
    """An annotation on a request field that controls how the field is parsed or checked."""

    BLANK_IS_ABSENT = auto()
    """As in MDDB, an empty string or a number below 1 selects the default."""
    INTERNAL = auto()
    """The field is set by a transport, never by a client."""
    SHORTHAND = auto()
    """A bare string in place of the whole object sets this field."""
    NULL_IS_VALUE = auto()
    """A null sets this field, and does not count as its absence."""
    PAGE_SIZE = auto()
    """`Operation.perform` rejects a value above `MDDB_MAX_PAGE_SIZE`."""


@dataclass(frozen=True, slots=True)
class Alias:
    """An annotation that gives a field of a JSON request another name, which no schema lists."""

    name: str


class Request(BaseModel):
    """An operation's input. Each field's description is shown to people and to models."""

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


class EmptyRequest(Request):
    """A request with no fields."""


class Result(BaseModel):
    """An operation's output. Its aliases are REST's names, and `None` is left out."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        validate_by_alias=False,
        from_attributes=True,
        defer_build=True,
    )


class Proposable(Result):
    """The result of a write that may have been proposed. It then describes what is pending."""

    status: Literal["proposed", "deleted"] | None = None
    """`proposed` if nothing was changed, and the write waits for a review."""
    proposal: str | None = None
    """The ID of the proposal that holds the write."""
    message: str | None = None


class ReadOnly(Failure):
    """A write was sent through a transport that is in read-only mode."""

    code = "read_only"


class Access(Enum):
    """The access class of an operation. Grants are checked on the request's `collection`."""

    ANYONE = auto()
    SIGNED_IN = auto()
    READ = auto()
    """A read grant. With no collection named, the operation keeps to `context.readable`."""
    WRITE_ONLY = auto()
    """A write grant alone, for a write whose response reveals nothing stored earlier."""
    WRITE = auto()
    """Both a write grant and a read grant."""
    PROPOSER = auto()
    """Any caller, in any mode that writes or proposes, for an operation on its own proposals."""
    ADMIN = auto()


_WRITE_ACCESS = (Access.WRITE_ONLY, Access.WRITE)


@with_config(ConfigDict(serialize_by_alias=True))
@dataclass(frozen=True, slots=True)
class Caller:
    """Who sent a request, and how. Job rows store it as JSON, so its keys must not change."""

    transport: str
    mode: Mode
    principal: Principal | None = None
    """The authenticated user or key. None if authentication is off, which allows everything."""
    write_back: bool = False
    """Whether the caller's process allows write-back to the files of a watched folder."""
    idempotency_key: Annotated[str | None, Field(alias="receipt")] = None
    """The idempotency key, which makes a write safe to send again."""
    address: str = ""
    """The client's network address."""
    backup_folder: str | None = None
    """A guest process's own `MDDB_BACKUP_DIR`, percent-encoded since it need not be UTF-8."""
    client: str | None = None
    """The name that the client gave itself, from `clean_client_name`. Nothing has verified it."""
    instance: int = 0
    """Tells apart the unauthenticated MCP clients of one name that propose."""

    @property
    def name(self) -> str:
        """The authenticated name, which no client can choose."""
        return (self.principal or ANONYMOUS).name

    @property
    def author(self) -> Author:
        """Who a write is recorded as: the principal or, without authentication, the client."""
        client = None if self.principal else self.client
        return Author(
            client or self.name, self.transport, self.write_back, self.idempotency_key, bool(client)
        )

    @property
    def rights(self) -> Rights:
        return ALL_RIGHTS if self.principal is None else self.principal.rights

    @property
    def is_agent(self) -> bool:
        return self.transport in ("mcp", "stdio")

    @property
    def proposer(self) -> str:
        """Who owns the caller's proposals: its account, or else its instance and its name."""
        account = self.principal.account if self.principal else self.instance or ""
        return f"{account}/{self.author.name}"

    @property
    def is_proposer(self) -> bool:
        """Whether the caller's writes are proposals in at least one collection."""
        return any(
            map(self.proposes_in, self.rights.reads | self.rights.writes | self.rights.proposes)
        )

    def proposes_in(self, collection: str | None) -> bool:
        """Whether a write to the collection, or with None to all of them, is a proposal."""
        name, rights = collection or ALL_COLLECTIONS, self.rights
        is_reviewed = self.mode == "propose" or (self.mode != "read" and not rights.may_write(name))
        return is_reviewed and rights.may_propose(name)

    def may_perform(self, operation: "Operation[Any, Any]") -> bool:
        """Return whether the caller could perform the operation in at least one collection."""
        if operation.access is Access.PROPOSER or (operation.is_proposable and self.is_proposer):
            return self.is_proposer
        if operation.writes and self.mode in ("read", "propose"):
            return False
        if operation.access is Access.ADMIN:
            return self.rights.is_admin
        return bool(self.rights.writes) or operation.access not in _WRITE_ACCESS


def clean_client_name(name: str) -> str | None:
    """Reduce a client's name to a short line of plain text. None if it has no name of its own."""
    words = "".join(filter(str.isprintable, " ".join(name[:1000].split()))).split()
    cleaned = " ".join(words)[:_MAX_CLIENT_NAME_LENGTH].rstrip()
    folded = cleaned.casefold()
    is_reserved = folded in ("", ANONYMOUS.name, "mddbd") or folded.startswith(KEY_PREFIX)
    return None if is_reserved else cleaned


@dataclass(slots=True)
class OperationContext:
    """The services that an operation uses in the owner process, and its caller."""

    store: "Store"
    index: "TextIndex"
    embeddings: "EmbeddingManager"
    reranker: "Reranker | None"
    converter: "Converter"
    renderer: "Converter"
    """A pool separate from `converter`, so that rendering does not wait behind an upload."""
    settings: Settings
    opened_at: float
    caller: Caller

    def for_caller(self, caller: Caller) -> "OperationContext":
        """Return the same services for a caller. `dataclasses.replace` is ten times slower."""
        return OperationContext(
            self.store,
            self.index,
            self.embeddings,
            self.reranker,
            self.converter,
            self.renderer,
            self.settings,
            self.opened_at,
            caller,
        )

    async def open_draft(self, collection: str) -> "Draft | None":
        """Return the caller's view of its pending documents, if it proposes in the collection."""
        caller = self.caller
        if self.store.draft or not caller.proposes_in(collection):
            return self.store.draft
        return await self.store.open_draft(caller.proposer, caller.author)

    def readable(self, collection: str | None) -> list[str] | None:
        """Return the named collection, or else those that the caller may read. None means all."""
        return self.caller.rights.readable if collection is None else [collection]

    async def collection_names(self) -> list[str]:
        """Return the names of the existing collections that the caller may read."""
        names = await self.store.documents.collection_names()
        return list(filter(self.caller.rights.may_read, names))


@dataclass(frozen=True, slots=True)
class Operation(Generic[RequestT, ResultT]):
    """An operation's function, with its types and the rules for calling it."""

    name: str
    summary: str
    access: Access
    writes: bool
    """Whether the operation changes anything, and so is refused in read-only mode."""
    is_repeatable: bool
    """Whether an interrupted call may be retried, as a write with an idempotency key may."""
    uses_store: bool
    """Whether the operation needs the database. If not, it works while the database is down."""
    is_proposable: bool
    """Whether a proposer may call it. It must write through the `write` methods of `Store`."""
    has_deadline: bool
    """Whether the operation is cancelled after `MDDB_READ_TIMEOUT`."""
    request_type: type[RequestT]
    result_type: type[ResultT]
    _page_size_fields: tuple[str, ...]
    _run: Callable[[RequestT, OperationContext], Awaitable[ResultT]]

    async def perform(self, request: RequestT, context: OperationContext) -> ResultT:
        """Check the caller's access and the request's page sizes, then run the operation."""
        collection = getattr(request, "collection", None)
        self.check_access(context.caller, collection)
        for name in self._page_size_fields:
            check_page_size(getattr(request, name) or 0, context, to_camel(name))
        if self.access is Access.READ or self.is_proposable:
            await context.store.folders.wait_until_fetched(collection)
        if self.is_proposable and context.caller.proposes_in(collection):
            return await self._propose(request, context)
        if not self.has_deadline:
            return await self._run(request, context)
        if not (rederiver := context.store.rederiver).is_complete:
            # After an upgrade, a read may wait for its documents to be parsed again. That is not
            # its own work, and does not count towards its deadline.
            with suppress(TimedOut):
                return await self._run_with_deadline(request, context)
            await rederiver.complete([collection] if collection else None)
        return await self._run_with_deadline(request, context)

    async def _run_with_deadline(self, request: RequestT, context: OperationContext) -> ResultT:
        seconds = context.settings.read_timeout
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await self._run(request, context)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise TimedOut(
                f"{self.name} took more than {seconds:g} seconds: ask for less, as with a key "
                "prefix, a filter or a lower limit, or raise MDDB_READ_TIMEOUT"
            ) from None

    async def _propose(self, request: RequestT, context: OperationContext) -> ResultT:
        """Run the operation on a draft, and again if another replica changed the proposal."""
        store, proposer, author = context.store, context.caller.proposer, context.caller.author
        async with store.proposals.locks.get(proposer):
            if saved := await idempotency.find(store.reader, author):
                return self.result_type.model_validate_json(saved)
            for _ in range(_PROPOSAL_ATTEMPTS):
                draft = await store.open_draft(proposer, author)
                result = await self._run(request, replace(context, store=store.proposing(draft)))
                if draft.has_writes:
                    result = await _mark_proposed(result, draft)
                with suppress(Outdated):
                    if draft.is_changed:
                        await draft.save(
                            author, author.idempotency_key and result.model_dump_json()
                        )
                    return result
        raise Conflict("nothing was proposed, since your proposal keeps changing: try again")

    def check_access(self, caller: Caller, collection: str | None) -> None:
        """Raise unless the caller may perform this operation in the collection."""
        access, principal = self.access, caller.principal
        if principal == ANONYMOUS and access is not Access.ANYONE:
            raise Unauthorized("missing authentication")
        if self.writes and caller.mode == "read":
            raise ReadOnly(
                f"read-only mode: {self.name} is refused (MDDB_MODE, MDDB_API_MODE, MDDB_MCP_MODE)"
            )
        if access is Access.PROPOSER or (self.is_proposable and caller.proposes_in(collection)):
            return
        if self.writes and caller.mode == "propose":
            if self.is_proposable:
                raise _missing_grant(caller, "propose changes to", collection)
            raise Forbidden(
                f"forbidden: {self.name} cannot be proposed, and MDDB_MCP_MODE is propose"
            )
        if principal is None:
            return
        rights = principal.rights
        if access is Access.ADMIN and not rights.is_admin:
            raise Forbidden(f"admin access required for {self.name}")
        if access in _WRITE_ACCESS and not rights.may_write(collection or ALL_COLLECTIONS):
            raise _missing_grant(caller, "write", collection)
        must_read = collection is not None and access in (Access.READ, Access.WRITE)
        if must_read and not rights.may_read(collection or ALL_COLLECTIONS):
            raise _missing_grant(caller, "read", collection)


def check_page_size(size: int, context: OperationContext, name: str) -> None:
    if size > (limit := context.settings.max_page_size):
        raise Invalid(
            f"{name} is {size:,}, and the maximum page size is {limit:,} (MDDB_MAX_PAGE_SIZE)"
        )


async def _mark_proposed(result: ResultT, draft: "Draft") -> ResultT:
    proposal = draft.proposal.id if await draft.has_open_changes() else None
    message = (
        f"Nothing has changed yet: this is in proposal {proposal}, and waits for a person's review."
        if proposal
        else "Nothing is proposed, since this leaves the live documents as they are."
    )
    update = {"status": proposal and "proposed", "proposal": proposal, "message": message}
    unchanged = {"changed": False} if "changed" in type(result).model_fields else {}
    return result.model_copy(update=update | unchanged)


def _missing_grant(caller: Caller, verb: str, collection: str | None) -> Forbidden:
    where = "every collection" if collection is None else f"the collection {collection[:200]!r}"
    return Forbidden(f"forbidden: {caller.name!r} has no grant to {verb} {where}")


class Database(Protocol):
    """Performs operations, either in this process or by RPC to the owner process."""

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT: ...


def operation(
    access: Access,
    *,
    writes: bool | None = None,
    repeatable: bool = True,
    uses_store: bool = True,
    proposable: bool = False,
    deadline: bool | None = None,
) -> Callable[
    [Callable[[RequestT, OperationContext], Awaitable[ResultT]]], Operation[RequestT, ResultT]
]:
    """Declare an operation, from a function's name, docstring and annotations.

    By default, an operation counts as a write if it needs a write grant or an admin. Every other
    one has a deadline, unless it is an admin's: those include long polls and the integrity check.
    """
    is_write = access in (*_WRITE_ACCESS, Access.ADMIN) if writes is None else writes
    has_deadline = not (is_write or access is Access.ADMIN) if deadline is None else deadline

    def declare(
        run: Callable[[RequestT, OperationContext], Awaitable[ResultT]],
    ) -> Operation[RequestT, ResultT]:
        types = get_type_hints(run)
        summary = " ".join((run.__doc__ or "").split())
        request_type, result_type = types["request"], types["return"]
        assert not proposable or issubclass(result_type, Proposable)
        page_size_fields = tuple(
            name
            for name, field in request_type.model_fields.items()
            if FieldMark.PAGE_SIZE in field.metadata
        )
        return Operation(
            run.__name__,
            summary,
            access,
            is_write,
            repeatable,
            uses_store,
            proposable,
            has_deadline,
            request_type,
            result_type,
            page_size_fields,
            run,
        )

    return declare
