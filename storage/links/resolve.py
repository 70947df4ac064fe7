"""Link resolution: finding the document or attachment that a path names, without I/O.

A path has several possible readings, such as a file beside its source or a URL under one
generator's rules. They are tried in order of likelihood, and the first that finds a target wins.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from enum import IntEnum
from itertools import chain
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from storage.analysis.translations import fold_lang, matches_langs, possible_markers
from storage.attachments import media_type_of
from storage.links import paths
from storage.links.paths import PathKind
from storage.links.sites import Site, SiteSettings
from storage.links.targets import Layout, LinkTarget, View, infer_layout, infer_post_sites
from storage.markdown.slugs import Generator

_OTHER_FILE = re.compile(r"\.(?!\d+\Z)[a-z\d]{1,12}\Z", re.I)
# A note's name often has a dot, as in `project.ideas`, so fewer extensions count here.
_OTHER_WIKI_FILE = re.compile(r"\.(?:(?!\d+\Z)[a-z\d]{1,4}|drawio|excalidraw)\Z", re.I)
_GENERATED_PAGE = re.compile(r"/(?:[\w-]+/){0,2}(?:tags|categories|category|page/\d+)(?:/|\Z)|/\Z")
"""The URLs of the lists that generators build without a document."""
_UNCERTAIN_KINDS = (PathKind.INCLUDE, PathKind.FIELD, PathKind.COMPUTED, PathKind.URL)
_PLAIN_KINDS = (PathKind.MARKDOWN, PathKind.HTML, PathKind.FIELD, PathKind.URL)


class MatchMode(IntEnum):
    """How a path is matched. Among the modes for keys, more programs understand the lower ones."""

    FROM_SOURCE = 0
    FROM_ROOT = 1
    BY_SUFFIX = 2
    BY_ALIAS = 3
    """By one of the other names that a note gives itself."""
    FROM_PAGE = 4
    """By key, from the folder that the source's URL ends in: `a/b/` for `a/b.md`."""
    BY_URL = 5
    BY_REDIRECT = 6


class Reading(NamedTuple):
    """One way to read a path: where it starts, and whether it names a key or a URL."""

    mode: MatchMode
    base: str = ""
    """The folder that the path is joined to."""
    language: str | None = None
    """The language to prefer, or empty for the default one. None compares keys as they are."""
    site: Site | None = None
    prefix: str = ""
    """The start of an absolute URL that comes before the page's own path, such as `/ja`."""


class Resolution(NamedTuple):
    """The target of a link, and the reading that found it."""

    target: LinkTarget
    reading: Reading
    is_exact: bool
    """Whether the path matches in case too, has no `..` too many, and is no ambiguous `ref`."""
    is_neutral: bool = False
    """Whether the path leaves out the language that is in the target's key."""


class ResolverOptions(NamedTuple):
    """What is known of a whole collection."""

    default_lang: str
    generator: Generator | None = None
    """The generator that the collection's config names."""
    stated: SiteSettings = SiteSettings()
    has_docs_folder: bool = True
    """If not, the collection may itself be a site's `docs` folder, whose URLs start with that."""


class _Entry(NamedTuple):
    """A target, with one of its addresses, and the language of the view that has that address."""

    address: str
    target: LinkTarget
    language: str


class _NotLoaded(Exception):
    """A lookup needs targets that have not been added yet."""


