"""Document lookups whose "not found" errors carry a suggestion, and hints for empty results."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

from mddbd.operations.base import OperationContext
from storage.concurrency import offload_if
from storage.documents import Document, DocumentRef, check_name
from storage.errors import Failure, NotFound
from storage.read.history import History

_MAX_SUGGESTIONS = 5
_COMPARED_KEYS = 2000
"""Keys compared on each side of a missing one, so a miss costs the same in any collection."""
_INLINE_KEYS = 500
_MIN_SIMILARITY = 70
_MIN_TYPO_LENGTH = 4
_DIGITS = re.compile(r"\d+")


async def get_current_document(
    ref: DocumentRef, context: OperationContext, *, with_model: bool = False
) -> Document:
    """Return a document's current revision, or raise `NotFound` with a suggestion."""
    try:
        return await context.store.documents.get(ref, with_model=with_model)
    except NotFound as error:
        raise await with_suggestion(error, ref, context) from None


async def get_history(ref: DocumentRef, context: OperationContext) -> History:
    """Return a document's history, or raise `NotFound` with a suggestion."""
    try:
        return await context.store.histories.get(ref)
    except NotFound as error:
        raise await with_suggestion(error, ref, context) from None


async def with_suggestion(error: NotFound, ref: DocumentRef, context: OperationContext) -> NotFound:
    """Extend the error with what happened to the document, or with similar keys."""
    if not context.caller.rights.may_read(ref.collection):
        return error
    hint = await _explain_absence(ref, context) or await hint_if_unknown(ref.collection, context)
    if hint is None:
        keys = await context.store.documents.keys_around(ref, _COMPARED_KEYS)
        if ref.key in keys:  # Only the language is wrong, as the error already says.
            return error
        similar = await offload_if(
            len(keys) > _INLINE_KEYS, lambda: _find_similar_keys(ref.key, keys)
        )
        hint = (
            f"try {', '.join(map(repr, similar))}" if similar else "search or list to find its key"
        )
    return NotFound(f"{error}: {hint}")


async def looks_mistaken(ref: DocumentRef, context: OperationContext) -> bool:
    """Whether a key that no document has is more likely a mistake than a new document's.

    It is if it was in use, if its collection is unknown, or if it nearly equals another key.
    """
    names = await context.collection_names()
    is_known = not names or ref.collection in names or ref.collection in context.store.folders
    if not is_known or await _explain_absence(ref, context):
        return True
    keys = await context.store.documents.keys_around(ref, _COMPARED_KEYS)
    return await offload_if(
        len(keys) > _INLINE_KEYS, lambda: any(_is_near_miss(ref.key, key) for key in keys)
    )


async def hint_if_unknown(collection: str | None, context: OperationContext) -> str | None:
    """Explain an empty result whose cause is an unknown, empty or still loading collection."""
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
        len(names) > _MAX_SUGGESTIONS,
        lambda: difflib.get_close_matches(collection, names, n=_MAX_SUGGESTIONS, cutoff=0),
    )
    return f"there is no collection {collection!r}; try {', '.join(map(repr, nearest))}"


def folder_notice(collection: str | None, context: OperationContext) -> str | None:
    """Return a notice if a watched folder's state may make results incomplete or stale."""
    return context.store.folders.get_notice(context.readable(collection))


async def _explain_absence(ref: DocumentRef, context: OperationContext) -> str | None:
    """Return a hint if the document's file is skipped, or if it was deleted or moved."""
    if reason := context.store.folders.get_skip_reason(ref):
        return f"its file is skipped, since {reason}"
    with suppress(Failure):
        history = await context.store.histories.get(ref)
        if history.is_deleted:
            return f"it is deleted, and restoring revision {history.latest.revision} brings it back"
    if new_key := await context.store.log.moved_to(ref):
        return f"it was moved to {new_key!r}"
    if ref.key.startswith(("http://", "https://")) and (
        site := await context.store.sites.get(ref.collection)
    ):
        return f"get_document takes the URL of a page under {site.base_url}: search to find one"
    return None


def _find_similar_keys(key: str, keys: Sequence[str]) -> list[str]:
    """Return the keys that start with `key`, then fuzzy matches on the whole key or file name."""
    scores = dict.fromkeys(
        [candidate for candidate in keys if candidate.startswith(key)][:_MAX_SUGGESTIONS], 101.0
    )
    for processor, penalty in ((str.casefold, 0), (_file_name, 5)):
        for candidate, score, _ in process.extract(
            key,
            keys,
            scorer=fuzz.ratio,
            processor=processor,
            score_cutoff=_MIN_SIMILARITY + penalty,
        ):
            scores[candidate] = max(scores.get(candidate, 0), score - penalty)
    return sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_SUGGESTIONS]


def _is_near_miss(typed: str, key: str) -> bool:
    """Whether a key differs only by case, extension, an omitted folder or one typo in a word.

    Keys with different numbers, such as those of daily notes, are a series.
    """
    if _DIGITS.findall(typed) != _DIGITS.findall(key):
        return False
    typed, key = (name.casefold().removesuffix(".md") for name in (typed, key))
    max_edits = int(len(_file_name(typed)) >= _MIN_TYPO_LENGTH)
    return key.endswith(f"/{typed}") or OSA.distance(typed, key, score_cutoff=1) <= max_edits


def _file_name(key: str) -> str:
    return key.rpartition("/")[2].casefold().removesuffix(".md")
