import pytest
from aiohttp import web

from mddbd.embedding import remote
from mddbd.embedding.providers import APIS
from mddbd.inference import local
from storage.errors import Invalid
from tests.support.embedding_provider import FakeProvider
from tests.support.semantic import (
    add_all,
    embed_backlog,
    keys,
    vector_search,
    wait_for_vector_stats,
)

each_api = pytest.mark.parametrize("name", APIS)
KEY = "sk-secret"


@each_api
async def test_many_and_long_documents_keep_within_the_provider_limits(name, provider, start):
    provider.key = KEY
    settings = {"embedding_api_key": KEY, "embedding_chunk_size": 20_000}
    client = await start(**provider.settings(name), **settings)
    long = " ".join(f"蜂{n}" for n in range(17_000))
    done = await add_all(client, {str(n): f"w{n}" for n in range(300)} | {"l": long, "c": "a car"})
    assert done["errors"] == []
    assert keys(await vector_search(client, "c automobile"))[0] == "c"
    assert {request["model"] for request in provider.requests} == {APIS[name].model}


@pytest.mark.parametrize(
    ("name", "field", "values"),
    [
        ("voyage", "input_type", ["document", "query"]),
        ("cohere", "input_type", ["search_document", "search_query"]),
        ("ollama", "input", [["search_document: a\n\ncar"], ["search_query: boat"]]),
        ("openai", "input", [["a\n\ncar"], ["boat"]]),
    ],
)
async def test_the_provider_is_told_the_input_type(name, field, values, provider, start):
    client = await start(**provider.settings(name))
    await add_all(client, {"a": "car"})
    await vector_search(client, "boat")
    assert [request[field] for request in provider.requests] == values


@each_api
async def test_custom_dimensions_are_requested(name, provider, start):
    client = await start(**provider.settings(name), embedding_dimensions=64)
    await add_all(client, {"a": "car"})
    assert (await client.ok("vector-search", query="car"))["dimensions"] == 64


async def test_dimensions_are_not_sent_to_a_model_of_fixed_size(provider, start):
    model = {"embedding_model": "text-embedding-ada-002", "embedding_dimensions": 256}
    client = await start(**provider.settings("openai"), **model)
    assert (await add_all(client, {"a": "car"}))["totalChunks"] == 1


@each_api
async def test_a_transient_failure_is_retried(name, provider, start):
    client = await start(**provider.settings(name))
    provider.answers = [web.HTTPTooManyRequests(headers={"Retry-After": "0"})]
    assert (await add_all(client, {"a": "car"}))["totalChunks"] == 1
    provider.answers = [web.HTTPServiceUnavailable()]
    assert keys(await vector_search(client, "car")) == ["a"]


async def test_a_long_retry_after_is_passed_on_and_not_waited_for(client, provider):
    provider.answers = [web.HTTPTooManyRequests(headers={"Retry-After": "20"})]
    response = await client.rest("vector-search", {"query": "car"})
    assert (response.status, response.headers["Retry-After"]) == (503, "20")


async def sizes_of_batches(client, provider, attempts):
    """Return the request sizes for 40 texts of 100 bytes, under a limit of 1,200 per minute."""
    provider.tokens_per_minute = 1200
    await client.add("a", "".join(f"# {n:02}\n\n{'x' * 90}\n\n" for n in range(40)))
    for _ in range(attempts):
        if (await client.rest("vector-reindex", {"collection": "notes"})).status == 200:
            break
    return [len(request["input"]) for request in provider.requests]


async def test_batches_shrink_to_fit_a_token_rate_limit(client, provider, monkeypatch):
    monkeypatch.setattr(remote, "RATE_LIMIT_WINDOW_SECONDS", 0)
    sizes = await sizes_of_batches(client, provider, 30)
    assert list(dict.fromkeys(sizes))[:4] == [40, 20, 10, 12]
    stats = await client.ok("vector-stats")
    assert (stats["backlog"], stats["collections"]["notes"]["total_chunks"]) == (0, 40)


