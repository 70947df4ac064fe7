"""Embedding and searching documents over REST."""

from tests.support.waiting import eventually


async def add_all(client, texts, collection="notes", **fields):
    """Add documents, and wait until they are embedded."""
    documents = [{"key": key, "contentMd": text, **fields} for key, text in texts.items()]
    assert (await client.ok("add-batch", collection=collection, documents=documents))["failed"] == 0
    return await embed_backlog(client, collection)


async def embed_backlog(client, collection="notes"):
    return await client.ok("vector-reindex", collection=collection)


async def vector_search(client, query, **fields):
    return (await client.ok("vector-search", query=query, **fields))["results"]


def keys(hits):
    return [hit["document"]["key"] for hit in hits]


async def wait_for_vector_stats(client, condition):
    return await eventually(lambda: client.ok("vector-stats"), condition)
