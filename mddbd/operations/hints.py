"""Looking up what a request names, and saying what may have been meant if it is not there."""

import difflib
from collections.abc import Sequence
from contextlib import suppress

from rapidfuzz import fuzz, process

from mddbd.operations.base import OperationContext
from storage.concurrency import offload_if
from storage.documents import Document, DocumentRef, check_name
from storage.errors import Failure, NotFound
from storage.read.history import History

_HINTED_NAMES = 5
_COMPARED_KEYS = 2000
"""On each side of the missing one, so that a miss costs the same in a collection of any size."""
_INLINE_KEYS = 500
_MIN_LIKENESS = 70


async def current(address: DocumentRef, context: OperationContext) -> Document:
    try:
        return await context.store.documents.get(address)
    except NotFound as missing:
        raise await with_suggestion(missing, address, context) from None


async def history_of(address: DocumentRef, context: OperationContext) -> History:
    try:
        return await context.store.histories.of(address)
    except NotFound as missing:
        raise await with_suggestion(missing, address, context) from None


async def with_suggestion(
    missing: NotFound, address: DocumentRef, context: OperationContext
) -> NotFound:
    """The error, with what became of the document or which may have been meant."""
    if not context.caller.rights.may_read(address.collection):
        return missing
    hint = await _fate(address, context) or await hint_if_unknown(address.collection, context)
    if hint is None:
        keys = await context.store.documents.keys_around(address, _COMPARED_KEYS)
        if address.key in keys:  # Only the language is wrong, as the error already says.
            return missing
        near = await offload_if(len(keys) > _INLINE_KEYS, lambda: _near_keys(address.key, keys))
        hint = f"try {', '.join(map(repr, near))}" if near else "search or list to find its key"
    return NotFound(f"{missing}: {hint}")


async def hint_if_unknown(collection: str | None, context: OperationContext) -> str | None:
    """What to tell a caller whose search found nothing."""
    if collection is not None:
        check_name("collection", collection)
    if notice := folder_notice(collection, context):
        return notice
    names = await context.collection_names()
    if collection and collection not in names and collection in context.store.folders:
        return f"the folder of {collection!r} has no Markdown file that can be read: see get_stats"
    if not names:
        if not context.caller.rights.may_read():
            return "the collections that you may read are empty"
        return "the database is empty: add or import some documents"
    if collection is None or collection in names:
        return None
    nearest = await offload_if(
        len(names) > _HINTED_NAMES,
        lambda: difflib.get_close_matches(collection, names, n=_HINTED_NAMES, cutoff=0),
    )
    return f"there is no collection {collection!r}; try {', '.join(map(repr, nearest))}"


def folder_notice(collection: str | None, context: OperationContext) -> str | None:
    return context.store.folders.notice(context.readable(collection))


async def _fate(address: DocumentRef, context: OperationContext) -> str | None:
    if reason := context.store.folders.why_skipped(address):
        return f"its file is skipped, since {reason}"
    with suppress(Failure):
        history = await context.store.histories.of(address)
        if history.is_deleted:
            return f"it is deleted, and restoring revision {history.latest.revision} brings it back"
    new_key = await context.store.log.moved_to(address)
    return new_key and f"it was moved to {new_key!r}"


def _near_keys(key: str, keys: Sequence[str]) -> list[str]:
    """Those that begin with it, then those most like it, whole or by their file's name."""
    scores = dict.fromkeys([each for each in keys if each.startswith(key)][:_HINTED_NAMES], 101.0)
    for part, handicap in ((str.casefold, 0), (_file_name, 5)):
        for each, score, _ in process.extract(
            key, keys, scorer=fuzz.ratio, processor=part, score_cutoff=_MIN_LIKENESS + handicap
        ):
            scores[each] = max(scores.get(each, 0), score - handicap)
    return sorted(scores, key=scores.__getitem__, reverse=True)[:_HINTED_NAMES]


def _file_name(key: str) -> str:
    return key.rpartition("/")[2].casefold().removesuffix(".md")
