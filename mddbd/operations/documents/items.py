"""Lists of what a collection's documents contain or lack: tags, tasks and translations."""

from collections import defaultdict
from contextlib import nullcontext
from enum import StrEnum
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Result, operation
from mddbd.operations.documents.aggregates import counting_timeout
from mddbd.operations.fields import (
    Collection,
    DocumentFilters,
    Limit,
    Offset,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from storage.errors import Invalid
from storage.grep.tasks import TaskState, list_tasks
from storage.read.aggregates import FacetOrder
from storage.read.selection import Selection
from storage.read.translations import TranslationState, list_gaps
from storage.tags import TAGS

_State = TypeVar("_State", TaskState, TranslationState)


class ItemKind(StrEnum):
    TAGS = "tags"
    TASKS = "tasks"
    TRANSLATIONS = "translations"


class ListItems(DocumentFilters):
    collection: Collection
    kind: ItemKind = Field(strict=False, description="What to list.")
    state: Annotated[
        Literal["open", "done", "other", "missing", "outdated"] | None, FieldMark.BLANK_IS_ABSENT
    ] = Field(None, description="Keep tasks or translations in this state.")
    limit: Limit = 200
    offset: Offset = 0


class TaskItem(Result):
    key: str
    lang: str
    line: int
    state: TaskState
    text: str


class TranslationItem(Result):
    key: str
    """The key of the original."""
    lang: str
    state: TranslationState
    translation_key: str | None
    """The key of the translation, if it is outdated."""


class ItemList(Result):
    """One page of the items of one kind."""

    tags: dict[str, int] | None = None
    """The number of documents with each tag, the commonest first."""
    tasks: list[TaskItem] | None = None
    translations: list[TranslationItem] | None = None
    total: int
    counts: dict[str, int] | dict[str, dict[str, int]] | None = None
    """The number of tasks in each state, or of each language's translations."""
    source_lang: str | None = None
    """The language of the originals."""
    default_lang: str
    next_offset: int | None = None
    hint: str | None = None


@operation(Access.READ)
async def list_items(request: ListItems, context: OperationContext) -> ItemList:
    """List tags with their counts, tasks by state, or missing and outdated translations."""
    notice = folder_notice(request.collection, context)
    selection = request.selection([request.collection])
    page = range(request.offset, request.offset + request.limit)
    is_scan = request.kind is ItemKind.TASKS  # A scan has a time limit of its own.
    suggestion = "narrow it with a key prefix or a filter"
    async with nullcontext() if is_scan else counting_timeout(suggestion, context):
        result = await _LISTERS[request.kind](request, selection, page, context)
    if page.stop < result.total:
        result.next_offset = page.stop
    if not (notice or result.total):
        notice = await hint_if_unknown(request.collection, context)
    result.hint = notice or result.hint
    return result


async def _list_tags(
    request: ListItems, selection: Selection, page: range, context: OperationContext
) -> ItemList:
    if request.state:
        raise Invalid("tags have no state")
    store = context.store
    selection = await store.documents.resolve(selection)
    tags = await store.aggregates.facet(
        selection, TAGS, FacetOrder.COUNT, limit=len(page), offset=page.start
    )
    total = await store.aggregates.count_values(selection, TAGS)
    return ItemList(tags=dict(tags), total=total, default_lang=store.options.default_language)


async def _list_tasks(
    request: ListItems, selection: Selection, page: range, context: OperationContext
) -> ItemList:
    store, state = context.store, _parse_state(request, TaskState)
    tasks, counts = await list_tasks(
        store.scanner, store.documents, selection, state, page, context.settings.grep_timeout
    )
    return ItemList(
        tasks=[
            TaskItem(key=ref.key, lang=ref.lang or "", line=line, state=own, text=text)
            for ref, line, own, text in tasks
        ],
        total=counts[state] if state else counts.total(),
        counts={own.value: counts[own] for own in TaskState if counts[own]},
        default_lang=store.options.default_language,
    )


async def _list_translations(
    request: ListItems, selection: Selection, page: range, context: OperationContext
) -> ItemList:
    store, state = context.store, _parse_state(request, TranslationState)
    default = store.options.default_language
    source, gaps, counts = await list_gaps(
        store.reader, store.documents, selection, default, state, page
    )
    by_language: dict[str, dict[str, int]] = defaultdict(dict)
    for (lang, own), count in counts.items():
        by_language[lang][own.value] = count
    return ItemList(
        translations=[
            TranslationItem(key=original, lang=lang, state=own, translation_key=key)
            for lang, own, original, key in gaps
        ],
        total=sum(count for (_, own), count in counts.items() if state in (None, own)),
        counts=by_language,
        source_lang=source,
        default_lang=default,
    )


def _parse_state(request: ListItems, states: type[_State]) -> _State | None:
    try:
        return states(request.state) if request.state else None
    except ValueError:
        raise Invalid(f"the state of {request.kind} is one of {', '.join(states)}") from None


_LISTERS = {
    ItemKind.TAGS: _list_tags,
    ItemKind.TASKS: _list_tasks,
    ItemKind.TRANSLATIONS: _list_translations,
}
