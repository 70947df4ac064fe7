"""The tools that fill, export, describe and govern a collection."""

from typing import Any

from mddbd.operations.collections import configs, truncating, validation
from mddbd.operations.documents import describing, writing
from mddbd.operations.transfer import downloading, exports, ingesting, uploading
from mddbd.tools import losses
from mddbd.tools.definition import Definition
from mddbd.tools.results import batches as batch_results
from mddbd.tools.results import collections as collection_results
from mddbd.tools.results import documents as document_results
from mddbd.tools.results import words as word_results

COLLECTION_DEFINITIONS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="ingest_documents",
        description=(
            "Add or replace many scraped pages in one commit. Each gains its source as meta, and "
            "takes its key from its URL if it has none."
        ),
        operation=ingesting.ingest_documents,
        present=batch_results.counts,
        toolset="bulk",
        idempotent=False,
        is_long=True,
        required=("documents",),
    ),
    Definition(
        name="upload_file",
        description=(
            "Store a base64 file: Markdown or text as it is, YAML or a log in a code fence, and "
            "HTML, PDF, DOCX, ODT, RTF or LaTeX converted to Markdown."
        ),
        operation=uploading.upload_file,
        present=collection_results.uploaded,
        toolset="bulk",
        idempotent=False,
    ),
    Definition(
        name="import_url",
        description=(
            "Fetch a web page or a file, and store it as a document. HTML, PDF, DOCX, ODT, RTF "
            "and LaTeX are converted to Markdown."
        ),
        operation=downloading.import_url,
        present=document_results.written,
        toolset="bulk",
        idempotent=False,
        open_world=True,
    ),
    Definition(
        name="export_documents",
        description=(
            "Read a whole collection a page at a time, with texts. Pass next_cursor as cursor "
            "until there is none."
        ),
        operation=exports.export_documents,
        present=collection_results.export_page,
        toolset="bulk",
        descriptions={"format": "No effect.", "cursor": "The last page's next_cursor."},
    ),
    Definition(
        name="set_ttl",
        description="Set or clear a document's expiry, without making a revision.",
        operation=writing.set_ttl,
        present=document_results.written,
        toolset="admin",
        required=("ttl",),
    ),
    Definition(
        name="get_checksum",
        description="Sum up a collection's contents in 8 hex digits, to tell whether they changed.",
        operation=describing.get_checksum,
        present=word_results.whole,
        toolset="admin",
    ),
    Definition(
        name="truncate_revisions",
        description=(
            "Erase the older revisions in a collection for good. Every current state stays."
        ),
        operation=truncating.truncate_revisions,
        present=word_results.whole,
        toolset="admin",
        destructive=True,
        idempotent=False,
        is_long=True,
        loss=losses.of_a_truncation,
        required=("keep_revs",),
    ),
    Definition(
        name="get_collection_config",
        description="Show how a collection is described, and how much history it keeps.",
        operation=configs.get_collection_config,
        present=collection_results.config,
        toolset="admin",
    ),
    Definition(
        name="set_collection_config",
        description=(
            "Change a collection's config. What is left out stays; an empty value or 0 clears."
        ),
        operation=configs.set_collection_config,
        present=word_results.whole,
        toolset="admin",
        loss=losses.of_a_bounded_history,
        defaults={"merge": True},
        hidden=[name for name in configs.UNSUPPORTED if name != "wordpress"],
    ),
    Definition(
        name="list_collection_configs",
        description="List the collections that have a config, each with it.",
        operation=configs.list_collection_configs,
        present=collection_results.configs,
        toolset="admin",
    ),
    Definition(
        name="get_document_meta",
        description="Show a document's meta, revision, size and times, without its text.",
        operation=describing.get_document_meta,
        present=collection_results.document_meta,
        toolset="schema",
    ),
    Definition(
        name="set_schema",
        description=(
            "Set the schema that the meta of later writes to a collection must fit, front matter "
            "included. It replaces any other."
        ),
        operation=validation.set_schema,
        present=word_results.whole,
        toolset="schema",
    ),
    Definition(
        name="get_schema",
        description="Show the schema that a collection's meta must fit.",
        operation=validation.get_schema,
        present=collection_results.schema,
        toolset="schema",
    ),
    Definition(
        name="delete_schema",
        description="Delete a collection's schema, so that it takes any meta.",
        operation=validation.delete_schema,
        present=word_results.whole,
        toolset="schema",
        destructive=True,
    ),
    Definition(
        name="list_schemas",
        description="List the collections that have a schema, each with it.",
        operation=validation.list_schemas,
        present=collection_results.schemas,
        toolset="schema",
    ),
    Definition(
        name="validate_document",
        description="Check meta against a collection's schema, and write nothing.",
        operation=validation.validate_document,
        present=batch_results.verdict,
        toolset="schema",
    ),
)
