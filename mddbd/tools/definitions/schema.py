"""The toolset `schema`: what meta a collection takes."""

from typing import Any

from mddbd.operations.collections import validation
from mddbd.operations.documents import (
    describing,
)
from mddbd.tools import losses
from mddbd.tools.definition import Definition
from mddbd.tools.results import batches as batch_results
from mddbd.tools.results import collections as collection_results
from mddbd.tools.results import plain

SCHEMA_TOOLS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="get_document_meta",
        description="Show a document's meta, revision, size and times, without its text.",
        operation=describing.get_document_meta,
        present=collection_results.document_meta,
    ),
    Definition(
        name="set_schema",
        description=(
            "Set the schema that the meta of later writes to a collection must fit, front matter "
            "included. It replaces any other."
        ),
        operation=validation.set_schema,
        present=plain.whole,
        destructive=True,
        loss=losses.of_a_replaced_schema,
    ),
    Definition(
        name="get_schema",
        description="Show the schema that a collection's meta must fit.",
        operation=validation.get_schema,
        present=collection_results.schema,
    ),
    Definition(
        name="delete_schema",
        description="Delete a collection's schema, so that it takes any meta.",
        operation=validation.delete_schema,
        present=plain.whole,
        destructive=True,
        loss=losses.of_a_schema,
    ),
    Definition(
        name="list_schemas",
        description="List the collections that have a schema, each with it.",
        operation=validation.list_schemas,
        present=collection_results.schemas,
    ),
    Definition(
        name="validate_document",
        description="Check meta against a collection's schema, and write nothing.",
        operation=validation.validate_document,
        present=batch_results.verdict,
    ),
)
