"""Replacing a string or a regular expression in every document of a scope, as one change set."""

import time
from contextlib import aclosing
from functools import partial

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Proposable, Result, operation
from mddbd.operations.documents.edit import unified_diff
from mddbd.operations.documents.write import describe_broken_links
from mddbd.operations.fields import Collection
from mddbd.operations.grep import PatternRequest
from mddbd.operations.hints import folder_notice, hint_if_unknown
from storage.concurrency import batched, map_cooperatively
from storage.documents import Document, Update, check_name
from storage.errors import Failure, Unavailable
from storage.folders.state import FolderState
from storage.grep.replace import Replacement
from storage.write.change_sets import ChangeSet, check_size, quote

_SAMPLE_DIFFS = 3
_MAX_DIFF_LENGTH = 4096
_BATCH_BYTES = 256 * 1024

_Row = tuple[str, str, int, str | None]
"""A document's key, language, matches and diff, as a change set's report has them."""


class ReplaceText(PatternRequest):
    collection: Collection
    find: str = Field(description="The text to find. It is literal unless regex is set.")
    text: str = Field(description="The new text. With regex, $1 or ${name} stands for a group.")
    dry_run: bool = Field(False, description="Only count the matches, and show sample diffs.")


class ReplacedDocument(Result):
    key: str
    lang: str | None
    """Omitted for the default language."""
    matches: int
    diff: str | None = None
    """In a dry run, the first few documents have the start of their diff."""


class ReplaceResult(Proposable):
    collection: str
    changed: bool
    """False after a dry run, or if no text changes."""
    change_set: int | None
    total_matches: int
    total_documents: int
    documents: list[ReplacedDocument]
    warnings: list[str] | None
    hint: str | None


@operation(Access.WRITE, proposable=True)
async def replace_text(request: ReplaceText, context: OperationContext) -> ReplaceResult:
    """Replace every match of a string or a regular expression in many documents, all or none."""
    store, collection = context.store, request.collection
    check_name("collection", collection)
    pattern = request.compile(request.find)
    replacement = Replacement(request.find, pattern, request.text, regex=request.regex)

    async def compose() -> ChangeSet:
        if (folder := store.folders.get(collection)) and folder.state is FolderState.SCANNING:
            raise Unavailable(f"nothing was replaced, since {folder.notice}")
        documents = await _find_documents(request, replacement, context)
        updates: list[Update] = []
        report: list[_Row] = []
        for document, text, matches in await _replace_in(documents, replacement, context):
            diff = None
            if request.dry_run and len(report) < _SAMPLE_DIFFS:
                diff = (await unified_diff(document.body or b"", text, 0))[:_MAX_DIFF_LENGTH]
            updates.append(Update(document.ref, text))
            report.append((document.key, document.lang, matches, diff))
        summary = f"replace {quote(request.find)} with {quote(request.text)}"
        return ChangeSet(summary, updates, report)

    def to_view(row: _Row) -> ReplacedDocument:
        key, lang, matches, diff = row
        is_default = lang == store.options.default_language
        return ReplacedDocument(
            key=key, lang=None if is_default else lang, matches=matches, diff=diff
        )

    done = await store.write_change_set(
        [collection], compose, context.caller.author, dry_run=request.dry_run
    )
    views = await map_cooperatively(to_view, done.report)
    hint = folder_notice(collection, context)
    if not views:
        hint = await hint_if_unknown(collection, context) or "no text in this scope would change"
    return ReplaceResult(
        collection=collection,
        changed=done.id is not None,
        change_set=done.id,
        total_matches=sum(view.matches for view in views),
        total_documents=len(views),
        documents=views,
        warnings=[*done.warnings, *await describe_broken_links(done, context)] or None,
        hint=hint,
    )


async def _find_documents(
    request: ReplaceText, replacement: Replacement, context: OperationContext
) -> list[Document]:
    store, size = context.store, 0
    # A file that is a filesystem link changes through its target.
    linked = store.folders.linked_files(request.collection)
    documents: list[Document] = []
    matching = store.scanner.matching_documents(
        request.scope(context), replacement.pattern, context.settings.grep_timeout
    )
    async with aclosing(matching):
        async for document in matching:
            if document.key not in linked:
                documents.append(document)
                check_size(len(documents), size := size + document.size, store.options)
    pending = await store.load_pending(request.collection)
    documents = [document for document in documents if document.number not in pending.replaced]
    return [*documents, *filter(request.scope(context).includes, pending.documents)]


async def _replace_in(
    documents: list[Document], replacement: Replacement, context: OperationContext
) -> list[tuple[Document, bytes, int]]:
    """Return each document whose text changes, with its new text and its number of matches."""
    options = context.store.options
    deadline = time.monotonic() + context.settings.grep_timeout
    replaced: list[tuple[Document, bytes, int]] = []
    size = 0

    def replace_batch(batch: list[Document]) -> None:
        nonlocal size
        for document in batch:
            try:
                text, matches = replacement.apply(
                    document.body or b"", options.max_document_bytes, deadline
                )
            except Failure as failure:
                message = f"nothing was replaced, since in {document.key!r} {failure}"
                raise type(failure)(message) from None
            if text != document.body:
                replaced.append((document, text, matches))
                check_size(len(replaced), size := size + len(text), options)

    for batch in batched(documents, lambda document: document.size, _BATCH_BYTES):
        await context.store.scanner.run(partial(replace_batch, batch))
    return replaced
