"""Link rewriting: the new path that keeps each link's target after a move, without I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from storage.attachments import media_type_of
from storage.errors import Invalid
from storage.links import paths
from storage.links.extract import Link
from storage.links.paths import PathKind
from storage.links.resolve import MatchMode, Reading, Resolution, Resolver
from storage.links.targets import LinkTarget, View
from storage.markdown.slugs import Generator

_PLAIN_KINDS = (PathKind.MARKDOWN, PathKind.HTML)


class Edit(NamedTuple):
    """A text with the paths of its links rewritten."""

    text: bytes
    destinations: list[tuple[str, str]]
    """The path and anchor that each of its links should now have."""
    first_line: int
    """The line of the first change."""
    broken: list[tuple[int, str]]
    """The line and path of each link that no path could keep."""


class Rewriter:
    """Rewrites links for moves that happen together, by resolving each before and after them."""

    def __init__(
        self,
        new_keys: Mapping[LinkTarget, str],
        resolver: Resolver,
        relocate: Callable[[str], str | None] = lambda path: None,
    ) -> None:
        """`relocate` gives the new path of an unknown file that goes with the moves, or None."""
        self._moved = {old: replace(old, key=key) for old, key in new_keys.items()}
        self._arrived = set(self._moved.values())
        self._before = resolver.with_targets({old: old for old in self._moved})
        self._after = resolver.with_targets(self._moved)
        self._relocate = relocate
        self._destination = next(iter(new_keys.values()), "")
        self._has_normal_keys = all(map(_is_normal, new_keys.values()))
        self._by_last_name = defaultdict(list)
        for old in self._moved:
            self._by_last_name[_folded_page(old).rpartition("/")[2]].append(old)

    def replacement_paths(self, source: LinkTarget, path: str, kind: PathKind) -> list[str] | None:
        """List the paths that keep a link's target. Return None if the link needs no change."""
        if kind is PathKind.URL and not path.startswith("/"):
            if not (parts := self._before.split_url(path)):
                return None
            found = self.replacement_paths(source, parts[1], kind)
            return found and [parts[0] + new for new in found if new.startswith("/")]
        if kind is PathKind.COMPUTED:
            return [] if self._loses_ending(path) else None
        if before := self._before.resolve(source, path, kind):
            return self._retarget(source, path, kind, before)
        if source not in self._moved or (rebased := self._rebase(source, path, kind)) is None:
            return None
        # The dot prefix stops a broken link from matching another key by its suffix.
        is_captured = self._after.resolve(self._moved[source], rebased, kind)
        return [paths.with_dot_prefix(rebased) if is_captured else rebased]

    def rewrite(
        self,
        source: LinkTarget,
        body: bytes,
        links: Sequence[Link],
        replacements: Mapping[tuple[str, PathKind], list[str] | None],
    ) -> Edit:
        """Change only the paths in a text, given the `replacement_paths` of its links.

        Raises `Invalid` if the new key is at fault for a link that cannot be kept.
        """
        pieces: list[bytes] = []
        destinations, broken = [], []
        copied = counted = first_line = 0
        line = 1
        for link in links:
            if (candidates := replacements[path := link.path, link.kind]) is not None:
                line, counted = line + body.count(b"\n", counted, link.start), link.start
                encoded = ((new, link.spelling.encode(new)) for new in candidates)
                path, text = next((choice for choice in encoded if choice[1]), (path, None))
                if text:
                    pieces += (body[copied : link.start], text)
                    copied, first_line = link.end, first_line or line
                elif link.kind is PathKind.WIKI or not self._has_normal_keys:
                    raise self._rewrite_error(source, line)
                else:
                    broken.append((line, path))
            destinations.append((path, link.anchor))
        return Edit(b"".join((*pieces, body[copied:])), destinations, first_line, broken)

    def verify(self, source: LinkTarget, edit: Edit, links: Sequence[Link]) -> None:
        """Raise `Invalid` unless the links that an edited text has are the intended ones."""
        if [(link.path, link.anchor) for link in links] != edit.destinations:
            raise self._rewrite_error(source, edit.first_line)

    def _loses_ending(self, path: str) -> bool:
        """Whether a move takes the literal end of a computed URL away from a page."""
        ending = f"/{paths.fold(paths.page_path(path))}"
        return any(
            _folded_page(old).endswith(ending)
            and not _folded_page(self._moved[old]).endswith(ending)
            for old in self._by_last_name.get(ending.rpartition("/")[2], ())
        )

    def _retarget(
        self, source: LinkTarget, path: str, kind: PathKind, before: Resolution
    ) -> list[str] | None:
        """Return the `replacement_paths` of a link that resolved before the moves."""
        moved_source, target = self._after_move(source), self._after_move(before.target)
        works_in_obsidian = kind is PathKind.MARKDOWN and self._works_in_obsidian(
            source, path, before
        )
        # A page that moves to another language may link to that language's translations.
        accepts_translation = (
            source != before.target
            and source.neutral.language != moved_source.neutral.language
            and before.reading.language is not None
        )

        def keeps_target(new_path: str) -> bool:
            if (after := self._after.resolve(moved_source, new_path, kind)) is None:
                return False
            is_translation = accepts_translation and after.target.neutral.key == target.neutral.key
            if not (is_translation or _resolves_to(after, target)):
                return False
            if works_in_obsidian and not _resolves_to(
                self._after.resolve(moved_source, new_path, PathKind.WIKI), target
            ):
                return False
            if new_path == path and path.startswith("/"):
                if before.target not in self._moved:
                    return True
                if _assumes_other_root(after, before):
                    return False
            return kind is PathKind.WIKI or _is_as_portable(after, before, is_same=new_path == path)

        if keeps_target(path):
            return None
        candidates = self._candidate_paths(moved_source, path, kind, before, target)
        return list(filter(keeps_target, dict.fromkeys(candidates)))

    def _works_in_obsidian(self, source: LinkTarget, path: str, before: Resolution) -> bool:
        """Whether a Markdown link works in Obsidian too, which reads it as it does a wikilink."""
        layout, target = self._before.layout(source), self._after_move(before.target)
        is_folder_url = (
            layout.is_site and paths.is_index(target.key) and not paths.is_markdown(path)
        )
        if layout.is_strict or is_folder_url or before.reading.site:
            return False
        return _resolves_to(self._before.resolve(source, path, PathKind.WIKI), before.target)

    def _candidate_paths(
        self, source: LinkTarget, path: str, kind: PathKind, before: Resolution, target: LinkTarget
    ) -> Iterator[str]:
        """Yield paths to a target, starting with the style of the original path."""
        used, key = before.reading, target.key.lstrip("/")
        if used.mode is MatchMode.BY_ALIAS:
            yield from target.aliases - before.target.aliases
        if used.mode is MatchMode.BY_SUFFIX or (kind is PathKind.WIKI and "/" not in path):
            if kind in (PathKind.POST, PathKind.INCLUDE):
                # These start in a fixed folder, which the old key shows.
                depth = path.strip("/").count("/") + 1
                folder = paths.ancestors(before.target.key)[-depth]
                if kind is PathKind.POST:
                    folder = key[: f"/{key}".find("/_posts/") + len("_posts/")]
                if key.startswith(folder):
                    yield _like(path, _spell_key(path, key.removeprefix(folder), kind))
                return
            spelled = _spell_key(path, key, kind)
            yield _like(path, "/".join(spelled.split("/")[-path.count("/") - 1 :]))
        views = sorted(target.views, key=lambda view: bool(view.language) != before.is_neutral)
        readings = self._after.readings(source, path, kind)
        for reading in sorted(readings, key=lambda reading: _distance(reading, used)):
            is_same_space = bool(reading.site) == bool(used.site)
            # A page that leaves its site has no URL there, whatever other roots would give it.
            is_other_root = reading.site and used.site and reading.site.root != used.site.root
            if is_same_space and not (is_other_root and source not in self._arrived):
                yield from _spell(reading, path, kind, views, target)
        if kind in (PathKind.POST, PathKind.FILE) or (used.site and path.startswith("/")):
            return
        for spelled in (_spell_key(path, key, kind), key):
            yield _like(path, spelled) if path.startswith("/") else spelled
            yield paths.with_dot_prefix(paths.relative_path(spelled, paths.folder_of(source.key)))

    def _rebase(self, source: LinkTarget, path: str, kind: PathKind) -> str | None:
        """Return a moved page's relative path to an unknown target, or None if it is the same."""
        is_relative = not path.startswith("/") and kind in _PLAIN_KINDS
        if not is_relative and not paths.has_dot_prefix(path):
            return None
        pages = source, self._moved[source]
        old, new = (paths.folder_of(page.key) for page in pages)
        target = self._relocate(paths.join(old, path))
        if kind in _PLAIN_KINDS and self._is_relative_url(source, path):
            site = self._before.layout(source).sites[0]
            urls = [page.url(page.views[0], site) for page in pages]
            if urls[0] and urls[1]:
                if urls[0].endswith("/"):
                    old, new = (paths.page_path(page.key) for page in pages)
                if self._relocate(paths.join(old, path)) == paths.join(new, path):
                    return None
                target, (old, new) = None, (paths.folder_of(url or "") for url in urls)
        if target is None:
            target = paths.join(old, path)
        if paths.join(new, path) == target:
            return None
        rebased = paths.relative_path(target, new) + ("/" if paths.is_folder(path) else "")
        is_dotted = kind not in _PLAIN_KINDS or path.startswith("./")
        return paths.with_dot_prefix(rebased) if is_dotted else rebased

    def _is_relative_url(self, source: LinkTarget, path: str) -> bool:
        """Whether a path in a moved page, which has no target, starts from the page's URL."""
        layout = self._before.layout(source)
        if paths.is_markdown(path) or not layout.is_site:
            return False
        if layout.generator is not Generator.HUGO:
            return paths.is_folder(path)
        # A file that is named plainly lies beside the page, unless the page is a bundle.
        return path.startswith("..") or paths.is_index(source.key) or not media_type_of(path)

    def _after_move(self, target: LinkTarget) -> LinkTarget:
        return self._moved.get(target, target)

    def _rewrite_error(self, source: LinkTarget, line: int) -> Invalid:
        return Invalid(
            f"nothing was moved, since the link at line {line:,} of {source.key!r} could not be "
            f"kept after a move to {self._destination!r}. A wikilink cannot hold # | [ ] ^ ` or "
            "markup, and no link can name a key with an empty, . or .. part: choose another key, "
            "or change that link"
        )


