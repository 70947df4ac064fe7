"""With a base URL, reads carry the public URL, and such a URL names a document and a section."""

import pytest

from tests.support.client import ToolFailed
from tests.support.links import NOTES, add_all
from tests.support.semantic import embed_backlog

BASE = "https://example.com/v2"
PAGE = '# Title\n\nIntro\n<a id="up"></a>\n## Größe\n\nOne\n\n## Größe\n\nTwo <a id="old"></a>\n'


async def configure(client, **fields):
    response = await client.rest("collection-config", NOTES | fields, method="PUT")
    assert response.status == 200, response.json


async def url_of(client, key, **fields):
    return (await client.ok("get", **NOTES, key=key, **fields)).get("url")


SITES = [
    (BASE, {"docs/index.md": ""}, "docs/A b.md", f"{BASE}/A%20b/#groe_1"),
    (BASE, {"b.md": "[x](a.md#größe)"}, "a.md", f"{BASE}/a/#gr%C3%B6%C3%9Fe_1"),
    (BASE, {"content/x/_index.md": ""}, "content/A b.md", f"{BASE}/a-b/#gr%C3%B6%C3%9Fe-1"),
    (BASE, {"b.md": "[x]({{ site.baseurl }}/a/)"}, "_x/a.md", f"{BASE}/x/a/#gr%C3%B6%C3%9Fe-1"),
    (BASE, {"b.md": "---\nlayout: page\n---\n"}, "a.md", f"{BASE}/a.html#gr%C3%B6%C3%9Fe-1"),
    (BASE, {"docs/b.mdx": ""}, "docs/01-a.md", f"{BASE}/docs/a#gr%C3%B6%C3%9Fe-1"),
    (f"{BASE}/docs", {"docs/b.mdx": ""}, "docs/a.md", f"{BASE}/docs/a#gr%C3%B6%C3%9Fe-1"),
    (BASE, {"b.md": "See [[A b]]."}, "x/A b.md", f"{BASE}/x/A+b#Gr%C3%B6%C3%9Fe"),
    (
        "https://github.com/acme/site",
        {"_index.md": ""},
        "a (1).md",
        "https://github.com/acme/site/blob/HEAD/a%20%281%29.md#gr%C3%B6%C3%9Fe-1",
    ),
]


async def test_the_generator_is_inferred_and_each_url_leads_back(client):
    for base_url, others, key, expected in SITES:
        await configure(client, baseUrl=base_url)
        await add_all(client, others | {key: PAGE})

        assert await url_of(client, key, section="Größe (2)") == expected
        cited = await client.tool("get_document", **NOTES, key=expected)
        assert (cited["key"], cited["url"], cited["content_md"][:8]) == (key, expected, "## Größe")

        await client.ok("delete-collection", **NOTES)
        await add_all(client, {key: PAGE})
        assert await url_of(client, key) is None
        await client.ok("delete-collection", **NOTES)


async def test_a_url_is_read_as_a_browser_would_follow_it(either_client):
    client = either_client
    await configure(client, baseUrl=BASE, generator="hugo")
    await add_all(client, {"a.md": PAGE, "b.md": "---\naliases: [/a/, /former]\n---\n"})

    async def read(url, **fields):
        found = await client.ok("get", **NOTES, key=url, **fields)
        return found["key"], found.get("section"), "hint" in found

    assert await read("http://WWW.example.com/v2/A/index.html?q=1") == ("a.md", None, False)
    assert await read(f"{BASE}/a#größe-1:~:text=Two") == ("a.md", "Größe (2)", False)
    assert await read(f"{BASE}/a/#old") == ("a.md", "Größe (2)", False)
    assert await read(f"{BASE}/a/#old", section="Title") == ("a.md", "Title", False)
    assert await read(f"{BASE}/a/#up") == ("a.md", "Größe (1)", False)
    assert await read(f"{BASE}/a/#gone") == ("a.md", None, True)
    assert await read(f"{BASE}/former/") == ("b.md", None, False)
    for url in (f"{BASE}/c/", "https://example.org/v2/a/", f"{BASE}a/", "https://[/a/"):
        with pytest.raises(ToolFailed, match=f"a page under {BASE}/"):
            await client.tool("get_document", **NOTES, key=url)

    await client.tool("move_document", **NOTES, key="a.md", new_key="c.md")
    assert await read(f"{BASE}/a/") == ("b.md", None, False)
    assert await read(f"{BASE}/c/") == ("c.md", None, False)
    await client.add(f"{BASE}/c/", "A crawled page")
    assert await read(f"{BASE}/c/") == (f"{BASE}/c/", None, False)


async def test_a_hit_cites_its_best_passage(provider, start):
    client = await start(**provider.settings())
    await configure(client, baseUrl=BASE)
    await client.add(
        "a.md", "---\ntitle: Outings\n---\n## Road\n\ncar fuel\n\n## Water\n\nboat sea\n"
    )

    async def cited(route, query):
        [hit] = (await client.ok(route, **NOTES, query=query))["results"]
        return hit["url"].removeprefix(f"{BASE}/a/")

    assert await cited("fts", "outings") == ""
    await embed_backlog(client)
    for route in ("fts", "vector-search", "hybrid-search"):
        assert await cited(route, "boat sea") == "#water"
        assert await cited(route, "car fuel") == "#road"


async def test_only_what_is_published_has_a_url(client):
    await add_all(client, {"web/a.md": PAGE, "web/b.md": "---\ndraft: true\n---\n", "c.md": ""})
    await configure(client, baseUrl=BASE, generator="hugo", contentRoot="web", urlStyle="html")

    assert await url_of(client, "web/a.md", section="Title") == f"{BASE}/a.html"
    assert await url_of(client, "web/a.md", startLine=7) == f"{BASE}/a.html#gr%C3%B6%C3%9Fe"
    assert await url_of(client, "web/a.md", revision=1) is None
    assert await url_of(client, "web/b.md") is None
    assert await url_of(client, "c.md") is None

    await client.rest("collection-config?collection=notes", method="DELETE")
    assert await url_of(client, "web/a.md") is None


async def test_a_base_url_must_be_a_plain_web_address(client):
    for url in ("example.com", "javascript:alert(1)", "https://me:pw@example.com", f"{BASE}?a#b"):
        response = await client.rest("collection-config", NOTES | {"baseUrl": url}, method="PUT")
        assert response.status == 400
        assert "https://example.com/docs/" in response.json["error"]


async def test_a_text_that_is_read_as_plain_text_says_so(client):
    await client.add(text=f"# Title\n\n{'>' * 50_000} deep\n")

    outlined = await client.tool("get_document", **NOTES, key="a.md", outline=True)
    assert outlined["outline"] == []
    assert "plain text" in outlined["hint"]
    assert "plain text" in (await client.tool("get_document", **NOTES, key="a.md"))["hint"]
    with pytest.raises(ToolFailed, match="nests deeper"):
        await client.tool("get_document", **NOTES, key="a.md", section="Title")
