from random import Random

import pytest

from tests.support.links import NOTES, add_all

KEYS = ["Home.md", "a.md", "a/1.md", "a/b/2.md", "a/b/c/3.md", "a-z/4.md", "a0/5.md"]


async def browse(client, **arguments):
    return await client.tool("browse_documents", **NOTES, **arguments)


async def test_a_tree_has_every_folders_count_and_the_names_down_to_a_depth(client):
    await add_all(client, dict.fromkeys([*KEYS, "gone/x.md"], "text"))
    await client.ok("delete", **NOTES, key="gone/x.md")
    await client.add("a.md", lang="de", meta={"year": ["2024"]})
    top = {"": [8, "Home.md", "a.md [de,en]"], "a-z/": 1, "a/": 3, "a0/": 1}
    assert await browse(client, depth=1) == {"tree": top}
    inner = {"a/": [3, "1.md"], "a/b/": [2, "2.md"], "a/b/c/": 1}
    assert (await browse(client, key_prefix="a", depth=2))["tree"] == inner
    assert (await browse(client))["tree"]["a/b/c/"] == [1, "3.md"]
    assert (await browse(client, key_prefix="Ho"))["tree"] == {"": [8, "Home.md"]}
    assert (await browse(client, filter={"year": {"gt": 2020}}))["tree"] == {
        "": [1, "a.md [de,en]"]
    }
    assert (await client.rest("browse?collection=notes&keyPrefix=a/b/&depth=1")).json == {
        "folders": [
            {"keyPrefix": "a/b/", "documentCount": 2, "names": ["2.md"]},
            {"keyPrefix": "a/b/c/", "documentCount": 1},
        ],
        "takesWrites": True,
    }


async def test_without_a_depth_a_level_that_is_too_large_is_only_counted(client):
    await add_all(client, {f"big/{number}.md": "" for number in range(300)} | {"a.md": ""})
    assert await browse(client) == {"tree": {"": [301, "a.md"], "big/": 300}}
    assert len((await browse(client, key_prefix="big/"))["tree"]["big/"]) == 301


async def test_a_folder_is_found_in_either_normal_form_and_an_empty_tree_says_why(client):
    await client.add("e\u0301/a.md")
    assert (await browse(client, key_prefix="é"))["tree"] == {"e\u0301/": [1, "a.md"]}
    assert "no document" in (await browse(client, key_prefix="x/"))["hint"]
    assert "try 'notes'" in (await client.tool("browse_documents", collection="note"))["hint"]


@pytest.mark.parametrize(("seed", "depth", "limit"), [(0, 1, 3), (1, 2, 11), (2, 9, 1000)])
async def test_the_pages_of_a_random_tree_add_up_to_its_keys(start, seed, depth, limit):
    client, random = await start(mcp_max_result_bytes=1024), Random(seed)
    parts = ["a", "a.md", "a0", "a b", '語"', ""]
    keys = {"/".join(random.choices(parts, k=random.randint(1, 4))) for _ in range(150)} - {""}
    await add_all(client, dict.fromkeys(keys, ""))
    listed, counts, offset = [], {}, 0
    while offset is not None:
        page = await browse(client, depth=depth, limit=limit, offset=offset)
        assert client.result_bytes <= 1024
        for folder, value in page["tree"].items():
            counts[folder], *names = value if isinstance(value, list) else [value]
            listed += [folder + name for name in names]
        offset = page.get("next_offset")
    assert sorted(listed) == sorted(key for key in keys if key.count("/") < depth)
    folders = {key[:end] for key in keys for end in range(len(key) + 1) if key[:end][-1:] in "/"}
    assert counts == {
        folder: sum(key.startswith(folder) for key in keys)
        for folder in folders
        if folder.count("/") <= depth
    }
