"""Writing linked documents, and reading their links."""

NOTES = {"collection": "notes"}


async def add_all(client, texts):
    documents = [{"key": key, "contentMd": text} for key, text in texts.items()]
    await client.ok("add-batch", **NOTES, documents=documents)


async def links(client, key=None, **arguments):
    return await client.tool("get_links", **NOTES, **({"key": key} if key else {}), **arguments)
