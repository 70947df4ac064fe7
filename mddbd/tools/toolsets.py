"""The built-in tools of each toolset, in the order of `tools/list`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from config.settings import Toolset
from mddbd.tools import (
    backup,
    browse,
    collections,
    dictionaries,
    fulltext,
    grep,
    jobs,
    links,
    memory,
    replace,
    semantic,
    transfer,
    undo,
    webhooks,
)
from mddbd.tools.documents import history, listings, move, read, write
from mddbd.tools.spec import ToolSpec

TOOLSETS: Mapping[Toolset, Sequence[ToolSpec[Any, Any]]] = {
    "core": (
        # Some clients probe a server by calling its first tool, so it must need no arguments and
        # be harmless.
        collections.GET_STATS,
        fulltext.FULL_TEXT_SEARCH,
        grep.GREP_DOCUMENTS,
        browse.BROWSE_DOCUMENTS,
        listings.SEARCH_DOCUMENTS,
        read.GET_DOCUMENT,
        write.ADD_DOCUMENT,
        write.UPDATE_DOCUMENT,
        write.EDIT_DOCUMENT,
        replace.REPLACE_TEXT,
        move.MOVE_DOCUMENT,
        write.DELETE_DOCUMENT,
        links.GET_LINKS,
        history.LIST_CHANGES,
        undo.UNDO_CHANGES,
        history.LIST_REVISIONS,
        history.RESTORE_REVISION,
        listings.LIST_ITEMS,
        listings.GET_META_KEYS,
        listings.AGGREGATE,
    ),
    "search": (
        semantic.HYBRID_SEARCH,
        semantic.SEMANTIC_SEARCH,
        semantic.CROSS_SEARCH,
        semantic.CLASSIFY_DOCUMENT,
        semantic.FIND_DUPLICATES,
        semantic.VECTOR_STATS,
        semantic.GET_INDEXING_STATUS,
        semantic.VECTOR_REINDEX,
        fulltext.AUTOCOMPLETE,
        dictionaries.LIST_SYNONYMS,
        dictionaries.ADD_SYNONYM,
        dictionaries.DELETE_SYNONYM,
        dictionaries.LIST_STOPWORDS,
        dictionaries.ADD_STOPWORDS,
        dictionaries.DELETE_STOPWORDS,
        fulltext.FTS_LANGUAGES,
        fulltext.FTS_REINDEX,
    ),
    "bulk": (
        write.ADD_DOCUMENTS_BATCH,
        write.DELETE_DOCUMENTS_BATCH,
        transfer.INGEST_DOCUMENTS,
        transfer.UPLOAD_FILE,
        transfer.IMPORT_URL,
        transfer.EXPORT_DOCUMENTS,
        jobs.BULK_INGEST_SUBMIT,
        jobs.BULK_INGEST_STATUS,
        jobs.BULK_INGEST_LIST,
        jobs.BULK_INGEST_CANCEL,
    ),
    "schema": (
        read.GET_DOCUMENT_META,
        collections.SET_SCHEMA,
        collections.GET_SCHEMA,
        collections.DELETE_SCHEMA,
        collections.LIST_SCHEMAS,
        collections.VALIDATE_DOCUMENT,
    ),
    "memory": (
        memory.MEMORY_START_SESSION,
        memory.MEMORY_ADD_MESSAGE,
        memory.MEMORY_RECALL,
        memory.MEMORY_SUMMARIZE,
        memory.MEMORY_LIST_SESSIONS,
        memory.MEMORY_SESSION_HISTORY,
    ),
    "events": (
        webhooks.REGISTER_WEBHOOK,
        webhooks.LIST_WEBHOOKS,
        webhooks.DELETE_WEBHOOK,
    ),
    "admin": (
        collections.DELETE_COLLECTION,
        write.SET_TTL,
        read.GET_CHECKSUM,
        collections.TRUNCATE_REVISIONS,
        collections.GET_COLLECTION_CONFIG,
        collections.SET_COLLECTION_CONFIG,
        collections.LIST_COLLECTION_CONFIGS,
        backup.CREATE_BACKUP,
        backup.LIST_BACKUPS,
        backup.RESTORE_BACKUP,
    ),
}

BUILTIN_TOOLS = tuple(tool for tools in TOOLSETS.values() for tool in tools)
TOOLSET_BY_TOOL = {tool.name: toolset for toolset, tools in TOOLSETS.items() for tool in tools}

_TOOLS_IN_MDDB: Mapping[str, Sequence[ToolSpec[Any, Any]]] = {
    "search": (
        *(fulltext.FULL_TEXT_SEARCH, listings.SEARCH_DOCUMENTS),
        *(listings.GET_META_KEYS, listings.AGGREGATE),
        read.GET_DOCUMENT,  # Hits here have passages in place of whole texts.
    ),
    "documents": (
        *(read.GET_DOCUMENT, read.GET_DOCUMENT_META, transfer.EXPORT_DOCUMENTS),
        *(write.ADD_DOCUMENT, write.UPDATE_DOCUMENT, write.DELETE_DOCUMENT, write.SET_TTL),
        *(write.ADD_DOCUMENTS_BATCH, write.DELETE_DOCUMENTS_BATCH),
        *(history.LIST_REVISIONS, history.RESTORE_REVISION),
    ),
    "ingest": (
        *(transfer.INGEST_DOCUMENTS, transfer.UPLOAD_FILE, transfer.IMPORT_URL),
        *(jobs.BULK_INGEST_SUBMIT, jobs.BULK_INGEST_STATUS),
        *(jobs.BULK_INGEST_LIST, jobs.BULK_INGEST_CANCEL),
    ),
    "webhooks": TOOLSETS["events"],
    "admin": (
        *(collections.GET_STATS, fulltext.FTS_REINDEX),
        *(semantic.VECTOR_STATS, semantic.VECTOR_REINDEX),
        *(dictionaries.LIST_SYNONYMS, dictionaries.ADD_SYNONYM, dictionaries.DELETE_SYNONYM),
        *(dictionaries.LIST_STOPWORDS, dictionaries.ADD_STOPWORDS, dictionaries.DELETE_STOPWORDS),
    ),
}
"""The tools that MDDB has under each name, besides those of mddbd's toolset of the same name."""


def is_selected(tool: ToolSpec[Any, Any], toolsets: Collection[str]) -> bool:
    """Return whether any of the named toolsets has a built-in tool.

    No list that was written for MDDB has `core`. Beside it, a name has only mddbd's meaning.
    """
    if "all" in toolsets or TOOLSET_BY_TOOL[tool.name] in toolsets:
        return True
    mddb_names = set(toolsets).difference(TOOLSETS) if "core" in toolsets else toolsets
    return any(tool is other for name in mddb_names for other in _TOOLS_IN_MDDB.get(name, ()))