class Resolver:
    """Resolves links among the targets that it has been given, which it holds by link name.

    A link that needs a name which was not given resolves to nothing, and adds that name to
    `missing`. The caller then supplies the name's targets, and asks again.
    """

    def __init__(self, options: ResolverOptions) -> None:
        self.options = options
        self._base_path = urlsplit(options.stated.base_url or "").path.rstrip("/")
        self.missing: set[str] = set()
        self.loaded: dict[str, list[LinkTarget]] = {}
        self._replaced: Set[int | str] = frozenset()
        self._replacements: dict[str, list[LinkTarget]] = defaultdict(list)
        self._indexes: dict[tuple[object, ...], dict[str, list[_Entry]]] = {}
        self._suffixes: dict[str, list[_Entry]] = {}
        self._layouts: dict[LinkTarget, Layout] = {}

    def with_target(self, target: LinkTarget) -> Self:
        """Return a resolver in which the document with the target's number has its key and meta."""
        return self.with_targets({target: target})

    def with_targets(self, replacements: Mapping[LinkTarget, LinkTarget]) -> Self:
        """Return a resolver in which each of some documents and attachments is replaced."""
        resolver = type(self)(self.options)
        resolver.missing, resolver.loaded = self.missing, self.loaded
        resolver._replaced = {old.number or old.key for old in replacements}
        for new in replacements.values():
            for name in new.names:
                resolver._replacements[name].append(new)
        return resolver

    def add_attachments(self, name: str, keys: Iterable[str]) -> None:
        """Add attachments that are not stored yet to the loaded targets that have their name."""
        added = (LinkTarget(0, key, "") for key in keys)
        self.loaded[name] = list(dict.fromkeys([*self.loaded[name], *added]))
        self._indexes.pop((name,), None)
        self._suffixes.clear()

    def names_leading_to(self, target: LinkTarget) -> set[str]:
        """Return the link names of all the links that could resolve to a target."""
        names = {paths.ANCESTOR, *target.names}
        if "" in names:  # A link to a home page may end in the last part of the base URL.
            names.add(paths.link_name(self.options.stated.base_url or ""))
        return names - {""}

    def split_url(self, url: str) -> tuple[str, str] | None:
        """Split a URL into the base URL and a path, or return None if it is another site's."""
        return paths.split_base_url(url, self.options.stated.base_url or "")

    def resolve(self, source: LinkTarget, path: str, kind: PathKind) -> Resolution | None:
        """Return a path's target. A URL may be given whole, or as its path below the base URL."""
        if kind is PathKind.URL and not path.startswith("/"):
            parts = self.split_url(path)
            return self.resolve(source, parts[1], kind) if parts else None
        if not path:
            return Resolution(source, Reading(MatchMode.FROM_SOURCE), True)
        try:
            for reading in self._readings(source, path, kind):
                if resolution := self._match(reading, source, path, kind):
                    return resolution
        except _NotLoaded:
            pass
        return None

    def readings(self, source: LinkTarget, path: str, kind: PathKind) -> list[Reading]:
        """List the readings of a path, likeliest first."""
        try:
            return list(self._readings(source, path, kind))
        except _NotLoaded:
            return []

    def layout(self, source: LinkTarget) -> Layout:
        try:
            return self._layout(source)
        except _NotLoaded:
            return infer_layout(source, [], self.options.generator, self.options.stated)

    def could_be_page(self, source: LinkTarget, path: str, kind: PathKind) -> bool:
        """Whether a path is meant for a page, and not another file, a folder or an outside path."""
        if kind in _UNCERTAIN_KINDS:
            return False
        is_inside = not paths.leaves_root(paths.folder_of(source.key), path)
        if kind is PathKind.POST or paths.is_markdown(path):
            return is_inside
        if kind is PathKind.WIKI:
            return is_inside and not paths.is_folder(path) and not _OTHER_WIKI_FILE.search(path)
        if _OTHER_FILE.search(path) and not paths.is_html(path):
            return False
        if kind is PathKind.REF or path.startswith("/") or self.layout(source).is_site:
            return not _GENERATED_PAGE.match(path.removeprefix(self._base_path) or "/")
        return is_inside and not (paths.is_folder(path) or paths.is_html(path))

    def listed_folders(self, source: LinkTarget, path: str) -> list[str]:
        """List the folders whose listing a path would show, as on GitHub or in a Hugo section."""
        layout = self.layout(source)
        if paths.is_index(path) or paths.without_page_extension(path) != path:
            return []
        if not (name := paths.page_path(path)):
            return []
        if not path.startswith("/"):
            return [] if layout.generator else [paths.join(paths.folder_of(source.key), path)]
        if not layout.is_site:
            return [name]
        is_section = "/" not in name and any(
            site.generator is Generator.HUGO for site in layout.sites
        )
        return [root + name for root in layout.roots] if is_section else []

    def _readings(self, source: LinkTarget, path: str, kind: PathKind) -> Iterator[Reading]:
        is_absolute = path.startswith("/")
        is_bare = not is_absolute and not paths.has_dot_prefix(path)
        beside = Reading(MatchMode.FROM_SOURCE, paths.folder_of(source.key))
        root, by_suffix = Reading(MatchMode.FROM_ROOT), Reading(MatchMode.BY_SUFFIX)
        match kind:
            case PathKind.WIKI:
                yield root if is_absolute or is_bare else beside
                yield from (by_suffix, Reading(MatchMode.BY_ALIAS)) if is_bare else ()
            case PathKind.POST:
                yield by_suffix
            case PathKind.INCLUDE:
                yield root if is_absolute else beside
                yield from (root, by_suffix) if is_bare else ()
            case PathKind.FILE:
                yield from (root._replace(base=folder) for folder in paths.ancestors(source.key))
            case PathKind.REF:
                key, language = source.neutral
                if not is_absolute:
                    yield Reading(MatchMode.FROM_SOURCE, paths.folder_of(key), language)
                if is_absolute or is_bare:
                    yield from self._root_readings(source, kind)
                yield from [by_suffix._replace(language=language)] if is_bare else ()
            case PathKind.COMPUTED:
                pass
            case _ if paths.is_markdown(path) or media_type_of(path):
                yield root if is_absolute else beside
                yield from self._other_file_readings(source, path, kind)
            case _:
                yield from self._page_readings(source, path, kind)

    def _root_readings(self, source: LinkTarget, kind: PathKind) -> Iterator[Reading]:
        for root in self._layout(source).roots:
            yield Reading(MatchMode.FROM_ROOT, root, _preferred_language(source, kind))

    def _other_file_readings(
        self, source: LinkTarget, path: str, kind: PathKind
    ) -> Iterator[Reading]:
        """Yield the readings of a path to a Markdown file or an attachment, after the plain one."""
        layout, is_media = self._layout(source), not paths.is_markdown(path)
        if path.startswith("/"):
            if is_media:  # Each generator serves files from a folder of its own, such as `static/`.
                yield Reading(MatchMode.BY_SUFFIX)
                if self._base_path and path.startswith(f"{self._base_path}/"):
                    yield Reading(MatchMode.BY_SUFFIX, prefix=self._base_path)
            elif layout.sites:
                yield from self._root_readings(source, kind)
            return
        is_hugo = layout.generator is Generator.HUGO
        for key, language in _views_in(layout, source):
            if language:
                yield Reading(MatchMode.FROM_SOURCE, paths.folder_of(key), language)
            if is_media and (is_hugo or (kind is PathKind.HTML and layout.is_site)):
                yield Reading(MatchMode.FROM_PAGE, paths.page_path(key), language or None)
        if is_hugo and is_media and not paths.has_dot_prefix(path):
            # Hugo's image hook falls back to the site's assets.
            yield Reading(MatchMode.FROM_ROOT, "assets/")
        # Hugo's link hook finds a Markdown file as `ref` does.
        if not paths.has_dot_prefix(path) and (not layout.is_strict or (is_hugo and not is_media)):
            yield Reading(MatchMode.FROM_ROOT)
            yield from [Reading(MatchMode.BY_SUFFIX)] if kind is not PathKind.FIELD else ()

    def _page_readings(self, source: LinkTarget, path: str, kind: PathKind) -> Iterator[Reading]:
        """Yield the readings of a path that may be a URL, or a key without its extension."""
        layout, is_folder = self._layout(source), paths.is_folder(path)
        by_key: Iterable[Reading] = [Reading(MatchMode.FROM_SOURCE, paths.folder_of(source.key))]
        if path.startswith("/"):
            by_key = self._root_readings(source, kind)
        elif is_folder and layout.generator and layout.sites:
            by_key = ()
        by_url = self._url_readings(source, path, kind, MatchMode.BY_URL)
        is_url = is_folder or path.startswith("/") or path.endswith("index.html")
        is_url_first = layout.generator or (layout.is_site and is_url)
        yield from chain(by_url, by_key) if is_url_first else chain(by_key, by_url)
        yield from self._url_readings(source, path, kind, MatchMode.BY_REDIRECT)
        for site in infer_post_sites(path, layout):
            yield Reading(MatchMode.BY_URL, "", _preferred_language(source, kind), site)
        is_name = not (path.startswith("/") or paths.has_dot_prefix(path) or is_folder)
        if is_name and not (layout.is_strict or paths.is_html(path) or kind is PathKind.FIELD):
            yield from (Reading(MatchMode.FROM_ROOT), Reading(MatchMode.BY_SUFFIX))

    def _url_readings(
        self, source: LinkTarget, path: str, kind: PathKind, mode: MatchMode
    ) -> Iterator[Reading]:
        layout = self._layout(source)
        if not path.startswith("/"):
            for site in layout.sites:
                for view in _views_in(layout, source):
                    if _applies(site, source, layout) and (url := source.url(view, site)):
                        yield Reading(mode, url.rpartition("/")[0], view.language, site)
            return
        for prefix in self._url_prefixes(path):
            starts = [(prefix, _preferred_language(source, kind))]
            first = path[len(prefix) + 1 :].partition("/")[0]
            starts += (
                (f"{prefix}/{first}", marker.lang) for marker in possible_markers(f"{first}/")
            )
            for start, language in starts:
                yield from (Reading(mode, "", language, site, start) for site in layout.sites)

    def _url_prefixes(self, path: str) -> Iterator[str]:
        """Yield the starts of an absolute URL below which the collection may be published."""
        for base in dict.fromkeys(("", self._base_path)):
            if f"{path}/".startswith(f"{base}/"):
                yield base
            if f"{path}/".startswith(f"{base}/docs/") and self._may_be_docs_folder():
                yield f"{base}/docs"

    def _may_be_docs_folder(self) -> bool:
        """Whether the collection could be a site's `docs` folder, loaded without the rest."""
        return not self.options.has_docs_folder and not any(
            paths.is_index(target.key) for target in self._named("docs")
        )

    def _match(
        self, reading: Reading, source: LinkTarget, path: str, kind: PathKind
    ) -> Resolution | None:
        if reading.site:
            entries, is_exact = self._match_url(reading, reading.site, source, path)
        else:
            entries, is_exact = self._match_key(reading, source, path[len(reading.prefix) :], kind)
        if not (entries := [entry for entry in entries if self._speaks(entry, reading)]):
            return None

        def rank(entry: _Entry) -> tuple[object, ...]:
            target = entry.target
            language, name = target.neutral.language, paths.file_name(target.neutral.key)
            return (
                reading.language is not None
                and (language != reading.language, not self._is_default(language)),
                not is_exact(entry),
                -sum(map(source.key.startswith, paths.ancestors(target.key)))
                if reading.site
                else 0,
                paths.INDEX_NAMES.index(name) if name in paths.INDEX_NAMES else -1,
                (len(target.key), target.key),
                fold_lang(target.lang) != fold_lang(source.lang),
                (target.lang != self.options.default_lang, target.lang),
            )

        best = min(entries, key=rank) if len(entries) > 1 else entries[0]
        is_ambiguous = kind is PathKind.REF and self._is_ambiguous(reading, path)
        return Resolution(
            best.target, reading, is_exact(best) and not is_ambiguous, bool(best.language)
        )

    def _match_url(
        self, reading: Reading, site: Site, source: LinkTarget, path: str
    ) -> tuple[list[_Entry], Callable[[_Entry], bool]]:
        url = paths.join(f"{reading.base}/", path[len(reading.prefix) :] or "/")
        wanted, is_redirect = paths.page_path(url), reading.mode is MatchMode.BY_REDIRECT
        names = [paths.page_name(url)] if wanted else ["", paths.page_name(site.root)]
        entries = [
            entry
            for name in names
            for entry in self._index(name, site, is_redirect).get(paths.fold(wanted), ())
            if is_redirect
            or (_applies(site, entry.target, self._layout(source)) and _fits(path, entry))
        ]
        if entries and reading.prefix and reading.language not in ("", source.neutral.language):
            # Only a language that the site has, with its home page, falls back to the default one.
            homes = self._index(paths.page_name(site.root), site).get("", ())
            if all(home.language != reading.language for home in homes):
                entries = [entry for entry in entries if entry.language == reading.language]
        # A browser ignores a `..` too many only on a site that is at the top of its host.
        stays_inside = not paths.leaves_root(reading.base.lstrip("/"), path)
        return entries, lambda entry: stays_inside and paths.page_path(entry.address) == wanted

    def _match_key(
        self, reading: Reading, source: LinkTarget, path: str, kind: PathKind
    ) -> tuple[list[_Entry], Callable[[_Entry], bool]]:
        written = paths.without_page_extension(path.strip("/").lstrip("./"))

        def is_exact(entry: _Entry) -> bool:
            return written in entry.target.key or written in entry.target.neutral.key

        if reading.mode is MatchMode.BY_ALIAS:
            named = self._named(paths.page_name(path))
            aliased = (target for target in named if paths.fold(path) in target.aliases)
            return [_Entry(path, target, "") for target in aliased], is_exact
        joined = paths.join(reading.base, path.lstrip("/"))
        addresses = _key_addresses(joined, kind, is_folder=paths.is_folder(path))
        is_obsidians = reading.mode is not MatchMode.FROM_SOURCE and not path.startswith("/")
        if is_obsidians and kind is not PathKind.REF:  # Obsidian has no links to folders.
            addresses = addresses[:1]
        if "//" in path and not reading.base:  # A key may have an empty part, unlike a file's path.
            addresses.insert(0, paths.fold(path.lstrip("/")))
        for address in addresses:
            if reading.mode is MatchMode.BY_SUFFIX:
                entries = self._nearest(address, reading, source, kind)
            else:
                entries = self._index(paths.page_name(joined)).get(address, [])
            if entries and self._is_url(source, path, kind):
                # On a site, a page with a slug or a permalink is no longer at its key.
                entries = [entry for entry in entries if not entry.target.url_generators]
            if any(self._speaks(entry, reading) for entry in entries):
                return entries, is_exact
        return [], is_exact

    def _is_url(self, source: LinkTarget, path: str, kind: PathKind) -> bool:
        is_file = paths.is_markdown(path) or media_type_of(path)
        return kind in _PLAIN_KINDS and not is_file and self._layout(source).is_site

    def _nearest(
        self, suffix: str, reading: Reading, source: LinkTarget, kind: PathKind
    ) -> list[_Entry]:
        """Match by suffix, as Obsidian does: in the source's folder first, and the shortest key."""
        entries = self._ending_with(suffix)
        if kind is PathKind.POST:
            return [entry for entry in entries if "/_posts/" in f"/{entry.address}"]
        if reading.language is not None:
            return entries
        folder = paths.fold(paths.folder_of(source.key))
        # "0" is the character after "/".
        first, last = (bisect_left(entries, folder + end, key=_address_of) for end in "/0")
        literal = [entry for entry in entries[first:last] if not entry.language] or [
            entry for entry in entries if not entry.language
        ]
        shortest = min((len(entry.target.key) for entry in literal), default=0)
        return [entry for entry in literal if len(entry.target.key) == shortest]

    def _ending_with(self, suffix: str) -> list[_Entry]:
        if suffix not in self._suffixes:
            self._suffixes[suffix] = [
                entry._replace(address=address)
                for address, entries in sorted(self._index(paths.link_name(suffix)).items())
                if f"/{address}".endswith(f"/{suffix}")
                for entry in entries
            ]
        return self._suffixes[suffix]

    def _is_ambiguous(self, reading: Reading, path: str) -> bool:
        """Whether several pages have the name that a `ref` gives, which stops Hugo's build."""
        if reading.mode is not MatchMode.BY_SUFFIX:
            return False
        suffixes = _key_addresses(path, PathKind.REF, is_folder=False)
        entries = chain.from_iterable(map(self._ending_with, suffixes))
        return len({entry.target.neutral.key for entry in entries}) > 1

    def _speaks(self, entry: _Entry, reading: Reading) -> bool:
        """Whether a reading may lead to an entry: one in its language, or in the default one."""
        if reading.language is None:
            return not entry.language
        return entry.language == reading.language or self._is_default(entry.language)

    def _is_default(self, language: str) -> bool:
        return not language or matches_langs(self.options.default_lang, [language[:2]])

    def _index(
        self, name: str, site: Site | None = None, is_redirect: bool = False
    ) -> dict[str, list[_Entry]]:
        """Return the targets with a name, by their folded keys or else by their URLs in a site."""
        cache_key = (name, *site[:-1], *site.permalinks.items(), is_redirect) if site else (name,)
        if (index := self._indexes.get(cache_key)) is None:
            index = defaultdict(list)
            for target in self._named(name):
                for view in target.views:
                    for folded, address in _addresses(target, view, site, is_redirect):
                        index[folded].append(_Entry(address, target, view.language))
            self._indexes[cache_key] = index
        return index

    def _layout(self, source: LinkTarget) -> Layout:
        if source not in self._layouts:
            folders = paths.ancestors(paths.fold(source.neutral.key))
            self.missing |= set(map(paths.page_name, folders)) - self.loaded.keys()
            index_keys = [
                entry.address
                for folder in folders
                for entry in self._index(paths.page_name(folder)).get(folder or "/", ())
                if paths.file_name(entry.address) != "readme"
            ]
            _, generator, stated, _ = self.options
            self._layouts[source] = infer_layout(source, index_keys, generator, stated)
        return self._layouts[source]

    def _named(self, name: str) -> list[LinkTarget]:
        if name not in self.loaded:
            self.missing.add(name)
            raise _NotLoaded
        if not (replaced := self._replaced):
            return self.loaded[name]
        others = [
            target for target in self.loaded[name] if (target.number or target.key) not in replaced
        ]
        return [*others, *self._replacements.get(name, ())]


