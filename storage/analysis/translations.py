"""Translations: language tags, and how a site's paths mark the language of a page.

A *language marker* is the part of a key that names a language: a folder, as in `ja/page.md` or
`content.ja/page.md`, or a suffix, as in `page.ja.md` or `README_zh-CN.md`. Without its marker a key
becomes the *translation key*, which all the translations of a page share.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from storage.patterns import compile_lazily

_DISTINCTIVE_CODES = "bg bn de el en es fa fi fr hu ja ko nl pt ro ru sv th tr vi zh"
"""The codes of common languages that seldom stand for anything else."""
_AMBIGUOUS_CODES = "ar ca cs da et fil he hi hr id it lt lv ms nb no pl sk sl sr ta uk ur"
"""The codes of common languages that also name departments, countries, file types and the like."""
_RARE_CODES = """af am as az be bo br bs ckb co cy eo eu fo fy ga gd gl gu ha ht hy ig is jv ka kk
    km kn ku ky la lb lo mg mi mk ml mn mr mt my ne nn oc om or pa ps qu rw sa sd si so sq sw te tg
    ti tk tl tt ug uz xh yi yo yue zu"""
_DISTINCTIVE = frozenset(_DISTINCTIVE_CODES.split())
_COMMON = _DISTINCTIVE | frozenset(_AMBIGUOUS_CODES.split())
_REGIONS = """ae af al am ar at au az ba bd be bg br by ca ch cl cn co cz de dk ee eg es fi fr gb ge
    gr hk hr hu id ie il in ir is it jp ke kh kr kz la lk lt lv ma mk mm mn mo mx my ng nl no np nz
    pe ph pk pl pt ro rs ru sa se sg si sk th tr tw ua uk us uz vn za 001 419"""
_COUNTRY_CODES = {"cn": "zh-CN", "tw": "zh-TW", "jp": "ja", "kr": "ko", "ua": "uk", "cz": "cs"}
"""Country codes that sites commonly use in place of a language's code."""

_TAG = (
    f"(?P<code>{'|'.join(sorted([*_COMMON, *_RARE_CODES.split(), *_COUNTRY_CODES]))})"
    "(?:[-_](?P<script>han[st]|latn|cyrl|arab))?"
    f"(?:[-_](?P<region>{'|'.join(_REGIONS.split())}))?"
)
_FLAGS = re.ASCII | re.IGNORECASE
_FOLDER = compile_lazily(rf"(?:(?P<name>content|docs)[._-])?{_TAG}", _FLAGS)
_SUFFIX = compile_lazily(rf"(?<=.)(?P<separator>[._-])(?=[\w-]{{2,12}}\.\w+\Z){_TAG}(?=\.)", _FLAGS)
_DOMAIN = re.compile(r"(?:\A|\.)(?:ac|com?|edu|gov|me|net|org)\.[a-z]{2}\.\w+\Z", _FLAGS)
"""A file that is named after a domain, as `example.co.uk.md` is."""
_INDEX_PAGE = re.compile(r"(?:_?index|readme|home|overview)\.\w+", _FLAGS)

_SUFFIX_SCOPES = (".", "_", "-")

_CONTAINERS = frozenset({"i18n", "_i18n", "l10n", "locale", "locales", "translations"})
"""Folders that hold one folder for each translation of the pages beside them."""

_DOCUSAURUS_FOLDERS = (
    (re.compile(r"docusaurus-plugin-content-docs/current/"), "docs/"),
    (re.compile(r"docusaurus-plugin-content-docs/"), "versioned_docs/"),
    (re.compile(r"docusaurus-plugin-content-docs-([^/]+)/current/"), r"\1/"),
    (re.compile(r"docusaurus-plugin-content-docs-([^/]+)/"), r"\1_versioned_docs/"),
    (re.compile(r"docusaurus-plugin-content-blog/"), "blog/"),
    (re.compile(r"docusaurus-plugin-content-blog-([^/]+)/"), r"\1/"),
    (re.compile(r"docusaurus-plugin-content-pages/"), "src/pages/"),
)
"""The folders in a Docusaurus site's `i18n/<tag>/`, each with the folder of its originals."""


