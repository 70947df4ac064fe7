"""Completing a link as it is typed, in the form that resolves from its document."""

from contextlib import suppress
from typing import Literal

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.fields import Collection, Lang, Limit
from mddbd.operations.fulltext import check_query_size
from storage.concurrency import INLINE_BYTES, offload_if
from storage.documents import DocumentRef, check_name
from storage.errors import NotFound
from storage.links import paths
from storage.links.anchors import loosen
from storage.links.completion import spell_anchors, spell_path
from storage.links.loader import TargetLoader
from storage.links.paths import PathKind
from storage.links.spelling import decode
from storage.links.targets import LinkTarget
from storage.read import attachments

_MAX_ATTACHMENTS = 200


class CompleteLink(Request):
    collection: Collection
    key: str = Field("", description="The key of the document with the link. It need not exist.")
    lang: Lang = None
    q: str = Field("", description="Part of a name, or a path, # and part of a heading.")
    syntax: Literal["wiki", "markdown"] = Field("markdown", description="The kind of link.")
    embed: bool = Field(False, description="The link starts with !, so attachments come first.")
    limit: Limit = 20

    @property
    def kind(self) -> PathKind:
        return PathKind.WIKI if self.syntax == "wiki" else PathKind.MARKDOWN


class LinkCompletion(Result):
    destination: str
    """What to write between the link's brackets or parentheses."""
    label: str
    """The document's title or the alias that matched, the file's name, or the heading."""
    key: str | None = None
    """The key of the document or the attachment, unless this is a heading."""


class LinkCompletions(Result):
    completions: list[LinkCompletion]


@operation(Access.READ)
async def complete_link(request: CompleteLink, context: OperationContext) -> LinkCompletions:
    """Complete the destination of a link with documents and files or, after a #, with headings."""
    check_name("collection", request.collection)
    check_query_size(request.q, context)
    store = context.store
    source = LinkTarget(-1, request.key, request.lang or store.options.default_language)
    if request.key:
        check_name("key", request.key)
        with suppress(NotFound):
            ref = DocumentRef(request.collection, request.key, request.lang)
            source = LinkTarget.from_document(await store.documents.get(ref, with_body=False))
    await store.rederiver.complete([request.collection])
    complete = _complete_anchor if "#" in request.q else _complete_path
    loader = store.link_reader(request.collection).loader
    return LinkCompletions(completions=await complete(request, source, loader, context))


async def _complete_path(
    request: CompleteLink, source: LinkTarget, loader: TargetLoader, context: OperationContext
) -> list[LinkCompletion]:
    typed = (request.q if request.kind is PathKind.WIKI else decode(request.q)).lstrip("./")
    documents = [
        (LinkTarget.from_document(document), alias or document.title)
        for document, alias in await context.store.suggester.suggest(
            [request.collection], typed, request.limit
        )
    ]
    files = []
    if request.embed or len(documents) < request.limit:
        keys = await _find_attachments(request, typed, context)
        files = [(LinkTarget(0, key, ""), key.rpartition("/")[2]) for key in keys]
    found = (files + documents if request.embed else documents + files)[: request.limit]
    resolver = await loader.resolver()
    spelled = await loader.map(
        lambda target: spell_path(resolver, source, target, request.kind),
        [target for target, _ in found],
    )
    completions: dict[str, LinkCompletion] = {}
    for (target, label), path in zip(found, spelled, strict=True):
        if path and path not in completions:  # Translations may share a key.
            completions[path] = LinkCompletion(destination=path, label=label, key=target.key)
    return list(completions.values())


async def _find_attachments(
    request: CompleteLink, typed: str, context: OperationContext
) -> list[str]:
    """Return the keys of the attachments whose file name has the typed words."""
    store, collection = context.store, request.collection
    words = paths.file_name(typed).split()
    keys = await attachments.search_keys(store.reader, collection, words, _MAX_ATTACHMENTS)
    if context.caller.rights.is_admin:
        return keys
    # A watched folder's file is no part of the collection until a document links to it.
    linked = await store.link_reader(collection).linked_attachments(keys)
    stored = await attachments.load_stored(store.reader, collection, keys)
    return [key for key in keys if key in linked or key in stored]


async def _complete_anchor(
    request: CompleteLink, source: LinkTarget, loader: TargetLoader, context: OperationContext
) -> list[LinkCompletion]:
    written, _, typed = request.q.partition("#")
    path = written.strip() if request.kind is PathKind.WIKI else decode(written)
    resolver = await loader.resolver()
    [(found, layout)] = await loader.map(
        lambda page: (resolver.resolve(page, path, request.kind), resolver.layout(page)), [source]
    )
    numbers = [found.target.number] if found else []
    if not (documents := await context.store.documents.by_number(numbers, with_model=True)):
        return []
    model = await context.store.parser.load_model(documents[0])
    words = loosen(decode(typed)).split()

    def match() -> list[LinkCompletion]:
        return [
            LinkCompletion(destination=f"{written}#{anchor}", label=text)
            for text, anchor in spell_anchors(model, layout, request.kind)
            if all(word in f"{loosen(text)} {anchor.casefold()}" for word in words)
        ][: request.limit]

    return await offload_if(documents[0].size > INLINE_BYTES, match)
