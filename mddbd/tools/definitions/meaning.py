"""The part of the toolset `search` that deals in meaning."""

from typing import Any

from mddbd.operations.meaning import comparing, hybrid, searching, upkeep
from mddbd.tools.definition import Definition
from mddbd.tools.results import meaning as meaning_results
from mddbd.tools.results import plain

_OF_VECTORS = ("distance_metric", "oversample")

TOOLS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="hybrid_search",
        description=(
            "Search by words and by meaning at once: the best choice for a question. Each hit has "
            "its key and a passage. To read on, give get_document its heading or its lines."
        ),
        operation=hybrid.hybrid_search,
        present=meaning_results.hybrid_hits,
        is_core_with_embeddings=True,
        open_world=True,
        defaults={"highlight": True, "max_highlights": 1},
        unlisted=(
            *_OF_VECTORS,
            *("algorithm", "vector_algorithm", "strategy", "rrf_k", "threshold", "lang", "boost"),
            *("disable_stem", "disable_synonyms", "field_weights", "facet_by", "facet_max_values"),
            *("highlight", "highlight_tag", "max_highlights", "fragment_size", "fields"),
        ),
    ),
    Definition(
        name="semantic_search",
        description=(
            "Search by meaning alone, which finds passages that use other words. For exact names "
            "or error messages, use full_text_search."
        ),
        operation=searching.vector_search,
        present=meaning_results.near_hits,
        is_core_with_embeddings=True,
        open_world=True,
        required=("query",),
        hidden=("query_vector",),
        unlisted=(*_OF_VECTORS, "algorithm", "window_size", "mmr_lambda", "fields"),
    ),
    Definition(
        name="cross_search",
        description=(
            "Search several collections by meaning. Give a query or, to find what is like a "
            "document, source_collection and source_doc_id."
        ),
        operation=searching.cross_search,
        present=meaning_results.near_hits,
        open_world=True,
        hidden=("query_vector",),
        unlisted=(*_OF_VECTORS, "algorithm", "window_size", "mmr_lambda", "fields"),
    ),
    Definition(
        name="classify_document",
        description="Rank labels by how near in meaning each is to a text or a document.",
        operation=comparing.classify,
        present=plain.leading("results", "the lower labels are left out"),
        open_world=True,
        unlisted=("multi",),
    ),
    Definition(
        name="find_duplicates",
        description="Group documents that have the same text, or nearly the same meaning.",
        operation=comparing.find_duplicates,
        present=meaning_results.duplicates,
    ),
    Definition(
        name="vector_stats",
        description="Say which model embeds the documents, and how far it has got.",
        operation=upkeep.vector_stats,
        present=meaning_results.vector_stats,
    ),
    Definition(
        name="vector_reindex",
        description="Wait until a collection is embedded, and retry the documents that failed.",
        operation=upkeep.vector_reindex,
        present=plain.leading("errors", "more errors are left out"),
        open_world=True,
        is_long=True,
    ),
)
