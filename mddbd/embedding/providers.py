"""The embedding providers' request formats and limits, and the task prefixes of known models."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mddbd.inference.local import require_packages
from mddbd.inference.remote import Provider
from storage.errors import Invalid
from storage.semantic.types import ModelSpec

Purpose = Literal["document", "query"]
Json = dict[str, Any]

LOCAL = "local"
LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
_LOCAL_MAX_TOKENS = 256
"""The limit that the model's authors set. It accepts 512, but was trained on shorter texts."""
_DEFAULT_MAX_TOKENS = 512

_GOOGLE = ("task: search result | query: ", "title: none | text: ")
_BGE_QUERY = "Represent this sentence for searching relevant passages: "
_QWEN_QUERY = (
    "Instruct: Given a web search query, retrieve relevant passages that answer the query\nQuery:"
)


class KnownModel(NamedTuple):
    """The task prefixes and token limit of a model, whichever provider serves it."""

    query_prefix: str = ""
    document_prefix: str = ""
    max_tokens: int | None = None
    """The model's token limit. None leaves it to the provider's table."""


_KNOWN_MODELS = {
    r"nomic-embed-text": KnownModel("search_query: ", "search_document: "),
    r"embeddinggemma": KnownModel(*_GOOGLE, 2048),
    r"gemini-embedding-2": KnownModel(*_GOOGLE, 8192),
    r"gemini-embedding-001": KnownModel(max_tokens=2048),
    r"qwen3-embedding": KnownModel(_QWEN_QUERY, "", 32_768),
    r"snowflake-arctic-embed(2|-\w-v2)": KnownModel("query: "),
    r"snowflake-arctic-embed|mxbai-embed-large|bge-(small|base|large)-en": KnownModel(_BGE_QUERY),
    r"\be5-(small|base|large)(?!.*instruct)": KnownModel("query: ", "passage: "),
}
"""Known models by name pattern. The first match wins.

Patterns are not anchored, since servers add to both ends of a name, as in `text-embedding-…:q8_0`.
"""


def find_known_model(name: str) -> KnownModel:
    """Look up a model by its name, ignoring case and any publisher or folder before it."""
    base_name = name.rstrip("/").rpartition("/")[2].lower()
    matches = (model for pattern, model in _KNOWN_MODELS.items() if re.search(pattern, base_name))
    return next(matches, KnownModel())


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderApi:
    """The HTTP API of one embedding provider."""

    url: str
    path: str
    model: str
    needs_key: bool = True
    """Whether the provider's default URL requires an API key."""
    max_texts: int
    max_request_tokens: int
    max_tokens: Mapping[str, int]
    """The token limit of one text, by prefix of the model's name."""
    build_request: Callable[[list[str], Purpose], Json]
    """Builds the request body. Where the API allows, it asks for an error instead of truncation."""
    dimensions_field: str
    parse_vectors: Callable[[Any], Any]
    """Extracts the vectors from a parsed response, in the order of the texts."""
    token_ceiling: int = 1_000_000
    """The most tokens that the provider reads of one text, even if the model takes more."""


@dataclass(frozen=True, kw_only=True)
class PrefixedSpec(ModelSpec):
    """A model, and the task prefixes that are put before its inputs."""

    query_prefix: str
    document_prefix: str

    def prefix_for(self, purpose: Purpose) -> str:
        return self.query_prefix if purpose == "query" else self.document_prefix

    @property
    def identity(self) -> bytes:
        """The model's identity, extended by its document prefix, which changes the vectors.

        The query prefix is omitted, since it changes no stored vector. Stored identities that name
        no prefix imply Nomic's for its models, and none for the rest.
        """
        is_nomic = self.name.rpartition("/")[2].startswith("nomic-embed-text")
        implied = "search_document: " if is_nomic and self.provider in ("openai", "ollama") else ""
        suffix = "" if self.document_prefix == implied else ascii((self.document_prefix,))
        return super().identity + suffix.encode()


def _parse_indexed_vectors(response: Any) -> Any:
    """Extract the vectors of an OpenAI-style response, ordered by their `index`.

    Gemini omits an index of 0, and some other servers omit them all and keep the order.
    """
    indexes = [item.get("index") for item in response["data"]]
    vectors = [item["embedding"] for item in response["data"]]
    if not any(indexes):
        return vectors
    by_index = {index or 0: vector for index, vector in zip(indexes, vectors, strict=True)}
    return [by_index[index] for index in range(len(vectors))]


