"""The task prefixes and token limits of open and hosted models, whichever provider serves them."""

import re
from typing import NamedTuple


class KnownModel(NamedTuple):
    query_prefix: str = ""
    document_prefix: str = ""
    max_tokens: int | None = None
    """None leaves the limit to the provider's table."""


_GOOGLE = ("task: search result | query: ", "title: none | text: ")
_BGE_QUERY = "Represent this sentence for searching relevant passages: "
_QWEN_QUERY = (
    "Instruct: Given a web search query, retrieve relevant passages that answer the query\nQuery:"
)

_BY_PATTERN = {
    r"nomic-embed-text": KnownModel("search_query: ", "search_document: "),
    r"embeddinggemma": KnownModel(*_GOOGLE, 2048),
    r"gemini-embedding-2": KnownModel(*_GOOGLE, 8192),
    r"gemini-embedding-001": KnownModel(max_tokens=2048),
    r"qwen3-embedding": KnownModel(_QWEN_QUERY, "", 32_768),
    r"snowflake-arctic-embed(2|-\w-v2)": KnownModel("query: "),
    r"snowflake-arctic-embed|mxbai-embed-large|bge-(small|base|large)-en": KnownModel(_BGE_QUERY),
    r"\be5-(small|base|large)(?!.*instruct)": KnownModel("query: ", "passage: "),
}
"""The first match counts. Servers add to a name on both sides, as in `text-embedding-…:q8_0`."""


def known_model(name: str) -> KnownModel:
    """Look up a model by its name, ignoring case and any publisher or folder before it."""
    base_name = name.rstrip("/").rpartition("/")[2].lower()
    matches = (model for pattern, model in _BY_PATTERN.items() if re.search(pattern, base_name))
    return next(matches, KnownModel())
