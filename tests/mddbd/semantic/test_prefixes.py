"""Task prefixes and token limits: the defaults of known models, and the settings for them."""

import json

import pytest
from aiohttp import web

from config.sources import load
from mddbd.embedding.providers import resolve_spec
from storage.errors import Invalid
from storage.semantic.types import ModelSpec
from tests.support.embedding_provider import embed_text
from tests.support.semantic import add_all, embed_backlog, keys, vector_search

GEMMA = ("title: none | text: ", "task: search result | query: ")
QWEN = (
    "Instruct: Given a web search query, retrieve relevant passages that answer the query\nQuery:"
)


@pytest.mark.parametrize(
    ("name", "model", "prefixes"),
    [
        ("ollama", "embeddinggemma:300m", GEMMA),
        ("openai", "text-embedding-embeddinggemma-300m", GEMMA),
        ("ollama", "qwen3-embedding:0.6b", ("", QWEN)),
        ("openai", "Qwen/Qwen3-Embedding-8B", ("", QWEN)),
    ],
)
async def test_a_known_model_gets_its_prefixes_and_whole_chunks(
    provider, start, name, model, prefixes
):
    client = await start(**provider.settings(name), embedding_model=model)
    text = " ".join(["car"] * 350)
    await add_all(client, {"a": text})
    await vector_search(client, "boat")
    assert provider.texts == [f"{prefixes[0]}a\n\n{text}", f"{prefixes[1]}boat"]


async def test_only_another_document_prefix_embeds_again(provider, start):
    async def texts_sent(**prefixes):
        provider.requests.clear()
        client = await start(**provider.settings("openai"), **prefixes)
        await add_all(client, {"a": "car"})
        assert keys(await vector_search(client, "car")) == ["a"]
        await client.stop()
        return provider.texts

    assert await texts_sent() == ["a\n\ncar", "car"]
    assert await texts_sent(embedding_query_prefix="q: ") == ["q: car"]
    assert await texts_sent(embedding_document_prefix="d: ") == ["d: a\n\ncar", "car"]


async def test_a_stored_config_has_prefixes(provider, start):
    client = await start()
    await client.add("a", "car")
    config = {"id": "c", "provider": "ollama", "apiUrl": provider.url, "isDefault": True}
    await client.rest("embedding-configs", config | {"queryPrefix": "q\n", "documentPrefix": ""})
    await embed_backlog(client)
    await vector_search(client, "boat")
    assert provider.texts == ["a\n\ncar", "q\nboat"]
    stored = await client.ok("embedding-configs/c")
    assert (stored["queryPrefix"], stored["documentPrefix"]) == ("q\n", "")


@pytest.mark.parametrize(
    ("name", "model", "max_tokens", "document_prefix"),
    [
        ("ollama", "nomic-embed-text", 2048, None),
        ("openai", "nomic-ai/nomic-embed-text-v1.5", 512, None),
        ("openai", "text-embedding-3-small", 8192, None),
        ("ollama", "mxbai-embed-large", 512, None),
        ("voyage", "voyage-3", 4000, None),
        ("ollama", "embeddinggemma", 2048, ""),
    ],
)
def test_vectors_stored_before_prefixes_were_settings_stay_valid(
    name, model, max_tokens, document_prefix
):
    url = "http://127.0.0.1:1"
    spec = resolve_spec(name, model, None, None, url, None, None, document_prefix)
    stored = ModelSpec(name, model, max_tokens, url)
    assert (spec.identity, spec.max_tokens) == (stored.identity, stored.max_tokens)
    assert (
        resolve_spec(name, model, None, None, url, None, None, "other: ").identity
        != stored.identity
    )


@pytest.mark.parametrize(
    ("given", "prefix"),
    [("query: ", "query: "), ("a\n", "a\n"), (r"a\nb: ", "a\nb: "), ("none", ""), (" ", None)],
)
def test_a_variable_keeps_the_white_space_of_a_prefix(given, prefix):
    settings, _ = load({}, {"MDDB_EMBEDDING_QUERY_PREFIX": given}, None)
    assert settings.embedding_query_prefix == prefix


def test_an_empty_prefix_in_the_file_is_none_at_all(tmp_path):
    (file := tmp_path / "mddb.yaml").write_text('embedding: {documentPrefix: ""}')
    assert load({}, {}, file).settings.embedding_document_prefix == ""


async def test_a_prefix_too_long_for_the_token_limit_stops_start_up(provider, start):
    with pytest.raises(Invalid, match="the document prefix has 130 bytes"):
        await start(**provider.settings("cohere"), embedding_document_prefix="é" * 65)


@pytest.mark.parametrize(
    "items",
    [
        [("car", {}), ("boat", {"index": 1})],
        [("boat", {"index": 1}), ("car", {})],
        [("car", {"index": None}), ("boat", {"index": 1})],
        [("car", {}), ("boat", {})],
    ],
    ids=str,
)
async def test_an_index_may_be_omitted_as_gemini_does(provider, start, items):
    client = await start(**provider.settings("openai"))
    data = [{"embedding": embed_text(word), **index} for word, index in items]
    provider.answers = [web.HTTPOk(text=json.dumps({"data": data}))]
    await add_all(client, {"a": "# One\n\ncar\n\n# Two\n\nboat"})
    assert provider.requests == []
    assert [(await vector_search(client, word))[0]["heading"] for word in ("car", "boat")] == [
        "One",
        "Two",
    ]


@pytest.mark.needs_extra("embeddings")
async def test_the_local_model_gets_prefixes(start):
    client = await start(embedding_provider="local", embedding_query_prefix="sailing boat: ")
    await add_all(client, {"a": "A car on the road.", "b": "A sailing boat."})
    assert keys(await vector_search(client, "car"))[0] == "b"


@pytest.mark.parametrize("max_tokens", [128, 256])
async def test_a_built_in_prefix_works_under_a_low_limit(provider, start, max_tokens):
    client = await start(
        **provider.settings("openai"),
        embedding_model="Qwen/Qwen3-Embedding-0.6B",
        embedding_max_tokens=max_tokens,
    )
    await add_all(client, {"a": "car"})
    for query in ("car", "car " * 100):
        assert keys(await vector_search(client, query)) == ["a"]
        assert provider.texts[-1].startswith(f"{QWEN}car")
