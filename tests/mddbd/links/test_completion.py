import pytest

PAGE = "# Apiary\n\n## Set up (first)\n\n### Tools\n\n## Care\n\n### Tools\n\nSmoke. ^tip\n"
VAULT = ["in/Note.md", "out/Bee hives.md", "old/deep/Bee hives.md", "out/C# hives.md"]
HUGO = ["content/en/_index.md", "content/en/docs/a.md", "content/en/docs/Bee hives/_index.md"]


@pytest.mark.parametrize(
    ("keys", "syntax", "typed", "expected"),
    [
        (VAULT, "wiki", "hive", {"Bee hives", "deep/Bee hives"}),
        (VAULT, "markdown", "../out/", {"../out/Bee%20hives.md", "../out/C%23%20hives.md"}),
        (VAULT, "wiki", "Bee hives#to", {"Bee hives#Tools", "Bee hives#Care#Tools"}),
        (VAULT, "wiki", "#^", {"#^tip"}),
        (VAULT, "markdown", "Note.md#tools", {"Note.md#tools", "Note.md#tools-1"}),
        (VAULT, "wiki", "Absent#", set()),
        (HUGO, "markdown", "bee", {"/docs/bee-hives/"}),
        (HUGO, "markdown", "/docs/bee-hives/#set", {"/docs/bee-hives/#set-up-first"}),
    ],
)
async def test_a_completed_link_has_the_collections_form_and_resolves(
    client, keys, syntax, typed, expected
):
    for key in keys:
        await client.add(key, PAGE)
    source = keys[keys is HUGO]
    place = {"collection": "notes", "key": source}
    found = await client.ok("complete-link", **place, q=typed, syntax=syntax)
    destinations = {completion["destination"] for completion in found["completions"]}
    assert destinations == expected
    link = "[[{}]]\n" if syntax == "wiki" else "[text]({})\n"
    await client.add(source, PAGE + "\n" + "".join(map(link.format, destinations)))
    links = (await client.ok("links", **place, kind="outgoing"))["outgoing"]
    assert [link.get("missing") for link in links] == [None] * len(expected)
