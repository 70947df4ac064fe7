import pytest

from tests.support.links import NOTES, add_all, links


def rename(section, text):
    return {"action": "rename_section", "section": section, "text": text}


async def edit(client, key, *edits, **arguments):
    return await client.tool("edit_document", **NOTES, key=key, edits=list(edits), **arguments)


async def read_text(client, key):
    return (await client.ok("get", **NOTES, key=key))["contentMd"]


async def check_rewrites(client, key, page, edits, pairs, source="other.md", others=None):
    """Rename in a page, and compare another's links with their expected forms."""
    old, new = ("\n\n".join(side) + "\n" for side in zip(*pairs, strict=True))
    await add_all(client, {key: page, source: old, **(others or {})})
    result = await edit(client, key, *edits)
    assert await read_text(client, source) == new
    return result


async def test_a_rename_rewrites_its_links_in_one_change_set(either_client):
    client = either_client
    texts = {
        "a.md": "# Boiler\n\nSee [below](#set-up) and [[#Set up]].\n\n## Set up\n",
        "b.md": "[[a#Set up]]\r\n",
        "c.md": "[[a#Boiler]] [[b#Set up]] `[[a#Set up]]`",
    }
    await add_all(client, texts)
    dry = await edit(client, "a.md", rename("Set up", "First run"), dry_run=True)
    assert (dry["changed"], dry["rewritten"]) == (False, ["b.md"])
    assert await read_text(client, "b.md") == texts["b.md"]

    result = await edit(client, "a.md", rename("Set up", "First run"))
    assert (result["changed"], result["rewritten"], result.get("warnings")) == (
        True,
        ["b.md"],
        None,
    )
    assert [await read_text(client, key) for key in texts] == [
        "# Boiler\n\nSee [below](#first-run) and [[#First run]].\n\n## First run\n",
        "[[a#First run]]\r\n",
        texts["c.md"],
    ]
    latest, _ = (await client.tool("list_changes"))["changes"]
    assert latest["summary"] == "rename section 'Set up' of 'a.md' to 'First run'"
    await client.tool("undo_changes", **NOTES, since=len(texts))
    assert {key: await read_text(client, key) for key in texts} == texts


async def test_each_link_keeps_its_style(client):
    pairs = [
        ("[[a#Café bar|text]]", "[[a#Thé (hot) 50% & C++|text]]"),
        ("![[a#café BAR]]", "![[a#Thé (hot) 50% & C++]]"),
        ("[[a#Top#Café bar]]", "[[a#Top#Thé (hot) 50% & C++]]"),
        ("[[a#Café bar#Inner]]", "[[a#Thé (hot) 50% & C++#Inner]]"),
        ("|h|\n|-|\n|[[a#Café bar\\|x]]|", "|h|\n|-|\n|[[a#Thé (hot) 50% & C++\\|x]]|"),
        ("[[a#café-bar]]", "[[a#thé-hot-50--c]]"),
        ('[x](a.md#café-bar "Title")', '[x](a.md#thé-hot-50--c "Title")'),
        ("[x](a.md?v=1#caf%C3%A9-bar)", "[x](a.md?v=1#th%C3%A9-hot-50--c)"),
        ("[x](a.md#cafe-bar)", "[x](a.md#the-hot-50-c)"),
        ("[x](a.md#Café%20bar)", "[x](a.md#Thé%20%28hot%29%2050%25%20&%20C++)"),
        ("[x](<a.md#Café bar>)", "[x](<a.md#Thé (hot) 50%25 & C++>)"),
        ("[x](a.md#user-content-café-bar)", "[x](a.md#user-content-thé-hot-50--c)"),
        ("[x](a.md#café-bar:~:text=a)", "[x](a.md#thé-hot-50--c:~:text=a)"),
        ("[r]\n\n[r]: a.md#café-bar", "[r]\n\n[r]: a.md#thé-hot-50--c"),
        ("<a href='a.md#café-bar'>x</a>", "<a href='a.md#thé-hot-50--c'>x</a>"),
        ('[x]({{< ref "a.md#café-bar" >}})', '[x]({{< ref "a.md#thé-hot-50--c" >}})'),
        ("[x]({% link a.md %}#caf%C3%A9-bar)", "[x]({% link a.md %}#th%C3%A9-hot-50--c)"),
        *((same, same) for same in ("[[a#Inner]]", "[x](a.md#top)", "[x](a.md#none)", "[[a#^b]]")),
    ]
    page = "# Top\n\n## Café bar\n\n### Inner\n\ntext ^b\n"
    result = await check_rewrites(
        client, "a.md", page, [rename("Café bar", "Thé (hot) 50% & C++")], pairs
    )
    assert "warnings" not in result
    assert [link["target"] for link in (await links(client))["broken"]] == ["a.md#none"]


