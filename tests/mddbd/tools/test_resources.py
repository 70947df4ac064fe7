"""MCP resources, prompts and argument completion."""

import json
from urllib.parse import quote

import pytest

ODD_KEY = "Q&A/#3 (100% done?).md"


@pytest.fixture
async def client(start):
    client = await start()
    await client.add("guides/a.md", "# Hello %%who%%", meta={"kind": "guide"})
    await client.add("guides/a.md", "# Hallo", lang="de")
    await client.add(ODD_KEY, "Odd one", lang="fr")
    await client.add(collection="Numbers")
    return client


async def read(client, uri):
    [contents] = (await client.rpc("resources/read", uri=uri))["result"]["contents"]
    assert contents["uri"] == uri
    return contents["mimeType"], contents["text"]


@pytest.mark.parametrize(
    ("uri", "text"),
    [
        ("mddb://notes/guides/a.md", "# Hello %%who%%"),
        ("mddb://notes/guides%2Fa.md?lang=de", "# Hallo"),
        ("mddb:///notes/guides/a.md?lang=&env.who=you", "# Hello you"),
        (f"mddb://notes/{quote(ODD_KEY)}", "Odd one"),
    ],
)
async def test_a_document_is_read_as_markdown(client, uri, text):
    assert await read(client, uri) == ("text/markdown", text)


@pytest.mark.parametrize(
    ("uri", "field", "value"),
    [
        ("mddb://health", "status", "healthy"),
        ("mddb:///stats", "total_documents", 4),
        ("mddb-search://notes?q=odd+one", "totalMatches", 1),
        ("mddb-search://notes?q=&meta.kind=guide&meta.kind=other&sort=key&limit=5", "total", 1),
    ],
)
async def test_other_resources_are_read_as_json(client, uri, field, value):
    mime_type, text = await read(client, uri)
    assert (mime_type, json.loads(text)[field]) == ("application/json", value)


@pytest.mark.parametrize(
    ("uri", "code"),
    [
        ("mddb://notes/absent.md", -32002),
        ("mddb://notes", -32002),
        ("file:///notes", -32002),
        ("mddb://notes/a%00", -32602),
        ("mddb://notes/guides/a.md?language=de", -32602),
        ("mddb-search://notes?limit=many", -32602),
    ],
)
async def test_a_bad_uri_is_an_error(client, uri, code):
    assert (await client.rpc("resources/read", uri=uri))["error"]["code"] == code


async def test_every_prompt_takes_its_arguments_as_text(client):
    prompts = (await client.rpc("prompts/list"))["result"]["prompts"]
    assert len(prompts) == 5
    for prompt in prompts:
        required = {
            argument["name"]: "{odd}"
            for argument in prompt["arguments"]
            if argument.get("required")
        }
        got = await client.rpc("prompts/get", name=prompt["name"], arguments=required)
        assert '"{odd}"' in got["result"]["messages"][0]["content"]["text"]


DOCUMENT = {"type": "ref/resource", "uri": "mddb://{collection}/{key}?lang={lang}"}


@pytest.mark.parametrize(
    ("ref", "name", "prefix", "values"),
    [
        (DOCUMENT, "collection", "n", ["Numbers", "notes"]),
        (DOCUMENT, "key", "gu", ["guides/a.md"]),
        (DOCUMENT, "key", "a", []),
        ({"type": "ref/prompt", "name": "rag-pipeline"}, "collection", "NO", ["notes"]),
        ({"type": "ref/prompt", "name": "import-guide"}, "source", "w", ["wordpress"]),
    ],
)
async def test_completion(client, ref, name, prefix, values):
    response = await client.rpc(
        "completion/complete",
        ref=ref,
        argument={"name": name, "value": prefix},
        context={"arguments": {"collection": "notes"}},
    )
    assert response["result"]["completion"]["values"] == values
