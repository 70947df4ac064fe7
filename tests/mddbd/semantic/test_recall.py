import pytest

from tests.support.memory import add_message, recall, start_session


@pytest.mark.parametrize("strategy", ["hybrid", "semantic"])
async def test_recall_uses_semantic_search_and_falls_back_to_full_text(client, provider, strategy):
    ann, bob = await start_session(client, "ann"), await start_session(client, "bob")
    assert (await add_message(client, ann, "My car is red."))["embedded"]
    await add_message(client, ann, "I like the sea.")
    await add_message(client, bob, "car")
    await client.ok("vector-reindex", collection="memory_messages")  # Waits for the backlog.
    own = {"userId": "ann", "strategy": strategy}
    assert await recall(client, "automobile", **own, threshold=0.1) == ["My car is red."]
    found = await client.tool("memory_recall", query="ocean", strategy=strategy, top_k=1)
    assert (found["strategy"], found["results"][0]["content"]) == (strategy, "I like the sea.")

    provider.is_down = True
    found = await client.ok("memory/recall", query="red", **own)
    assert (found["strategy"], found["total"]) == ("keyword", 1)
    assert found["warnings"][0].startswith("used only full-text search")
