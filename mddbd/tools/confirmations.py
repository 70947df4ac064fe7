"""What a tool would erase for good, in words for the user who is asked to confirm it."""

import asyncio
import math
import time
import zlib
from dataclasses import dataclass
from typing import Generic

from mddbd.operations.backup import RestoreBackup, preview_restore
from mddbd.operations.base import Caller, Database, RequestT
from mddbd.operations.collections import (
    DeleteCollection,
    OfCollection,
    SetConfig,
    SetSchema,
    Truncate,
    get_collection_config,
    get_schema,
    preview_delete_collection,
    preview_truncate,
)
from mddbd.operations.dictionaries import (
    AddSynonym,
    ChangeStopWords,
    DeleteSynonym,
    ListSynonyms,
    list_synonyms,
)
from mddbd.operations.webhooks import DeleteWebhook, ListWebhooks, list_webhooks
from mddbd.tools.documents import clipped
from storage.collections.dictionaries import normalise_phrase
from storage.write import meta_schema


@dataclass(frozen=True, slots=True)
class Confirmation(Generic[RequestT]):
    question: str | None
    """None if nothing would be lost."""
    revision: int
    """Changes whenever there is more to lose, or something else."""
    request: RequestT
    """One that fails rather than erase more than this."""


async def of_a_collection(
    request: DeleteCollection, database: Database, caller: Caller
) -> Confirmation[DeleteCollection]:
    held = await database.call(preview_delete_collection, request, caller)
    question = (
        f"Erase the collection {request.collection!r} for good? That loses "
        f"{_counted(held.documents, 'document')} and {_counted(held.revisions, 'revision')}, "
        "counting those of documents already deleted. It cannot be undone."
    )
    pinned = request.model_copy(update={"expected_revision": held.latest_revision})
    return Confirmation(question if held.revisions else None, held.latest_revision, pinned)


async def of_a_truncation(
    request: Truncate, database: Database, caller: Caller
) -> Confirmation[Truncate]:
    excess = await database.call(preview_truncate, request, caller)
    kept = (
        f"Each document keeps its newest {_counted(request.keep_revs, 'revision')}"
        if request.keep_revs
        else "Each document keeps only its current state, and deleted ones are erased"
    )
    question = (
        f"Erase {_counted(excess.revisions, 'revision')} in the collection {request.collection!r} "
        f"for good? {kept}. It cannot be undone."
    )
    pinned = request.model_copy(update={"expected_revision": excess.latest_revision})
    return Confirmation(question if excess.revisions else None, excess.latest_revision, pinned)


async def of_a_config(
    request: SetConfig, database: Database, caller: Caller
) -> Confirmation[SetConfig]:
    """A config has no history. A lower `max_revisions` lets any later write erase revisions."""
    collection = OfCollection(collection=request.collection)
    old = (await database.call(get_collection_config, collection, caller)).config
    questions = []
    if request.max_revisions and request.max_revisions < (old.max_revisions or math.inf):
        questions.append(
            f"Keep only the newest {_counted(request.max_revisions, 'revision')} of each document "
            f"in the collection {request.collection!r}? From then on, writing to a document erases "
            "its older ones for good."
        )
    stored = old.model_dump(exclude={"max_revisions"}, exclude_defaults=True)
    lost = [
        f"{name} {clipped(str(value))!r}"
        for name, value in stored.items()
        if _overwrites(getattr(request, name), value)
    ]
    if lost:
        questions.append(
            f"Overwrite these settings of the collection {request.collection!r} for good? "
            f"They are {', '.join(lost)}."
        )
    return Confirmation(" ".join(questions) or None, _checksum(old.model_dump_json()), request)


def _overwrites(new: object, old: object) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return not old.items() <= new.items()
    return new is not None and new != old


async def of_a_restore(
    request: RestoreBackup, database: Database, caller: Caller
) -> Confirmation[RestoreBackup]:
    backup = await database.call(preview_restore, request, caller)
    made = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(backup.created_at))
    accounts = ", and every user, key and grant," if request.accounts else ""
    question = (
        f"Replace every collection{accounts} with those of the backup {backup.name!r}, of {made}? "
        "That undoes every write since. What is replaced is kept as another backup."
    )
    # Later writes go into that other backup, so a yes holds for as long as the file is the same.
    return Confirmation(question, backup.created_at, request)


async def of_a_schema(
    request: OfCollection, database: Database, caller: Caller
) -> Confirmation[OfCollection]:
    found = await database.call(get_schema, request, caller)
    question = (
        f"Erase the schema of the collection {request.collection!r} for good? "
        f"It is {clipped(found.text)}"
    )
    return Confirmation(question if found.enabled else None, _checksum(found.text), request)


async def of_a_replaced_schema(
    request: SetSchema, database: Database, caller: Caller
) -> Confirmation[SetSchema]:
    await asyncio.to_thread(meta_schema.parse, request.schema)  # An invalid one replaces nothing.
    old = await database.call(get_schema, OfCollection(collection=request.collection), caller)
    question = (
        f"Replace the schema of the collection {request.collection!r} with "
        f"{clipped(request.schema)}? That erases this one for good: {clipped(old.text)}"
    )
    is_lost = old.enabled and old.text != request.schema
    return Confirmation(question if is_lost else None, _checksum(old.text), request)


async def of_replaced_synonyms(
    request: AddSynonym, database: Database, caller: Caller
) -> Confirmation[AddSynonym]:
    listing = ListSynonyms(collection=request.collection)
    groups = (await database.call(list_synonyms, listing, caller)).entries
    term = normalise_phrase(request.term)
    kept = await asyncio.to_thread(frozenset, map(normalise_phrase, request.synonyms))
    old = next((group.synonyms for group in groups if group.term == term), [])
    lost = ", ".join(synonym for synonym in old if synonym not in kept)
    question = (
        f"Replace the synonyms of {term!r} in the collection {request.collection!r}? "
        f"That erases these for good: {clipped(lost)}"
    )
    return Confirmation(question if lost else None, _checksum(lost), request)


async def of_synonyms(
    request: DeleteSynonym, database: Database, caller: Caller
) -> Confirmation[DeleteSynonym]:
    question = (
        f"Erase the term {clipped(request.term)!r} and its synonyms from the collection "
        f"{request.collection!r} for good?"
    )
    return Confirmation(question, 0, request)


async def of_stop_words(
    request: ChangeStopWords, database: Database, caller: Caller
) -> Confirmation[ChangeStopWords]:
    question = (
        f"Erase {_counted(len(request.words), 'stop word')} from the collection "
        f"{request.collection!r} for good? {clipped(', '.join(request.words))}"
    )
    return Confirmation(question, 0, request)


async def of_a_webhook(
    request: DeleteWebhook, database: Database, caller: Caller
) -> Confirmation[DeleteWebhook]:
    for webhook in (await database.call(list_webhooks, ListWebhooks(), caller)).webhooks:
        if webhook.id == request.id:
            question = (
                f"Erase the webhook to {clipped(webhook.url)} for good? What it has yet to "
                "deliver is never sent."
            )
            return Confirmation(question, 0, request)
    return Confirmation(None, 0, request)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
