"""Writing linked documents, and reading their links."""

from storage.documents import DocumentRef, Move, Put
from storage.write.change_sets import ChangeSet
from storage.write.move import MovePlanner
from tests.support.storage import AUTHOR

NOTES = {"collection": "notes"}


async def add_all(client, texts):
    documents = [{"key": key, "contentMd": text} for key, text in texts.items()]
    await client.ok("add-batch", **NOTES, documents=documents)


async def links(client, key=None, **arguments):
    return await client.tool("get_links", **NOTES, **({"key": key} if key else {}), **arguments)


async def put_all(store, collection, texts):
    puts = [Put(DocumentRef(collection, key), text.encode()) for key, text in texts.items()]
    await store.write(puts, AUTHOR)


async def move_in_store(store, collection, key, new_key):
    """Move a document, and return the results of the move and of each rewrite."""

    async def compose():
        reader = store.link_reader(collection)
        planner = MovePlanner(store.reader, reader, store.parser, store.options)
        return ChangeSet(
            "", await planner.move_document(Move(DocumentRef(collection, key), new_key))
        )

    return (await store.write_change_set([collection], compose, AUTHOR)).results