def _is_normal(key: str) -> bool:
    return {"", ".", ".."}.isdisjoint(key.lstrip("/").split("/"))


def _folded_page(page: LinkTarget) -> str:
    return f"/{paths.fold(paths.page_path(page.neutral.key))}".replace("/_", "/")


def _resolves_to(resolution: Resolution | None, target: LinkTarget) -> bool:
    """Whether a link resolved to the target's key. Any translation with that key counts."""
    return resolution is not None and resolution.target.key == target.key


def _assumes_other_root(after: Resolution, before: Resolution) -> bool:
    """Whether an absolute URL still resolves only by assuming that the site starts elsewhere."""
    old, new = before.reading, after.reading
    if not (old.site and new.site):
        return False
    is_keyed = new.mode is MatchMode.BY_URL and not after.target.url_generators
    has_other_prefix = new.prefix != old.prefix and new.language == old.language
    return has_other_prefix or (is_keyed and new.site.root != old.site.root)


def _is_as_portable(after: Resolution, before: Resolution, *, is_same: bool) -> bool:
    """Whether a link works wherever it did, and has not come to rely on a more lenient reading."""
    old, new = before.reading, after.reading
    if new.mode is MatchMode.BY_REDIRECT:
        return old.site is not None
    if after.is_exact < before.is_exact:
        return False
    if old.site:
        is_same_site = new.site is not None and new.site.generator is old.site.generator
        return is_same_site or not is_same
    if old.mode is MatchMode.FROM_PAGE and is_same:
        return new.mode is old.mode
    is_fallback = old.language is None and new.language is not None and new.mode is old.mode
    return (new.mode <= old.mode and not is_fallback) or (new.site is not None and not is_same)


