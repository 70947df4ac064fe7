"""Reading several documents or sections within one budget, by key or by name, with their embeds.

Each part is read by `read.read_document`, which takes only keys and URLs.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import Field, model_validator

from mddbd.operations.attachments import open_links
from mddbd.operations.base import Access, FieldMark, OperationContext, Result, operation
from mddbd.operations.documents.read import DocumentContent, GetDocument, read_document
from mddbd.operations.fields import StringAsList, StringList, fair_share
from mddbd.operations.response_budget import reserve
from storage.documents import Document, DocumentRef
from storage.errors import Invalid, NotFound, TooLarge
from storage.links import paths
from storage.links.embeds import EmbedExpander, anchor_selectors
from storage.links.titles import find_by_name
from storage.markdown import lines

MAX_PARTS = 100

_MAX_LISTED = 10
_MAX_PROBLEMS = 3
_MAX_SPLITS = 3
_WIKI_LINK = re.compile(r"!?\[\[([^|\]]++)(?:\|[^\]]*+)?\]\]")

_Names = Annotated[StringList, StringAsList, Field(max_length=MAX_PARTS)]


class GetDocuments(GetDocument):
    key: str = Field("", description="A key such as guides/install.md, a title, an alias or a url.")
    keys: _Names = Field(
        default_factory=list, description="Several of those. Each may end in #heading."
    )
    sections: _Names = Field(default_factory=list, description="Several sections.")
    expand_embeds: bool = Field(False, description="Put the text of each ![[embed]] in its place.")
    by_name: bool = Field(
        False, description="Take a `key` that no document has as a name, as `keys` always does."
    )
    max_chars: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=200, description="Size limit, shared by all the parts."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_lists(cls, given: object) -> object:
        """Take a list in `key` or `section` for `keys` or `sections`."""
        for name in ("key", "section"):
            plural = f"{name}s"
            if (
                isinstance(given, dict)
                and isinstance(given.get(name), list)
                and plural not in given
            ):
                given = {plural if field == name else field: given[field] for field in given}
        return given


class FailedPart(Result):
    """A key or a section that could not be read."""

    key: str
    section: str | None
    error: str
    code: str


class DocumentParts(Result):
    """What `keys` or `sections` asked for, in that order."""

    documents: list[DocumentContent | FailedPart]
    truncated: bool | None = None
    hint: str | None = None


@operation(Access.READ)
async def get_documents(
    request: GetDocuments, context: OperationContext
) -> DocumentContent | DocumentParts:
    """Read one or more documents, or their outlines, sections, lines or past revisions."""
    wanted = _list_parts(request)
    expander = None
    if request.expand_embeds and not request.outline:
        if request.env:
            raise Invalid("env and expandEmbeds cannot be combined")
        links = await open_links(request.collection, context)
        expander = EmbedExpander(links, context.settings.max_page_bytes)
    if request.keys or request.sections:
        return await _read_several(wanted, request, expander, context)
    part = await _read(request, expander, context)
    if request.content_budget or not (request.max_chars or part.embeds):
        return part
    limit = request.max_chars or context.settings.max_page_bytes + part.size
    return part.cut_to(fair_share(part.text_lengths, limit))


def _list_parts(request: GetDocuments) -> list[tuple[str, str | None]]:
    """Return each key with each section."""
    if not request.keys and not request.key:
        raise Invalid("missing field key: give it, or keys")
    keys = dict.fromkeys([*filter(None, [request.key]), *request.keys])
    sections = dict.fromkeys(filter(None, [request.section, *request.sections])) or [None]
    if (count := len(keys) * len(sections)) > MAX_PARTS:
        raise TooLarge(f"that is {count:,} parts to read, and the limit is {MAX_PARTS}")
    if request.revision and len(keys) > 1:
        raise Invalid("a revision belongs to one document: give one key")
    return [(key, section) for key in keys for section in sections]


async def _read_several(
    wanted: Sequence[tuple[str, str | None]],
    request: GetDocuments,
    expander: EmbedExpander | None,
    context: OperationContext,
) -> DocumentParts:
    """Read each part, and keep of its text only what could still be returned.

    A tool cuts the texts itself, since it knows what else takes its budget.
    """
    parts: list[DocumentContent | FailedPart] = []
    lengths: list[int] = []
    page_limit = context.settings.max_page_bytes
    share = limit = request.content_budget or min(request.max_chars or page_limit, page_limit)
    for key, section in wanted:
        try:
            one = request.model_copy(update={"key": key, "section": section})
            part = await _read(one, expander, context)
        except (Invalid, NotFound, TooLarge) as error:
            parts.append(FailedPart(key=key, section=section, error=str(error), code=error.code))
            continue
        if part.image:
            part.image = None
            part.add_hint("read an image by itself to see it")
        parts.append(part)
        lengths += part.text_lengths
        if not request.content_budget:
            share = fair_share(lengths, limit)
        for held in parts:
            if isinstance(held, DocumentContent) and held.content_md:
                held.content_md = held.content_md[: share + 1]
        await reserve(sum(min(length, share) for length in lengths))
    if request.content_budget:
        return DocumentParts(documents=parts)
    cut = [part.cut_to(share) if isinstance(part, DocumentContent) else part for part in parts]
    if max(lengths, default=0) <= share:
        return DocumentParts(documents=cut)
    hint = "texts are cut to equal shares: read a key again with its nextLine as startLine"
    return DocumentParts(documents=cut, truncated=True, hint=hint)


async def _read(
    wanted: GetDocuments, expander: EmbedExpander | None, context: OperationContext
) -> DocumentContent:
    try:
        part = await read_document(wanted, context)
    except NotFound as missing:
        if not (wanted.by_name or wanted.keys) or await _is_key(wanted.ref, context):
            raise
        part = await _read_by_name(wanted, missing, context)
    if expander and not (part.attachment or part.proposal):
        await _add_embeds(part, expander, wanted.content_budget, context)
    return part


async def _is_key(ref: DocumentRef, context: OperationContext) -> bool:
    """Whether a document has this key in any language, or had it until it was deleted."""
    try:
        await context.store.histories.get(ref._replace(lang=None))
    except NotFound:
        return False
    except Invalid:  # It has several translations.
        pass
    return True


async def _read_by_name(
    wanted: GetDocuments, missing: NotFound, context: OperationContext
) -> DocumentContent:
    """Read what a key that no document has stands for: a name, or either of them and a section."""
    for name, anchor in _split_anchor(wanted.key):
        ref, hint = wanted.ref._replace(key=name), None
        if name == wanted.key or not await _is_key(ref, context):
            if not (found := await _find_named(ref, context)):
                continue
            ref, hint = found.ref, "found by name: other calls need its key"
        reads = [
            wanted.model_copy(update={"key": ref.key, "lang": ref.lang, "section": selector})
            for selector in (anchor_selectors(anchor) if anchor else [wanted.section])
        ]
        part = await _read_first(reads, context)
        part.add_hint(hint)
        return part
    raise missing


async def _read_first(reads: Sequence[GetDocument], context: OperationContext) -> DocumentContent:
    for request in reads[:-1]:
        with suppress(NotFound):
            return await read_document(request, context)
    return await read_document(reads[-1], context)


def _split_anchor(key: str) -> Iterator[tuple[str, str]]:
    """Yield the ways to read a key as a name and an anchor. Either may contain `#` itself."""
    if link := _WIKI_LINK.fullmatch(key):
        key = link[1]
    yield key, ""
    parts = key.split("#", _MAX_SPLITS)
    for count in reversed(range(1, len(parts))):
        if name := "#".join(parts[:count]):
            yield name, "#".join(parts[count:]).strip()


async def _find_named(ref: DocumentRef, context: OperationContext) -> Document | None:
    """Return the one document with a name, or raise if several have it."""
    if paths.is_markdown(ref.key):
        return None
    found = await find_by_name(
        context.store.reader,
        context.store.documents,
        ref,
        default_lang=context.store.options.default_language,
    )
    if len(keys := list(dict.fromkeys(document.key for document in found))) > 1:
        more = f" and {len(keys) - _MAX_LISTED:,} more" if len(keys) > _MAX_LISTED else ""
        raise NotFound(
            f"document not found: {ref} is no key, and several documents have that name: "
            f"choose from {', '.join(map(repr, keys[:_MAX_LISTED]))}{more}"
        )
    if len(found) > 1:
        languages = " or ".join(repr(document.lang) for document in found)
        raise NotFound(f"document not found: {ref} names {keys[0]!r}: set lang to {languages}")
    return found[0] if found else None


async def _add_embeds(
    part: DocumentContent, expander: EmbedExpander, budget: int | None, context: OperationContext
) -> None:
    if "![" not in (text := part.content_md or ""):
        return
    for document in await context.store.documents.at_revisions([part.revision], with_model=True):
        body, excerpt = document.body or b"", text.encode()
        start = body.index(excerpt, lines.line_offset(body, part.start_line))
        embeds = await expander.expand(document, start, start + len(excerpt))
        kept = budget and budget + 1  # One more than can fit, so that a tool sees it as cut.
        part.embeds = [embed._replace(text=embed.text[:kept]) for embed in embeds] or None
    await reserve(len(text) + expander.expanded_bytes)
    problems = list(dict.fromkeys(expander.problems))
    expander.problems.clear()
    if (more := len(problems) - _MAX_PROBLEMS) > 0:
        problems[_MAX_PROBLEMS:] = [f"nor are {more} more"]
    part.add_hint("; ".join(problems))
