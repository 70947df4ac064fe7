"""What each provider calls things, and what it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal

from yarl import URL

from storage.errors import Invalid, needs_extra
from storage.meaning.model import ModelSpec

Purpose = Literal["document", "query"]
Json = dict[str, Any]

LOCAL = "local"
LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
_LOCAL_TOKENS = 256
"""Its makers' limit. It accepts 512, and was trained on shorter texts."""
_LOCAL_PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")
_USUAL_TOKENS = 512


@dataclass(frozen=True, slots=True, kw_only=True)
class Api:
    url: str
    path: str
    model: str
    needs_key: bool = True
    """At its own URL."""
    max_texts: int
    max_request_tokens: int
    max_tokens: Mapping[str, int]
    """Of one text, by the start of the model's name."""
    request: Callable[[list[str], Purpose], Json]
    """Where it can, it asks for an error in the place of a text cut short."""
    dimensions_field: str
    vectors: Callable[[Any], Any]
    prefixes: Mapping[str, Mapping[Purpose, str]] = field(default_factory=dict)
    """For a model that is told the purpose in the text itself, by the start of its name."""


def _by_index(answer: Any) -> Any:
    return [each["embedding"] for each in sorted(answer["data"], key=lambda each: each["index"])]


_NOMIC: Mapping[str, Mapping[Purpose, str]] = {
    "nomic-embed-text": {"document": "search_document: ", "query": "search_query: "}
}

APIS: Mapping[str, Api] = {
    "openai": Api(
        url="https://api.openai.com/v1",
        path="/embeddings",
        model="text-embedding-3-small",
        # OpenAI takes 2,048, but Hugging Face's compatible server takes only this many.
        max_texts=32,
        max_request_tokens=300_000,
        max_tokens={"text-embedding-3": 8192, "text-embedding-ada": 8192},
        request=lambda texts, _: {"input": texts, "encoding_format": "float"},
        dimensions_field="dimensions",
        vectors=_by_index,
        prefixes=_NOMIC,
    ),
    "ollama": Api(
        url="http://localhost:11434",
        path="/api/embed",
        model="nomic-embed-text",
        needs_key=False,
        # It states no limits. These keep a request short on a machine without a GPU.
        max_texts=32,
        max_request_tokens=50_000,
        max_tokens={"nomic-embed-text-v2": 512, "nomic-embed-text": 2048, "all-minilm": 256},
        request=lambda texts, _: {"input": texts, "truncate": False},
        dimensions_field="dimensions",
        vectors=lambda answer: answer["embeddings"],
        prefixes=_NOMIC,
    ),
    "voyage": Api(
        url="https://api.voyageai.com/v1",
        path="/embeddings",
        model="voyage-3",
        max_texts=128,
        max_request_tokens=120_000,
        max_tokens={"voyage": 4000},
        request=lambda texts, purpose: {"input": texts, "input_type": purpose, "truncation": False},
        dimensions_field="output_dimension",
        vectors=_by_index,
    ),
    "cohere": Api(
        url="https://api.cohere.com/v2",
        path="/embed",
        model="embed-english-v3.0",
        max_texts=96,
        max_request_tokens=128_000,
        max_tokens={"embed-v4": 128_000},
        request=lambda texts, purpose: {
            "texts": texts,
            "input_type": f"search_{purpose}",
            "embedding_types": ["float"],
            "truncate": "NONE",
        },
        dimensions_field="output_dimension",
        vectors=lambda answer: answer["embeddings"]["float"],
    ),
}


def spec_of(
    provider: str,
    model: str | None,
    dimensions: int | None,
    max_tokens: int | None,
    url: str | None,
    key: str | None,
) -> ModelSpec:
    """With the provider's defaults filled in. Raises `Invalid` for a choice that cannot work."""
    if provider == LOCAL:
        if not all(map(find_spec, _LOCAL_PACKAGES)):
            raise Invalid(needs_extra("the embedding provider local", "embeddings"))
        return ModelSpec(LOCAL, model or LOCAL_MODEL, max_tokens or _LOCAL_TOKENS, None, dimensions)
    api = APIS[provider]
    model, url = model or api.model, (url or api.url).rstrip("/")
    _check_url(url)
    if api.needs_key and url == api.url and not key:
        raise Invalid(f"the embedding provider {provider} needs a key (MDDB_EMBEDDING_API_KEY)")
    if key and not (key.isascii() and key.isprintable()):
        raise Invalid("the embedding provider's key holds a character that no key has")
    known = (tokens for start, tokens in api.max_tokens.items() if model.startswith(start))
    return ModelSpec(
        provider, model, max_tokens or next(known, _USUAL_TOKENS), url, dimensions, key
    )


def _check_url(text: str) -> None:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or "@" in url.authority or url.query:
        raise Invalid(
            "the embedding provider's URL (MDDB_EMBEDDING_API_URL) must be http or https, with no "
            "password or query, such as http://localhost:11434"
        )
