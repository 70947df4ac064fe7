"""Full-text searches over REST that tell which writes a database holds."""


async def fill(client, word, count):
    documents = [{"key": f"{word}{n}.md", "contentMd": word} for n in range(count)]
    await client.ok("add-batch", collection="notes", documents=documents)
    assert await count_matches(client, word) == count


async def count_matches(client, word):
    found = await client.ok("fts", collection="notes", query=word, limit=300)
    assert all(hit["document"]["key"].startswith(word) for hit in found["results"])
    return len(found["results"])


async def search_notes(client, query):
    answer = await client.ok("fts", collection="notes", query=query, limit=1000)
    return sorted(hit["document"]["key"] for hit in answer["results"])


async def search_keys(client, query):
    return [hit["document"]["key"] for hit in (await client.ok("fts", query=query))["results"]]