class Marker(NamedTuple):
    """A language marker. It means the same in every key of a collection that has it."""

    scope: str
    """The folder that holds a folder marker, with its final slash, or a suffix's separator."""
    lang: str
    """The language tag in its standard form, such as `pt-BR`."""


class _MarkedKey(NamedTuple):
    """A key, read as having one marker."""

    marker: Marker
    translation_key: str
    is_conventional: bool
    """Whether the marker's form or place shows by itself that it names a language."""


def fold_lang(lang: str) -> str:
    """Return the form that equivalent language tags share: ` en_US` and `en-us` give `en-us`."""
    return lang.strip().lower().replace("_", "-")


def matches_langs(lang: str, wanted: Iterable[str]) -> bool:
    """Whether a tag is one of the wanted ones, or a more specific one: `pt` matches `pt-BR`."""
    folded = f"{fold_lang(lang)}-"
    return any(folded.startswith(f"{fold_lang(prefix)}-") for prefix in wanted)


def translation_key(key: str, lang: str) -> str:
    """Return the key that a page shares with its translations.

    That is the key without the marker of `lang`, if it has one: `ja/a.md` and `a.ja.md` in `ja`,
    and `en/a.md` and `a.md` in `en`, all give `a.md`.
    """
    for marker, unmarked, _ in _read_markers(key):
        if matches_langs(lang, [marker.lang]) or matches_langs(marker.lang, [lang]):
            return unmarked
    return key


def possible_markers(key: str) -> list[Marker]:
    """Return the parts of a key that could name a language: its suffix, then its folders."""
    return [marked.marker for marked in _read_markers(key)]


def language_of(key: str, markers: Set[Marker], default: str) -> str:
    """Return the language that one of the markers gives a key, or else `default`."""
    for marker in possible_markers(key) if markers else ():
        if marker in markers:
            return default if fold_lang(marker.lang) == fold_lang(default) else marker.lang
    return default


def detect_markers(keys: Iterable[str]) -> set[Marker]:
    """Return the markers that the keys of a site show to be those of translations.

    The evidence is *parallel* pages: those whose translation key is also another page's.
    """
    all_keys = set(keys)
    scopes: dict[str, dict[str, list[_MarkedKey]]] = defaultdict(lambda: defaultdict(list))
    for key in all_keys:
        for marked in _read_markers(key):
            scopes[marked.marker.scope][marked.marker.lang].append(marked)
    repeated = _find_repeated_pages(all_keys, scopes.keys())
    return {
        Marker(scope, lang)
        for scope, pages in scopes.items()
        for lang in _detect_in_scope(scope, pages, all_keys, repeated)
    }


