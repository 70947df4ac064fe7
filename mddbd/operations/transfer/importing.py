"""Bringing documents up to date with files, or with an export."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_core import PydanticCustomError

from mddbd.operations.documents import batches
from mddbd.operations.fields import (
    Collection,
    Key,
    Lang,
    Mark,
    MetaField,
)
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from storage.concurrency.offload import map_in_turns
from storage.documents import Address, ChangeKind
from storage.errors import Failure, Invalid
from storage.writes import KEEP, Put, Times

_YEAR_5138 = 10**11


def _as_seconds(value: object) -> object:
    if not isinstance(value, int | float):
        return value
    if value >= _YEAR_5138:
        raise PydanticCustomError("time", "should be Unix seconds, and seems to be milliseconds")
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Time = Annotated[int | None, Mark.BLANK_IS_ABSENT, Field(ge=1), BeforeValidator(_as_seconds)]


class ImportFiles(Request):
    collection: Collection
    lang: Lang = None
    texts: dict[str, str] = Field(description="The text of each file, by key.")


class Exported(Request):
    """A line of an export."""

    key: Key
    lang: Lang = None
    content_md: str
    meta: MetaField = Field(default_factory=dict)
    added_at: _Time = None
    updated_at: _Time = None
    expires_at: _Time = None


class ImportDocuments(Request):
    collection: Collection
    documents: list[Exported]


class Imported(Result):
    added: int
    updated: int
    unchanged: int
    errors: dict[int, str]
    """By the document's place in the request, as are the warnings."""
    warnings: dict[int, str]


@operation(Access.WRITE)
async def import_files(request: ImportFiles, scope: Scope) -> Imported:
    """Bring documents up to date with their files, keeping their explicit meta and their TTL."""
    batches.check_batch(request.collection, len(request.texts), scope)
    puts = [
        Put(
            Address(request.collection, key, request.lang),
            text.encode(),
            meta=KEEP,
            ttl=KEEP,
            skip_unchanged=True,
        )
        for key, text in request.texts.items()
    ]
    return await _imported(puts, scope)


@operation(Access.WRITE)
async def import_documents(request: ImportDocuments, scope: Scope) -> Imported:
    """Make documents as an export has them, with their times."""
    collection = request.collection
    batches.check_batch(collection, len(request.documents), scope)

    def put_of(each: Exported) -> Put | Failure:
        if each.expires_at and collection in scope.store.folders:
            return Invalid(
                f"a document in {collection!r} lasts as its file does, and cannot expire"
            )
        times = Times(each.added_at or each.updated_at, each.updated_at, each.expires_at)
        address, text = Address(collection, each.key, each.lang), each.content_md.encode()
        return Put(address, text, each.meta, skip_unchanged=True, times=times)

    return await _imported(await map_in_turns(put_of, request.documents), scope)


async def _imported(puts: Sequence[Put | Failure], scope: Scope) -> Imported:
    outcomes = await batches.write_each(puts, scope)
    kinds, placed = batches.kinds_of(outcomes), list(enumerate(outcomes))
    return Imported(
        added=kinds[ChangeKind.ADDED],
        updated=kinds[ChangeKind.UPDATED],
        unchanged=kinds[None],
        errors={index: str(each) for index, each in placed if isinstance(each, Failure)},
        warnings={
            index: each.warning
            for index, each in placed
            if not isinstance(each, Failure) and each.warning
        },
    )
