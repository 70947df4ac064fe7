"""A collection's schema, which constrains its documents' meta."""

import asyncio
import warnings
from typing import Annotated

import orjson
from pydantic import BeforeValidator, Field

from mddbd.operations.base import (
    Access,
    OperationContext,
    Result,
    operation,
)
from mddbd.operations.collections.config import CollectionUpdated
from mddbd.operations.collections.listing import (
    CollectionPageRequest,
    CollectionRequest,
    list_names_with,
)
from mddbd.operations.fields import (
    MetaField,
)
from storage.documents import DocumentRef, Put
from storage.errors import Failure
from storage.write import meta_schema

_MAX_LISTED_KEYWORDS = 10

_ObjectAsString = BeforeValidator(
    lambda value: orjson.dumps(value).decode() if isinstance(value, dict) else value
)


# The field hides a method that pydantic has deprecated.
with warnings.catch_warnings(action="ignore", category=UserWarning):

    class SetSchema(CollectionRequest):
        schema: Annotated[str, _ObjectAsString] = Field(  # type: ignore[assignment]
            description=(
                'JSON, as text or as an object: {"required": [NAME], "properties": {NAME: {"type", '
                '"enum", "pattern", "minItems", "maxItems"}}}. type is string, number, integer or '
                "boolean."
            )
        )


class ValidateDocument(CollectionRequest):
    meta: MetaField = Field({}, description="The meta to validate.")
    content_md: str = Field("", description="The text, to validate its front matter too.")


class CollectionSchema(Result):
    collection: str
    text: str = Field(serialization_alias="schema")


class CollectionSchemaResult(CollectionSchema):
    enabled: bool


class CollectionSchemaList(Result):
    schemas: list[CollectionSchema]
    total: int
    next_offset: int | None


class ValidationResult(Result):
    valid: bool
    errors: list[str]
    warnings: list[str] | None


@operation(Access.WRITE, repeatable=False)
async def set_schema(request: SetSchema, context: OperationContext) -> CollectionUpdated:
    """Set the schema that the meta of later writes to a collection must match."""
    schema = await context.store.collection_configs.set_schema(request.collection, request.schema)
    changed = CollectionUpdated(collection=request.collection)
    if schema.unenforced:
        listed = ", ".join(
            repr(keyword[:40]) for keyword in schema.unenforced[:_MAX_LISTED_KEYWORDS]
        )
        changed.warnings = [
            f"only required, type, enum, pattern, minItems and maxItems are enforced, not {listed}"
        ]
    return changed


@operation(Access.READ)
async def get_schema(
    request: CollectionRequest, context: OperationContext
) -> CollectionSchemaResult:
    """Get a collection's schema, as JSON text."""
    text = (await context.store.collection_configs.get(request.collection)).meta_schema
    return CollectionSchemaResult(
        collection=request.collection, text=text or "", enabled=text is not None
    )


@operation(Access.WRITE, repeatable=False)
async def delete_schema(request: CollectionRequest, context: OperationContext) -> CollectionUpdated:
    """Delete a collection's schema."""
    await context.store.collection_configs.delete_schema(request.collection)
    return CollectionUpdated(collection=request.collection)


@operation(Access.READ)
async def list_schemas(
    request: CollectionPageRequest, context: OperationContext
) -> CollectionSchemaList:
    """List the schemas of the collections that have one."""
    names, total, next_offset = await list_names_with("meta_schema", request, context)
    texts = await context.store.collection_configs.schemas(names)
    schemas = [CollectionSchema(collection=name, text=text) for name, text in texts.items()]
    return CollectionSchemaList(schemas=schemas, total=total, next_offset=next_offset)


@operation(Access.READ)
async def validate_document(
    request: ValidateDocument, context: OperationContext
) -> ValidationResult:
    """Validate meta against a collection's schema, without writing."""
    text = (await context.store.collection_configs.get(request.collection)).meta_schema
    put = Put(DocumentRef(request.collection, "any"), request.content_md.encode(), request.meta)
    [prepared] = await context.store.writer.prepare([put], context.caller.author)
    if isinstance(prepared, Failure):
        raise prepared
    assert prepared.content is not None
    write_warnings = [prepared.warning] if prepared.warning else []
    if text is None:
        unchecked = f"{request.collection!r} has no schema, so any meta is valid"
        return ValidationResult(valid=True, errors=[], warnings=[unchecked, *write_warnings])
    meta = prepared.content.front_meta | request.meta
    errors = await asyncio.to_thread(lambda: meta_schema.parse(text).violations(meta))
    return ValidationResult(valid=not errors, errors=errors, warnings=write_warnings or None)