async def test_links_in_front_matter_and_canvases_keep_their_escapes(client):
    canvas = '{"nodes":[{"text":"[[a#NAME]]"},{"file":"a.md","subpath":"#NAME"}]}'
    pairs = [("---\nsee: '[[a#Old]]'\n---", "---\nsee: '[[a#It''s \"new\"]]'\n---")]
    edits, others = [rename("Old", 'It\'s "new"')], {"b.canvas": canvas.replace("NAME", "Old")}
    await check_rewrites(client, "a.md", "# Old\n", edits, pairs, others=others)
    assert await read_text(client, "b.canvas") == canvas.replace("NAME", 'It\'s \\"new\\"')


async def test_an_explicit_id_stays(client):
    pairs = [("[x](a.md#old)", "[x](a.md#old)"), ("[[a#Old]]", "[[a#New]]")]
    await check_rewrites(client, "a.md", "## Old {#old}\n", [rename("Old", "New")], pairs)
    assert await read_text(client, "a.md") == "## New {#old}\n"


async def test_numbered_duplicates_shift(client):
    pairs = [
        ("[1](a.md#setup)", "[1](a.md#use)"),
        ("[2](a.md#setup-1)", "[2](a.md#setup)"),
        ("[2](a.md#setup_1)", "[2](a.md#setup)"),
        ("[3](a.md#use)", "[3](a.md#use-1)"),
        ("[[a#Setup]]", "[[a#Use]]"),
        ("[[a#B#Setup]]", "[[a#B#Setup]]"),
        ("[[a#Use]]", "[[a#B#Use]]"),
    ]
    page = "# A\n## Setup\n# B\n## Setup\n## Use\n"
    await check_rewrites(client, "a.md", page, [rename("A > Setup", "Use")], pairs)


async def test_two_headings_can_swap_their_names(client):
    edits = [rename("A", "Spare"), rename("B", "A"), rename("Spare", "B")]
    pairs = [("[[a#A]]", "[[a#B]]"), ("[x](a.md#b)", "[x](a.md#a)")]
    await check_rewrites(client, "a.md", "## A\n## B\n", edits, pairs)


@pytest.mark.parametrize(
    ("generator", "anchor"),
    [("github", "é--b"), ("mkdocs", "e-b"), ("jekyll-kramdown", "b"), ("obsidian", "É%20&%20b")],
)
async def test_an_anchor_that_every_generator_has_follows_the_collections(
    client, generator, anchor
):
    await client.rest("collection-config", NOTES | {"generator": generator}, method="PUT")
    pairs = [("[x](a.md#old)", f"[x](a.md#{anchor})")]
    await check_rewrites(client, "a.md", "## Old\n", [rename("Old", "É & b")], pairs)


async def test_links_to_a_page_that_includes_the_heading_are_rewritten(client):
    pairs = [("[x](page.md#old)", "[x](page.md#new)"), ("[x](page.md#own)", "[x](page.md#own)")]
    others = {"page.md": "# Own\n\n{% include_relative part.md %}\n\n[x](#old)\n"}
    await check_rewrites(
        client, "part.md", "## Old\n", [rename("Old", "New")], pairs, others=others
    )
    assert (await read_text(client, "page.md")).endswith("[x](#new)\n")


async def test_a_link_that_no_anchor_can_keep_is_named(client):
    pairs = [("[[a#B]]", "[[a#B]]"), ("[x](a.md#b)", "[x](a.md#a-1)")]
    result = await check_rewrites(client, "a.md", "## A\n## B\n", [rename("B", "A")], pairs)
    assert result["warnings"] == [
        "a.md: these links could not be rewritten, so check them: 'a#B' at line 1 of 'other.md'"
    ]


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"max_change_set_documents": 2}, "MDDB_MAX_CHANGE_SET_DOCUMENTS"),
        ({"max_document_bytes": 2000}, "MDDB_MAX_DOCUMENT_BYTES"),
    ],
)
async def test_a_rename_past_a_limit_changes_nothing(start, settings, limit):
    client = await start(**settings)
    texts = {"a.md": "# Old\n", "b.md": "[[a#Old]]", "c.md": "[[a#Old]] " * 199}
    await add_all(client, texts)
    response = await client.rest("edit", NOTES | {"key": "a.md", "edits": [rename("Old", "Newer")]})
    assert (response.status, limit in response.json["error"]) == (413, True)
    assert {key: await read_text(client, key) for key in texts} == texts