def _detect_in_scope(
    scope: str, pages: dict[str, list[_MarkedKey]], keys: Set[str], repeated: Set[str]
) -> set[str]:
    """Return the languages of one scope. The likelier a tag is a language, the less it needs."""
    is_folder = scope not in _SUFFIX_SCOPES
    distinctive = {lang for lang in pages if _is_distinctive(lang, scope)}
    has_english = is_folder and any(_code_of(lang) == "en" for lang in pages)
    paths = {lang: {page.translation_key for page in pages[lang]} for lang in pages}

    def is_evident(lang: str) -> bool:
        own, is_common = paths[lang], _code_of(lang) in _COMMON
        parallel = {path for path in own if path in keys}
        if is_common:
            parallel |= {page.translation_key for page in pages[lang] if page.is_conventional}
        if lang not in distinctive:
            # Every department has its index page, and often its `faq.md`.
            topics = _without_index_pages(parallel, scope) - repeated
            is_enough = parallel == own and all(page.is_conventional for page in pages[lang])
            is_mirror = is_folder and len(topics) >= 2 and 3 * len(parallel) >= 2 * len(own)
            return is_common and (is_enough or is_mirror)
        if has_english and len(distinctive) > 1:  # The pages' names may be translated too.
            return True
        parallel.update(*(own & paths[other] for other in distinctive - {lang}))
        return parallel == own or 3 * len(_without_index_pages(parallel, scope)) >= len(own)

    evident = set(filter(is_evident, pages))
    translated = set[str]().union(*(paths[lang] for lang in evident))
    if has_english:
        translated = translated.union(*(paths[lang] for lang in distinctive))

    def is_sibling(lang: str) -> bool:
        """Whether a language has the same pages as the evident ones."""
        parallel = paths[lang] & translated
        if evident and is_folder:
            parallel |= {path for path in paths[lang] if path in keys} - repeated
        topics = parallel if has_english else _without_index_pages(parallel, scope)
        return bool(topics) and 2 * len(parallel) >= len(paths[lang])

    siblings = set(filter(is_sibling, pages.keys() - distinctive))
    return evident | siblings | (distinctive if siblings and has_english else set())


def _is_distinctive(lang: str, scope: str) -> bool:
    """Whether a tag is unlikely to be anything but a language in that scope."""
    code = _code_of(lang)
    return code in _DISTINCTIVE or (code in _COMMON and (code != lang or scope == "."))


def _code_of(lang: str) -> str:
    return lang.partition("-")[0]


def _without_index_pages(paths: Set[str], scope: str) -> set[str]:
    """Drop the index page of the scope's folder itself, which any two folders have in common."""
    if scope in _SUFFIX_SCOPES:
        return set(paths)
    return {path for path in paths if not _INDEX_PAGE.fullmatch(path, len(scope))}


def _find_repeated_pages(keys: Set[str], scopes: Set[str]) -> set[str]:
    """Return the keys that recur in a folder beside them that is not named like a language.

    `finance/faq.md` beside `faq.md` shows that `it/faq.md` need not be a translation.
    """
    repeated = set()
    for key in keys if scopes else ():
        start = 0
        while end := key.find("/", start) + 1:
            scope = key[:start]
            if scope in scopes and not _FOLDER.fullmatch(key, start, end - 1):
                repeated.add(scope + key[end:])
            start = end
    return repeated & keys


def _read_markers(key: str) -> Iterator[_MarkedKey]:
    *folders, name = key.split("/")
    if (suffix := _SUFFIX.search(name)) and not _DOMAIN.search(name):
        marker = Marker(suffix["separator"], _standard_tag(suffix))
        stem, extension = name[: suffix.start()], name[suffix.end() :]
        is_conventional = stem.lower() == "readme" or (marker.scope == "." and "-" in suffix[0])
        yield _MarkedKey(marker, "/".join([*folders, stem + extension]), is_conventional)
    for index, folder in enumerate(folders):
        if match := _FOLDER.fullmatch(folder):
            parents, rest = folders[:index], "/".join([*folders[index + 1 :], name])
            marker = Marker("".join(f"{parent}/" for parent in parents), _standard_tag(match))
            if is_contained := bool(parents) and parents[-1].lower() in _CONTAINERS:
                parents, rest = parents[:-1], _original_path(rest)
            unmarked = "/".join([*parents, *filter(None, [match["name"]]), rest])
            yield _MarkedKey(marker, unmarked, is_contained)


def _standard_tag(match: re.Match[str]) -> str:
    code, script, region = (match[part] or "" for part in ("code", "script", "region"))
    language = _COUNTRY_CODES.get(code.lower(), code.lower())
    return "-".join(filter(None, (language, script.title(), region.upper())))


def _original_path(path: str) -> str:
    """Return the path of the original of a file in a language's folder under `i18n/`."""
    for pattern, original in _DOCUSAURUS_FOLDERS:
        if folder := pattern.match(path):
            return folder.expand(original) + path[folder.end() :]
    return path
