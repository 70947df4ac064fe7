"""`POST /v1/render` with a collection, in which links and embeds are resolved."""

import re

from bs4 import BeautifulSoup

THYME = """# Thyme

## Sowing

In [April][month], by [the plan](plan.md).[^1]

Water it. ^water

## Cutting

Later. ![[Thyme#Cutting]]

[month]: ../April.md
[^1]: Or May.
"""


async def render(client, text, **fields):
    fields = {"collection": "notes", "key": "new.md"} | fields
    result = await client.ok("render", contentMd=text, **fields)
    return BeautifulSoup(result["html"], "html.parser"), result


def targets(page):
    return [(link.text, link.get("data-key")) for link in page.select("a:not([href^='#'])")]


async def test_links_resolve_from_an_unsaved_key(client):
    for key in ("herbs/Thyme.md", "herbs/plan.md", "plan.md"):
        await client.add(key)
    text = (
        "|a|\n|-|\n|[[Thyme\\|one]]|\n\n[[Thyme#Sowing |two]] [three](plan.md) [[four]] "
        '<a href="../plan.md">five</a> [six](https://a.invalid/?b&c) ![[seven.png]]'
    )
    page, _ = await render(client, text, key="herbs/new.md")
    assert targets(page) == [
        ("one", "herbs/Thyme.md"),
        ("two", "herbs/Thyme.md"),
        ("three", "herbs/plan.md"),
        ("four", None),
        ("five", "plan.md"),
        ("six", None),
    ]
    assert page.select_one("[data-anchor]")["href"] == "/herbs/Thyme.md#Sowing"
    assert [link.text for link in page.select("a:not([href])")] == ["four"]
    assert page.select_one(".md-missing").text == "seven.png"
    for key in ("", "a\0"):
        page, _ = await render(client, "[a](plan.md)", key=key)
        assert targets(page) == [("a", "plan.md")]
    assert (await client.rest("render", {"contentMd": "a", "key": "a.md"})).status == 400


async def test_an_embed_shows_its_part_with_links_from_its_own_note(client):
    for key, text in {"herbs/Thyme.md": THYME, "herbs/plan.md": "", "April.md": ""}.items():
        await client.ok("add", collection="notes", key=key, contentMd=text)
    page, result = await render(client, "![[Thyme#Sowing]]\n\n![[Thyme#^water]]")
    section, block = page.select(".md-embed")
    assert targets(section)[1:] == [("April", "April.md"), ("the plan", "herbs/plan.md")]
    assert "Or May." in section.text
    assert "Later" not in page.text
    assert block.text.split() == ["Thyme", "Water", "it."]
    assert result["headings"] == []
    page, _ = await render(client, "![[Thyme#Cutting]] ![[Thyme#Nowhere]]")
    reasons = [missing.text.partition(": ")[2] for missing in page.select(".md-missing")]
    assert reasons == ["it would contain itself", "there is no such section or block"]
    page, _ = await render(client, "![[Thyme#Sowing]]", collection="other")
    assert "April" not in page.text


async def test_embeds_that_multiply_are_bounded(client):
    for number in range(4):
        text = f"word {f'![[{number + 1}]] ' * 30}"
        await client.ok("add", collection="notes", key=f"{number}.md", contentMd=text)
    page, _ = await render(client, "![[0]] " * 30)
    assert page.text.count("word") <= 100
    assert "at most 100 embeds" in page.text


async def test_an_anchor_or_a_line_names_an_element(client):
    text = "# A\n\n## Go on!\n\n# B {#own}\n\n## Go on!\n\n- one\n- two ^Id\n\n[up](#own)"
    for place, wanted in (
        ({"anchor": "Go on"}, "md-go-on"),
        ({"anchor": "B#Go on!"}, "md-go-on-1"),
        ({"anchor": "^id"}, "md-^Id"),
        ({"line": 9}, "md-L9"),
    ):
        page, result = await render(client, text, **place)
        assert result["targetId"] == wanted
        assert page.find(id=wanted)
    assert re.fullmatch(r"one\s*", page.find(id="md-L9").parent.text)
    ids = [heading["id"] for heading in page.select("h1, h2")]
    assert ids == [heading["id"] for heading in result["headings"]]
    assert page.a["href"] == "#md-own" == f"#{ids[2]}"
