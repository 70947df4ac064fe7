import pytest

from tests.support.fulltext import delete, put


async def test_completions_are_whole_words_counted_over_the_collections_live_documents(indexed):
    await indexed.write_to_disk(
        put("a", "# Replication\nreplication replicas"),
        put("b", "replication", lang="fr"),
        put("gone", "replay replication"),
        put("brief", "replace", ttl=1),
        put("other", "reply replication", collection="other"),
    )
    await indexed.write(delete("gone"), put("c", "Replication", meta={"tag": ["repl-log"]}))
    indexed.now += 10

    async def complete(text, field=None, limit=10):
        return await indexed.index.complete("notes", text, field, limit)

    assert await complete("set up REPLI") == [("replication", 3), ("replicas", 1)]
    assert await complete("repl", limit=1) == [("replication", 3)]
    assert await complete("repl", "meta.tag") == [("repl", 1), ("repl-log", 1)]
    assert await complete("repla") == await complete("reply") == await complete("?") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("caf", [("café", 2), ("cafeteria", 1)]),
        ("CRÈ", [("crème", 1)]),
        ("_ro", [("_routing", 1)]),
        ("负载均", [("负载均衡", 2)]),
        ("平均", [("平均值", 1)]),
        ("均", [("均衡", 2), ("均值", 1)]),
        ("不均", []),
    ],
)
async def test_completions_are_spelled_as_in_the_documents(indexed, text, expected):
    await indexed.write_to_disk(put("a", "Café crème 负载均衡"), put("b", "cafeteria 平均值"))
    await indexed.add(c="café _routing room 用负载均衡器")

    assert await indexed.index.complete("notes", text, None, 10) == expected


async def test_a_correction_has_its_accents(indexed):
    await indexed.add(n="réunion")

    assert (await indexed.search("reunoin")).suggestion == "réunion"


@pytest.mark.parametrize(
    ("query", "options", "suggestion"),
    [
        ("replicaton", {}, "replication"),
        ("the Snapshto AND replicaton?", {}, "the snapshot AND replication?"),
        ("bacup", {}, "backup"),
        ("snapshot replicaton", {}, None),
        ("passwrd", {}, None),
        ("passwrd", {"collections": None}, "password"),
        ("obsolet3", {}, None),
        ("vanishde", {}, None),
        ("replicaton", {"key_prefix": "elsewhere/"}, None),
    ],
)
async def test_a_correction_is_offered_only_if_it_finds_what_the_query_did_not(
    indexed, query, options, suggestion
):
    await indexed.write_to_disk(
        put("a", "snapshot replication backup obsolete"),
        put("b", "backup bacap"),
        put("gone", "vanished"),
        put("secret", "password", collection="other"),
    )
    await indexed.write(delete("gone"))
    assert (await indexed.search(query, **options)).suggestion == suggestion
