"""The toolset `core`: finding, reading and changing one document."""

from typing import Any

from mddbd.operations import changes, fulltext, links, status
from mddbd.operations.documents import aggregates, edit, history, listings, read, write
from mddbd.tools import documents
from mddbd.tools import listings as tools_listings
from mddbd.tools.listings import aggregation, meta_keys
from mddbd.tools.spec import ToolSpec

GET_STATS = ToolSpec(
    name="get_stats",
    description="List the collections, with how many documents each holds.",
    operation=status.get_stats,
    present=tools_listings.stats,
)

FULL_TEXT_SEARCH = ToolSpec(
    name="full_text_search",
    description=(
        "Search the documents by words, best match first. Each hit has its key and its best "
        "passages. To read on, give get_document a passage's heading or lines. total counts the "
        "hits returned, and totalMatches all of them."
    ),
    operation=fulltext.full_text_search,
    present=tools_listings.hits,
    defaults={
        "limit": 10,
        "highlight": True,
        "max_highlights": tools_listings.USUAL_PASSAGES,
        "include_content": False,
    },
    descriptions={
        "max_highlights": "The most passages of each hit. By default, lower hits may get only 1.",
        "fields": "Return these names of meta with each hit.",
    },
)

SEARCH_DOCUMENTS = ToolSpec(
    name="search_documents",
    description=(
        "List documents by meta, or browse a folder by key_prefix. It takes no words: for those "
        "use full_text_search. Texts are included if they all fit."
    ),
    operation=listings.search_documents,
    present=tools_listings.documents,
    defaults={"max_folders": 200},
    descriptions={
        "filter_meta": 'As in {"tag": ["a", "b"]}: one of the values, for every name given.',
        "sort": "Highest or newest first, unless asc. Left out: by key, from A to Z.",
    },
)

# The first tool is harmless with no arguments, since some clients probe a server by calling it.
TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    GET_STATS,
    FULL_TEXT_SEARCH,
    SEARCH_DOCUMENTS,
    ToolSpec(
        name="get_document",
        description=(
            "Read a document, or better only a section or a range of lines. A long text is cut, "
            "and comes with its outline and next_line. outline true shows what sections it has."
        ),
        operation=read.get_document,
        present=documents.excerpt,
        hidden=("env",),
    ),
    ToolSpec(
        name="add_document",
        description=(
            "Add a document, or replace the whole of one that exists. It can be searched at once. "
            "expected_revision 0 makes sure that nothing is replaced."
        ),
        operation=write.add_document,
        present=documents.written,
        destructive=True,
        required=("content_md",),
        descriptions={
            "collection": "The collection's name. A new name makes a new collection.",
            "lang": "The text's language, such as de. Leave out for the server's default.",
            "meta": 'Names and values to file it under, as in {"tag": ["faq"]}.',
        },
    ),
    ToolSpec(
        name="update_document",
        description=(
            "Replace a document's whole text, meta or TTL; what is left out stays. For a part of "
            "the text, use edit_document. Pass the revision that you read as expected_revision, "
            "so that no other edit is overwritten."
        ),
        operation=write.update_document,
        present=documents.written,
        destructive=True,
    ),
    ToolSpec(
        name="edit_document",
        description=(
            "Change a part of a document without sending the rest: replace some text, or replace, "
            "delete or add to a section. Returns the new revision and a diff."
        ),
        operation=edit.edit_document,
        present=documents.edited,
        destructive=True,
        idempotent=False,
    ),
    ToolSpec(
        name="move_document",
        description=(
            "Rename or move a document, with its history. Links to it and from it are corrected. "
            "It never overwrites."
        ),
        operation=links.move_document,
        present=documents.moved,
        destructive=True,
        idempotent=False,
    ),
    ToolSpec(
        name="delete_document",
        description="Delete a document. restore_revision undoes it.",
        operation=write.delete_document,
        present=documents.deleted,
        destructive=True,
        hidden=("purge",),
    ),
    ToolSpec(
        name="get_links",
        description=(
            "List the outgoing links, backlinks or broken links of a document or a collection, "
            "with their lines. Covers Markdown links and [[wikilinks]]."
        ),
        operation=links.get_links,
        present=documents.links,
        defaults={"limit": 50},
    ),
    ToolSpec(
        name="list_changes",
        description=(
            "List what changed, when and by whom, newest first. To catch up later, pass the "
            "result's head as after."
        ),
        operation=changes.list_changes,
        present=documents.changes,
        defaults={"limit": 20},
    ),
    ToolSpec(
        name="list_revisions",
        description="List a document's revisions, newest first, also after a delete.",
        operation=history.list_revisions,
        present=documents.revisions,
        defaults={"limit": 20},
    ),
    ToolSpec(
        name="restore_revision",
        description="Undo changes or a delete, by writing a past revision as a new one.",
        operation=history.restore_revision,
        present=documents.written,
        destructive=True,
    ),
    ToolSpec(
        name="get_meta_keys",
        description="List the names of meta in a collection, with their values, for filter_meta.",
        operation=aggregates.get_meta_keys,
        present=meta_keys,
        defaults={"limit": 20},
    ),
    ToolSpec(
        name="aggregate",
        description="Count a collection's documents by meta (facets) or by date (histograms).",
        operation=aggregates.aggregate,
        present=aggregation,
    ),
)