async def test_batches_do_not_shrink_within_one_rate_limit_window(client, provider):
    sizes = await sizes_of_batches(client, provider, 4)
    assert (len(sizes) > 2, set(sizes)) == (True, {40})


@pytest.mark.parametrize(
    "text",
    [
        "<html>",
        '{"data": []}',
        '{"data": [{"index": 0, "embedding": []}]}',
        '{"data": [{"index": 0, "embedding": [1, null]}]}',
        '{"data": [{"index": 0, "embedding": [1e300]}]}',
        '{"data": [{"index": 0, "embedding": "AAAA"}]}',
    ],
)
async def test_a_response_without_vectors(client, provider, text):
    provider.answers = [web.HTTPOk(text=text)]
    response = await client.rest("vector-search", {"query": "car"})
    assert "did not answer with a vector for each text" in response.json["error"]


async def test_the_key_is_in_no_response_or_log(provider, start, caplog):
    provider.key = "another"
    client = await start(**provider.settings(), embedding_api_key=KEY)
    await client.add()
    stats = await wait_for_vector_stats(client, lambda stats: "error" in stats)
    assert "answered 401: check its key" in stats["error"]
    provider.key, provider.answers = None, [web.HTTPNotFound(text=KEY) for _ in range(9)]
    said = [stats, (await client.rest("vector-search", {"query": "a"})).json, caplog.text]
    assert KEY not in str([*said, await client.ok("config")])


async def test_a_netrc_file_is_ignored(provider, start, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login anonymous password none")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    provider.key = KEY
    client = await start(**provider.settings(), embedding_api_key=KEY)
    assert (await add_all(client, {"a": "car"}))["totalChunks"] == 1


@pytest.mark.parametrize("is_bypassed", [False, True])
async def test_a_proxy_is_honored(provider, start, monkeypatch, is_bypassed):
    async with FakeProvider().serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1" if is_bypassed else "localhost")
        await add_all(await start(**provider.settings()), {"a": "car"})
    assert (bool(provider.requests), bool(proxy.requests)) == (is_bypassed, not is_bypassed)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"embedding_provider": "openai"}, "needs a key"),
        ({"embedding_provider": "ollama", "embedding_api_url": "localhost:1"}, "http or https"),
        ({"embedding_provider": "ollama", "embedding_api_url": "http://a:b@localhost"}, "password"),
        ({"embedding_provider": "local"}, "needs the `embeddings` extra"),
    ],
)
async def test_invalid_provider_settings_stop_start_up(start, settings, message, monkeypatch):
    monkeypatch.setattr(local, "_PACKAGES", ("a_package_that_is_absent",))
    with pytest.raises(Invalid, match=message):
        await start(**settings)


async def test_stored_configs(provider, start):
    client, provider.key = await start(), KEY
    await client.add("a", "car")
    url = provider.settings("cohere")["embedding_api_url"]
    config = {"id": "c", "name": "Mine", "provider": "cohere", "apiUrl": url, "apiKey": KEY}
    created = await client.rest("embedding-configs", config)
    assert (created.status, created.json["hasApiKey"], KEY in str(created.json)) == (201, 1, 0)
    assert (await client.rest("embedding-configs", config)).status == 409
    assert (await client.ok("vector-stats"))["enabled"] is False

    await client.ok("embedding-configs/set-default", id="c")
    await embed_backlog(client)
    [listed] = (await client.ok("embedding-configs"))["configs"]
    assert listed == created.json | {"isDefault": True} == await client.ok("embedding-configs/c")
    assert (await client.rest("embedding-configs/c", method="DELETE")).status == 400

    async def put(**changes):
        return (await client.rest("embedding-configs/c", listed | changes, method="PUT")).json

    assert (await put(name="Ours"))["hasApiKey"] is True
    assert keys(await vector_search(client, "automobile")) == ["a"]
    assert (await put(apiUrl=f"{url}/other", isDefault=False))["hasApiKey"] is False
    assert (await client.ok("vector-stats"))["enabled"] is False
    assert (await client.rest("embedding-configs/c", method="DELETE")).status == 204
    assert (await client.rest("embedding-configs/c")).status == 404