def _distance(reading: Reading, other: Reading) -> tuple[bool, ...]:
    """Rank a reading by how much it differs from another."""
    return (
        not reading.site and reading.mode != other.mode,
        reading.site != other.site,
        reading.prefix != other.prefix,
        reading.language != other.language,
        reading.base != other.base,
    )


def _spell(
    reading: Reading, path: str, kind: PathKind, views: Sequence[View], target: LinkTarget
) -> Iterator[str]:
    """Yield the paths that name a target under one reading, in the style of an old path."""
    if reading.mode in (MatchMode.BY_SUFFIX, MatchMode.BY_ALIAS):
        return
    for view in views:
        if view.language and reading.language is None:
            continue
        if reading.site is None:
            address = _spell_key(path, view.key, kind)
        elif url := target.url(view, reading.site):
            address = _spell_url(path, url)
        else:
            continue
        if reading.site and path.startswith("/"):
            yield f"{reading.prefix}/{address}"
        elif reading.mode is not MatchMode.FROM_ROOT:
            relative = paths.relative_path(address, reading.base)
            yield _like(path, relative if address else f"{relative}/")
        elif address.startswith(reading.base):
            yield _like(path, address.removeprefix(reading.base))


def _spell_key(path: str, key: str, kind: PathKind) -> str:
    """Write a key as a path is written: with or without an extension, or as a folder."""
    stem = paths.without_extension(key)
    if paths.is_markdown(path) or stem == key:
        return key
    if paths.is_html(path):
        is_readme = paths.file_name(key) == "readme"
        return paths.join(paths.folder_of(key), "index.html") if is_readme else f"{stem}.html"
    slash = "/" if paths.is_folder(path) else ""
    is_named_index = kind is PathKind.WIKI or (paths.is_index(path) and not slash)
    if paths.is_index(key) and not is_named_index:
        return folder + slash if (folder := paths.folder_of(key)) else "" if slash else stem
    return stem + slash if kind is PathKind.REF or not slash else key


def _spell_url(path: str, url: str) -> str:
    """Write a URL, without its first slash, with the ending that a path has."""
    page = paths.page_path(url)
    if paths.is_html(path):
        return paths.join(page, "index.html") if url.endswith("/") else f"{page}.html"
    if not paths.is_folder(path):
        return page
    return f"{page}/" if page and (url.endswith("/") or path.startswith("/")) else url[1:]


def _like(path: str, new_path: str) -> str:
    """Start a new path as an old one does: with a slash, with a dot, or plainly."""
    if path.startswith("/"):
        return f"/{new_path}"
    return paths.with_dot_prefix(new_path) if path.startswith("./") else new_path
