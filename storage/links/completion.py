"""Link completion: how a new link to a document or to a heading is written, without I/O."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from storage.analysis.translations import matches_langs
from storage.links import paths
from storage.links.anchor_renames import wiki_anchors
from storage.links.paths import PathKind
from storage.links.resolve import Resolver
from storage.links.spelling import Spelling
from storage.links.targets import Layout, LinkTarget
from storage.markdown.model import DocumentModel, LinkSyntax
from storage.markdown.slugs import Generator, anchors_for


def spell_path(
    resolver: Resolver, source: LinkTarget, target: LinkTarget, kind: PathKind
) -> str | None:
    """Return the usual path that resolves from a source to a target, escaped, if there is one."""
    if kind is PathKind.WIKI:
        candidates = _wiki_paths(target)
    else:
        candidates = _markdown_paths(resolver, source, target)
    for path in candidates:
        found = resolver.resolve(source, path, kind)
        if found and found.target.key == target.key and (written := _escape(path, kind)):
            return written
    return None


def spell_anchors(model: DocumentModel, layout: Layout, kind: PathKind) -> list[tuple[str, str]]:
    """List the text and the escaped anchor of each heading, and then of each block ID."""
    generator = _generator_of(layout)
    if kind is PathKind.WIKI or generator is Generator.OBSIDIAN:
        anchors = wiki_anchors(model.headings)
    else:
        anchors = anchors_for(model.headings, generator)
    named = list(zip((heading.text for heading in model.headings), anchors, strict=False))
    escaped = [
        (text, "#".join(_escape(part, kind) for part in anchor.split("#")))
        for text, anchor in named
    ]
    blocks = [(found.name, found.name) for found in model.anchors if found.name.startswith("^")]
    return [(text, anchor) for text, anchor in escaped + blocks if anchor]


def _wiki_paths(target: LinkTarget) -> Iterator[str]:
    """Yield the file's name, then ever longer ends of its key."""
    for key in (paths.without_extension(target.key.lstrip("/")), target.key.lstrip("/")):
        yield from (key[len(folder) :] for folder in reversed(paths.ancestors(key)))


def _markdown_paths(resolver: Resolver, source: LinkTarget, target: LinkTarget) -> Iterator[str]:
    """Yield URLs for a generator that publishes links as they are, then the file's own path."""
    layout = resolver.layout(source)
    if _generator_of(layout).startswith((Generator.HUGO, Generator.JEKYLL)):
        base = urlsplit(resolver.options.stated.base_url or "").path.rstrip("/")
        language = target.neutral.language
        is_default = not language or matches_langs(resolver.options.default_lang, [language[:2]])
        for site in layout.sites if target.number else ():
            if url := target.url(target.neutral, site):
                yield base + url if is_default else f"{base}/{language}{url}"
        if not target.number and target.key.startswith("static/"):
            yield base + target.key.removeprefix("static")
    relative = paths.relative_path(target.key.lstrip("/"), paths.folder_of(source.key))
    yield from (relative, paths.with_dot_prefix(relative))


def _generator_of(layout: Layout) -> Generator:
    likeliest = layout.sites[0].generator if layout.is_site and layout.sites else Generator.GITHUB
    return layout.generator or likeliest


def _escape(path: str, kind: PathKind) -> str:
    """Escape a path for a link. The result is empty if a wikilink cannot hold the path."""
    syntax = LinkSyntax.WIKI if kind is PathKind.WIKI else LinkSyntax.BARE
    return (Spelling("", syntax).encode(path) or b"").decode()
