"""Writing many documents in one commit. The good ones go in though others fail."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field

from mddbd.operations.fields import (
    Collection,
    ExpectedRevision,
    Key,
    Lang,
    MetaField,
    Ttl,
    check_batch_size,
    lifetime,
    without_effect,
)
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from storage.concurrency.offload import map_in_turns
from storage.documents import Address, ChangeKind, check_name
from storage.errors import Failure, Invalid, NotFound, Watched
from storage.writes import Delete, Outcome, Put, Write

_QUOTED_KEY_LENGTH = 200
_QUOTED_ERRORS = 5


class Item(Request):
    # A missing key fails its own item, and not the whole batch.
    key: Annotated[Key, Field(json_schema_extra={"x-required": True})] = ""
    lang: Lang = None
    expected_revision: ExpectedRevision = None


class NewItem(Item):
    content_md: str | None = Field(None, description="The whole Markdown text.")
    meta: MetaField = Field(default_factory=dict, description="Names and values to file it under.")
    ttl: Ttl = None
    save_revision: bool | None = Field(None, description="No effect: revisions are always saved.")


class AddBatch(Request):
    collection: Collection
    documents: list[NewItem] = Field(
        [], fail_fast=True, description="The documents to add or replace."
    )


class DeleteBatch(Request):
    collection: Collection
    documents: list[Item] = Field(fail_fast=True, description="The documents to delete.")
    purge: bool = Field(False, description="Erase their history too, for good.")


class BatchAdded(Result):
    added: int
    updated: int
    failed: int
    errors: list[str] | None
    warnings: list[str] | None


class BatchDeleted(Result):
    deleted: int
    not_found: int = Field(serialization_alias="not_found")
    failed: int
    errors: list[str]


@operation(Access.WRITE_ONLY)
async def add_batch(request: AddBatch, scope: Scope) -> BatchAdded:
    """Add or replace many documents."""
    check_batch(request.collection, len(request.documents), scope)
    puts = await map_in_turns(partial(put_of, request.collection), request.documents)
    outcomes = await write_each(puts, scope)
    errors = errors_of(puts, outcomes)
    if errors and len(errors) == len(puts):
        raise Invalid(f"all documents failed: {'; '.join(errors[:_QUOTED_ERRORS])}")
    warnings = batch_write_warnings(outcomes) + batch_warnings(request.documents)
    kinds = kinds_of(outcomes)
    return BatchAdded(
        added=kinds[ChangeKind.ADDED],
        updated=kinds[ChangeKind.UPDATED],
        failed=len(errors),
        errors=errors or None,
        warnings=warnings or None,
    )


@operation(Access.WRITE_ONLY)
async def delete_batch(request: DeleteBatch, scope: Scope) -> BatchDeleted:
    """Delete many documents."""
    check_batch(request.collection, len(request.documents), scope)
    if not request.documents:
        raise Invalid("missing documents: list the keys to delete")
    deletes = [
        Delete(
            Address(request.collection, item.key, item.lang), request.purge, item.expected_revision
        )
        for item in request.documents
    ]
    outcomes = await write_each(deletes, scope)
    errors = errors_of(deletes, outcomes, excused=(NotFound,))
    deleted = kinds_of(outcomes).total()
    return BatchDeleted(
        deleted=deleted,
        not_found=len(deletes) - deleted - len(errors),
        failed=len(errors),
        errors=errors,
    )


def check_batch(collection: str, size: int, scope: Scope) -> None:
    check_name("collection", collection)
    check_batch_size(size, scope.settings.max_batch_documents)


def put_of(collection: str, item: NewItem) -> Put:
    return Put(
        Address(collection, item.key, item.lang),
        (item.content_md or "").encode(),
        item.meta,
        lifetime(item.ttl),
        item.expected_revision,
        text_omitted=item.content_md is None,
    )


def batch_warnings(items: Sequence[NewItem]) -> list[str]:
    return without_effect(items, {"save_revision": "every write saves a revision"})


async def write_each(writes: Sequence[Write | Failure], scope: Scope) -> list[Outcome | Failure]:
    """A `Failure` in the place of a write is its own outcome."""
    sound = [each for each in writes if not isinstance(each, Failure)]
    made = iter(await scope.store.write(sound, scope.caller.author))
    outcomes = [each if isinstance(each, Failure) else next(made) for each in writes]
    refusal = next((each for each in outcomes if isinstance(each, Watched)), None)
    # A watched collection refuses everything but deleting the documents that have no file.
    if refusal and not kinds_of(outcomes):
        raise refusal
    return outcomes


def kinds_of(outcomes: Sequence[Outcome | Failure]) -> Counter[ChangeKind | None]:
    return Counter(each.kind for each in outcomes if isinstance(each, Outcome))


def batch_write_warnings(outcomes: Sequence[Outcome | Failure]) -> list[str]:
    """One for each key, however often it was written."""
    written = (each for each in outcomes if isinstance(each, Outcome))
    by_key = {each.document.key: each.warning for each in written if each.warning}
    return [f"{key}: {warning}" for key, warning in by_key.items()]


def errors_of(
    writes: Sequence[Write],
    outcomes: Sequence[Outcome | Failure],
    excused: tuple[type[Failure], ...] = (),
    start: int = 0,
) -> list[str]:
    return [
        f"documents[{index}] ({write.address.key[:_QUOTED_KEY_LENGTH]}): {outcome}"
        for index, (write, outcome) in enumerate(zip(writes, outcomes, strict=True), start)
        if isinstance(outcome, Failure) and not isinstance(outcome, excused)
    ]