APIS: Mapping[str, ProviderApi] = {
    "openai": ProviderApi(
        url="https://api.openai.com/v1",
        path="/embeddings",
        model="text-embedding-3-small",
        # OpenAI takes 2,048, but Hugging Face's compatible server takes only this many.
        max_texts=32,
        max_request_tokens=300_000,
        max_tokens={"text-embedding-3": 8192, "text-embedding-ada": 8192},
        build_request=lambda texts, _: {"input": texts, "encoding_format": "float"},
        dimensions_field="dimensions",
        parse_vectors=_parse_indexed_vectors,
    ),
    "ollama": ProviderApi(
        url="http://localhost:11434",
        path="/api/embed",
        model="nomic-embed-text",
        needs_key=False,
        # Ollama documents no limits. These keep a request short on a machine without a GPU.
        max_texts=32,
        max_request_tokens=50_000,
        max_tokens={"nomic-embed-text-v2": 512, "nomic-embed-text": 2048, "all-minilm": 256},
        token_ceiling=2048,  # Ollama's default batch size, which one text must fit.
        build_request=lambda texts, _: {"input": texts, "truncate": False},
        dimensions_field="dimensions",
        parse_vectors=lambda response: response["embeddings"],
    ),
    "voyage": ProviderApi(
        url="https://api.voyageai.com/v1",
        path="/embeddings",
        model="voyage-4",
        max_texts=128,
        max_request_tokens=120_000,
        max_tokens={"voyage-4": 32_000, "voyage": 4000},
        build_request=lambda texts, purpose: {
            "input": texts,
            "input_type": purpose,
            "truncation": False,
        },
        dimensions_field="output_dimension",
        parse_vectors=_parse_indexed_vectors,
    ),
    "cohere": ProviderApi(
        url="https://api.cohere.com/v2",
        path="/embed",
        model="embed-english-v3.0",
        max_texts=96,
        max_request_tokens=128_000,
        max_tokens={"embed-v4": 128_000},
        build_request=lambda texts, purpose: {
            "texts": texts,
            "input_type": f"search_{purpose}",
            "embedding_types": ["float"],
            "truncate": "NONE",
        },
        dimensions_field="output_dimension",
        parse_vectors=lambda response: response["embeddings"]["float"],
    ),
}


def resolve_spec(
    provider: str,
    model: str | None,
    dimensions: int | None,
    max_tokens: int | None,
    url: str | None,
    key: str | None,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
) -> PrefixedSpec:
    """Fill in the provider's and the model's defaults. Raises `Invalid` for unusable values."""
    if provider == LOCAL:
        require_packages("the embedding provider local")
        model, max_tokens, url, key = (
            model or LOCAL_MODEL,
            max_tokens or _LOCAL_MAX_TOKENS,
            None,
            None,
        )
    else:
        api = APIS[provider]
        model, url = model or api.model, (url or api.url).rstrip("/")
        Provider("embedding", provider, url, key).check(example_url=api.url)
        if api.needs_key and url == api.url and not key:
            raise Invalid(f"the embedding provider {provider} needs a key (MDDB_EMBEDDING_API_KEY)")
        max_tokens = max_tokens or _token_limit(api, model)
    known = find_known_model(model)
    return PrefixedSpec(
        *(provider, model, max_tokens, url, dimensions, key),
        query_prefix=_resolve_prefix("query", query_prefix, known.query_prefix, max_tokens),
        document_prefix=_resolve_prefix(
            "document", document_prefix, known.document_prefix, max_tokens
        ),
    )


def _token_limit(api: ProviderApi, model: str) -> int:
    listed = (tokens for start, tokens in api.max_tokens.items() if model.startswith(start))
    return min(
        next(listed, find_known_model(model).max_tokens or _DEFAULT_MAX_TOKENS), api.token_ceiling
    )


def _resolve_prefix(purpose: Purpose, custom: str | None, default: str, max_tokens: int) -> str:
    """Return the custom prefix, or else the model's default. Raises `Invalid` if it is too long.

    A custom prefix may take a quarter of the token limit, leaving the rest for the headings and
    text. The model's own prefix is always accepted: each fits the lowest limit that can be set.
    """
    prefix = default if custom is None else custom
    if prefix != default and (size := len(prefix.encode())) > max_tokens // 4:
        raise Invalid(
            f"the {purpose} prefix has {size:,} bytes, which needs a limit of {4 * size:,} tokens: "
            "shorten it, or raise MDDB_EMBEDDING_MAX_TOKENS"
        )
    return prefix