def _preferred_language(source: LinkTarget, kind: PathKind) -> str:
    """A site may localize a path to its source's language, but leaves a whole URL as it is."""
    return "" if kind is PathKind.URL else source.neutral.language


def _address_of(entry: _Entry) -> str:
    return entry.address


def _addresses(
    target: LinkTarget, view: View, site: Site | None, is_redirect: bool
) -> Iterator[tuple[str, str]]:
    """Yield what a path must equal to name a target, each with the URL or key that it is from."""
    if site:
        urls = target.redirects(view, site) if is_redirect else [target.url(view, site)]
        yield from ((paths.fold(paths.page_path(url)), url) for url in urls if url)
        return
    key = paths.fold(view.key)
    yield key, view.key
    if (stem := paths.without_extension(key)) != key and not paths.is_markdown(stem):
        yield stem, view.key
    if paths.is_index(key):
        yield f"{paths.folder_of(key)}/", view.key


def _key_addresses(path: str, kind: PathKind, *, is_folder: bool) -> list[str]:
    """List the addresses that a normalized path could stand for. A folder's ends in a slash."""
    folded = paths.fold(path)
    if kind is PathKind.REF:
        return [folded, page := paths.page_path(folded), f"{page}/"]
    if is_folder:
        return [f"{folded}/"]
    if kind is PathKind.WIKI or paths.is_markdown(folded):
        return [folded]
    if paths.is_html(folded):
        page = paths.page_path(folded)
        return [folded, f"{page}/" if paths.is_index(folded) else page]
    return [folded, f"{folded}/"]


def _views_in(layout: Layout, source: LinkTarget) -> list[View]:
    """List the views that relative paths may start from. A lone `it/` folder proves nothing."""
    is_translated = layout.is_site or source.is_translation
    return [view for view in source.views if is_translated or not view.language]


def _applies(site: Site, page: LinkTarget, layout: Layout) -> bool:
    """Whether a site could publish a page. One that ignores the page's slug is not its site."""
    generators = page.url_generators
    return layout.generator is not None or not generators or site.generator in generators


def _fits(path: str, entry: _Entry) -> bool:
    """Whether the end of a path suits a page's URL. `a.html` is no folder, and `a/` is no file."""
    url = entry.address
    if paths.is_html(path):
        return url.endswith("/") == paths.is_index(path)
    if paths.is_index(path):
        return paths.is_index(entry.target.neutral.key)
    # An absolute URL may come from a site that was set to end its URLs in slashes.
    return path.startswith("/") or not paths.is_folder(path) or url.endswith("/")
