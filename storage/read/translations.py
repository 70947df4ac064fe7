"""The pages whose translation is missing, or older than its original."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from storage.analysis.translations import fold_lang, matches_langs, translation_key
from storage.concurrency import cancellable, offload_if
from storage.db.engine import Reader, Row, placeholders
from storage.filters import parse_time
from storage.read.documents import DocumentReader
from storage.read.selection import Selection

_DATE_FIELDS = ("lastmod", "last_modified_at", "last_update.date", "updated", "modified")
"""The meta fields in which site generators look for the date of a page's last change."""
_DRIFT_FIELD = "drifted_from_default"
"""The meta field with which a site's own tooling marks an outdated translation."""
_INLINE_DOCUMENTS = 200


class TranslationState(StrEnum):
    MISSING = "missing"
    OUTDATED = "outdated"


class TranslationGap(NamedTuple):
    lang: str
    state: TranslationState
    original_key: str
    key: str | None
    """The key of the outdated translation."""


class GapPage(NamedTuple):
    source_lang: str
    gaps: list[TranslationGap]
    counts: Counter[tuple[str, TranslationState]]
    """The number of gaps of each language and state."""


class _Version(NamedTuple):
    """A page in one language, with when its text was last written."""

    number: int
    key: str
    lang: str
    added_at: int
    written_at: int
    position: int
    commit_id: int | None

    @property
    def is_edited(self) -> bool:
        return self.position != self.number or self.written_at > self.added_at


async def list_gaps(
    database: Reader,
    documents: DocumentReader,
    selection: Selection,
    default_lang: str,
    state: TranslationState | None,
    page: range,
) -> GapPage:
    """Return a page of the gaps in the selection's languages, by language, state and key.

    The rest of the selection chooses the originals. They are the pages in the default language or,
    if the collection has none, in its commonest.
    """
    condition, parameters = await documents.where(Selection(selection.collections), reads_meta=True)
    counted = await database.fetch(
        f"""SELECT d.lang, count(*) FROM documents d WHERE {condition}
        GROUP BY d.lang ORDER BY min(d.key), d.lang""",
        parameters,
    )
    source, targets = _choose_languages(dict(counted), selection.langs, default_lang)
    if not targets:
        await documents.where(selection)  # An invalid selection is still refused.
        return GapPage(source, [], Counter())
    rows = await database.fetch(
        f"""SELECT d.number, d.key, d.lang, d.added_at, coalesce(b.at, r.at), r.body, c.commit_id
        FROM documents d JOIN revisions r ON r.revision = d.revision
        LEFT JOIN revisions b ON b.revision = r.body LEFT JOIN changes c ON c.position = r.body
        WHERE {condition} ORDER BY d.key, d.lang""",
        parameters,
    )
    fields = (*_DATE_FIELDS, _DRIFT_FIELD)
    meta = await database.fetch(
        f"""SELECT d.number, m.name, m.value FROM documents d
        JOIN document_meta m ON m.document = d.number
        WHERE {condition} AND m.name IN ({placeholders(fields)})""",
        (*parameters, *fields),
    )
    chosen = set(await documents.numbers(replace(selection, langs=())))

    def compare() -> GapPage:
        versions = list(map(_Version._make, cancellable(rows)))
        originals = [
            each for each in cancellable(versions) if each.number in chosen and _is_in(each, source)
        ]
        gaps: list[TranslationGap] = []
        counts, passed = Counter[tuple[str, TranslationState]](), 0
        for gap in cancellable(_find_gaps(originals, versions, targets, _Evidence(meta))):
            counts[gap.lang, gap.state] += 1
            if state in (None, gap.state):
                gaps += [gap] if passed in page else ()
                passed += 1
        return GapPage(source, gaps, counts)

    return await offload_if(len(rows) > _INLINE_DOCUMENTS, compare)


class _Evidence:
    """Decides whether a translation is older than its original."""

    def __init__(self, meta: Iterable[Row]) -> None:
        self._dates: dict[int, float] = {}
        self._drifted: set[int] = set()
        for number, name, value in meta:
            if name == _DRIFT_FIELD:
                self._drifted.update([number] if value.lower() != "false" else ())
            elif (seconds := parse_time(value)) is not None:
                self._dates[number] = max(seconds, self._dates.get(number, seconds))

    def is_outdated(self, translation: _Version, original: _Version) -> bool:
        """When a text was first stored says nothing, since a site is loaded in any order."""
        if translation.number in self._drifted:
            return True
        dates = self._dates.get(translation.number), self._dates.get(original.number)
        if dates[0] is not None and dates[1] is not None and dates[0] != dates[1]:
            return dates[0] < dates[1]
        if translation.written_at != original.written_at:
            return original.is_edited and translation.written_at < original.written_at
        is_one_commit = bool(original.commit_id) and translation.commit_id == original.commit_id
        return original.is_edited and translation.position < original.position and not is_one_commit


def _is_in(version: _Version, lang: str) -> bool:
    return fold_lang(version.lang) == fold_lang(lang)


def _choose_languages(
    counts: Mapping[str, int], wanted: Sequence[str], default: str
) -> tuple[str, list[str]]:
    """Return the language of the originals, and those to check. A wanted one may have no page."""
    present = {fold_lang(lang): lang for lang in sorted(counts, key=counts.__getitem__)}
    source = present.get(fold_lang(default)) or next(reversed(present.values()), default)
    targets = {lang for lang in present.values() if not wanted or matches_langs(lang, wanted)}
    absent = {lang for lang in wanted if not any(matches_langs(each, [lang]) for each in counts)}
    return source, sorted((targets | absent) - {source})


def _find_gaps(
    originals: Sequence[_Version],
    versions: Sequence[_Version],
    targets: Sequence[str],
    evidence: _Evidence,
) -> Iterator[TranslationGap]:
    pages: Mapping[str, dict[str, _Version]] = defaultdict(dict)
    for version in cancellable(versions):
        pages[fold_lang(version.lang)][_page_key(version)] = version
    keys = list(map(_page_key, cancellable(originals)))
    for lang in targets:
        translations = [pages[fold_lang(lang)].get(key) for key in keys]
        for original, found in zip(originals, translations, strict=True):
            if found and evidence.is_outdated(found, original):
                yield TranslationGap(lang, TranslationState.OUTDATED, original.key, found.key)
        for original, found in zip(originals, translations, strict=True):
            if not found:
                yield TranslationGap(lang, TranslationState.MISSING, original.key, None)


def _page_key(version: _Version) -> str:
    return unicodedata.normalize("NFC", translation_key(version.key, version.lang))
