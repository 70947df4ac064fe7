"""The schema that a collection's meta must fit."""

import asyncio
import warnings
from typing import Annotated

import orjson
from pydantic import BeforeValidator, Field

from mddbd.operations.collections.configs import (
    ListSetups,
    OfCollection,
    SetupChanged,
    page_of_names,
)
from mddbd.operations.fields import MetaField
from mddbd.operations.operation import Access, Result, Scope, operation
from storage.documents import Address
from storage.errors import Failure
from storage.writes import Put
from storage.writing import drafts, meta_schemas

_NAMED_KEYWORDS = 10

_ObjectIsText = BeforeValidator(
    lambda value: orjson.dumps(value).decode() if isinstance(value, dict) else value
)

# The field hides a method that pydantic has deprecated.
with warnings.catch_warnings(action="ignore", category=UserWarning):

    class SetSchema(OfCollection):
        schema: Annotated[str, _ObjectIsText] = Field(  # type: ignore[assignment]
            description=(
                'JSON, as text or as an object: {"required": [NAME], "properties": {NAME: {"type", '
                '"enum", "pattern", "minItems", "maxItems"}}}. type is string, number, integer or '
                "boolean."
            )
        )


class ValidateDocument(OfCollection):
    meta: MetaField = Field({}, description="The meta that would be given.")
    content_md: str = Field("", description="The text, if its front matter is to count too.")


class CollectionSchema(Result):
    collection: str
    text: str = Field(serialization_alias="schema")


class FoundSchema(CollectionSchema):
    enabled: bool


class Schemas(Result):
    schemas: list[CollectionSchema]
    total: int
    next_offset: int | None


class Validated(Result):
    valid: bool
    errors: list[str]
    warnings: list[str] | None


@operation(Access.WRITE, repeatable=False)
async def set_schema(request: SetSchema, scope: Scope) -> SetupChanged:
    """Set the schema that the meta of later writes to a collection must fit."""
    schema = await scope.store.setups.set_schema(request.collection, request.schema)
    changed = SetupChanged(collection=request.collection)
    if schema.unenforced:
        named = ", ".join(repr(each[:40]) for each in schema.unenforced[:_NAMED_KEYWORDS])
        changed.warnings = [
            f"only required, type, enum, pattern, minItems and maxItems are enforced, not {named}"
        ]
    return changed


@operation(Access.READ)
async def get_schema(request: OfCollection, scope: Scope) -> FoundSchema:
    """Show a collection's schema, as JSON text."""
    text = (await scope.store.setups.of(request.collection)).meta_schema
    return FoundSchema(collection=request.collection, text=text or "", enabled=text is not None)


@operation(Access.WRITE, repeatable=False)
async def delete_schema(request: OfCollection, scope: Scope) -> SetupChanged:
    """Delete a collection's schema."""
    await scope.store.setups.delete_schema(request.collection)
    return SetupChanged(collection=request.collection)


@operation(Access.READ)
async def list_schemas(request: ListSetups, scope: Scope) -> Schemas:
    """List the collections that have a schema, each with it."""
    names, total, next_offset = await page_of_names("meta_schema", request, scope)
    texts = await scope.store.setups.schemas(names)
    schemas = [CollectionSchema(collection=name, text=text) for name, text in texts.items()]
    return Schemas(schemas=schemas, total=total, next_offset=next_offset)


@operation(Access.READ)
async def validate_document(request: ValidateDocument, scope: Scope) -> Validated:
    """Check meta against a collection's schema, and write nothing."""
    text = (await scope.store.setups.of(request.collection)).meta_schema

    def validate() -> Validated:
        put = Put(Address(request.collection, "any"), request.content_md.encode(), request.meta)
        draft = drafts.draft(put, scope.caller.author, scope.store.options)
        if isinstance(draft, Failure):
            raise draft
        assert draft.content is not None
        noted = [draft.warning] if draft.warning else []
        if text is None:
            unchecked = f"{request.collection!r} has no schema, so any meta is valid"
            return Validated(valid=True, errors=[], warnings=[unchecked, *noted])
        faults = meta_schemas.parse(text).faults(draft.content.front_meta | request.meta)
        return Validated(valid=not faults, errors=faults, warnings=noted or None)

    return await asyncio.to_thread(validate)
