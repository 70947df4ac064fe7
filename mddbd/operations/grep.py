"""Exact search for a string or a regular expression, in the stored texts."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby, islice
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import (
    AnyCollection,
    ContentBudget,
    Filter,
    FilterMeta,
    KeyPrefix,
    Langs,
    Offset,
    OptionalLimit,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from storage.filters import parse_filter
from storage.grep.pattern import Pattern
from storage.grep.scope import Glob, Scope
from storage.grep.search import GrepOutput, GrepPage, Line, PageRequest, grep
from storage.read.keys import find_translations
from storage.read.selection import Selection

_MAX_CONTEXT_LINES = 100
_MAX_MATCHES_PER_LINE = 50
_MAX_PAGE_BYTES = 1 << 20
_LIKELY_REGEX = re.compile(r"\A\^|\$\Z|\.[*+]|\\[^\\]|\w\|\w|\[\w-\w|[\])][*+?{]")


class PatternRequest(Request):
    """A request that matches a pattern against the documents of a scope."""

    collection: AnyCollection = None
    regex: bool = Field(False, description="Read the pattern as an RE2 regular expression.")
    ignore_case: bool = Field(False, description="Match letters in either case, in any script.")
    key_prefix: KeyPrefix = ""
    glob: str = Field("", description="Keep keys that match this, such as api/**/*.md.")
    filter_meta: FilterMeta = {}
    filter: Filter = {}
    langs: Langs = []

    def compile(self, source: str) -> Pattern:
        return Pattern(source, regex=self.regex, ignore_case=self.ignore_case)

    def scope(self, context: OperationContext) -> Scope:
        selection = Selection(
            context.readable(self.collection),
            self.filter_meta,
            self.key_prefix,
            langs=self.langs,
            conditions=parse_filter(self.filter),
        )
        return Scope(selection, Glob(self.glob) if self.glob else None)


class GrepDocuments(PatternRequest):
    pattern: str = Field(description="The text to find. It is literal unless regex is set.")
    context: int = Field(
        0, ge=0, le=_MAX_CONTEXT_LINES, description="Lines to show before and after each match."
    )
    output: Annotated[GrepOutput, FieldMark.BLANK_IS_ABSENT] = Field(
        GrepOutput.LINES,
        strict=False,
        description="Return matching lines, only their keys, or their count in each document.",
    )
    highlight: bool = Field(False, description="Also return where each line matches.")
    limit: OptionalLimit = Field(
        None, description="Maximum matching lines, or else documents. Default: a full page."
    )
    offset: Offset = 0
    content_budget: ContentBudget = None
    start: Annotated[tuple[str, str], FieldMark.INTERNAL] = Field(("", ""), strict=False)
    """The collection and key to start at, from which `offset` then counts."""


class GrepLine(Result):
    line: int
    text: str
    section: str | None
    is_context: bool | None
    """True if the line has no match, and otherwise omitted."""
    matches: list[tuple[int, int]] | None = None
    """With `highlight`, the start and end of each match within the text, in characters."""


class GrepDocument(Result):
    collection: str | None
    """Omitted if the request names the collection."""
    key: str
    lang: str | None
    """Omitted unless the key has several translations."""
    count: int | None
    lines: list[GrepLine] | None


class GrepResult(Result):
    documents: list[GrepDocument]
    total_documents: int | None
    """The number of all matching documents, unless the scan stopped at the end of the page."""
    total_lines: int | None
    """The number of all matching lines, if this is the only page of lines or counts."""
    next_offset: int | None
    hint: str | None


@operation(Access.READ)
async def grep_documents(request: GrepDocuments, context: OperationContext) -> GrepResult:
    """Find every line that has a string or matches a regular expression, in the stored texts."""
    store, output = context.store, request.output
    notice = folder_notice(request.collection, context)
    page_request = PageRequest(
        output,
        request.offset,
        request.limit or context.settings.max_page_size,
        request.context,
        request.content_budget or _MAX_PAGE_BYTES,
    )
    pattern = request.compile(request.pattern)
    scope = replace(request.scope(context), start=request.start)
    page = await grep(
        store.scanner, store.documents, scope, pattern, page_request, context.settings.grep_timeout
    )
    views = []
    for collection, group in groupby(page.documents, lambda matches: matches.ref.collection):
        found = list(group)
        keys = [matches.ref.key for matches in found]
        translated = await find_translations(store.reader, store.documents, collection, keys)
        views += [
            GrepDocument(
                collection=None if request.collection else collection,
                key=matches.ref.key,
                lang=matches.ref.lang if matches.ref.key in translated else None,
                count=matches.line_count if output is GrepOutput.COUNTS else None,
                lines=list(map(_to_line_view, matches.lines)) or None,
            )
            for matches in found
        ]
    if request.highlight:
        await asyncio.to_thread(_locate_matches, views, pattern)
    has_all_lines = output is not GrepOutput.KEYS and not request.offset and not page.next_offset
    return GrepResult(
        documents=views,
        total_documents=page.document_count,
        total_lines=sum(each.line_count for each in page.documents) if has_all_lines else None,
        next_offset=page.next_offset,
        hint=notice or await _explain_no_match(request, page, context),
    )


def _to_line_view(line: Line) -> GrepLine:
    is_context = None if line.is_match else True
    return GrepLine(line=line.number, text=line.text, section=line.section, is_context=is_context)


def _locate_matches(documents: Iterable[GrepDocument], pattern: Pattern) -> None:
    for line in (line for each in documents for line in each.lines or () if not line.is_context):
        text = line.text.encode()
        line.matches = [
            (len(text[:start].decode(errors="ignore")), len(text[:end].decode(errors="ignore")))
            for start, end, _ in islice(pattern.find_all(text), _MAX_MATCHES_PER_LINE)
        ]


async def _explain_no_match(
    request: GrepDocuments, page: GrepPage, context: OperationContext
) -> str | None:
    if page.is_scope_empty:
        unknown = await hint_if_unknown(request.collection, context)
        return unknown or "nothing was searched: no document has that prefix, glob or filter"
    if page.document_count == 0 and not request.regex and _LIKELY_REGEX.search(request.pattern):
        return "the pattern was read as literal text: set regex if it is a regular expression"
    return None
