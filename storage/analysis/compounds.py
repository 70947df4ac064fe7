"""Compounds that are written as one word, as in German, Dutch and the Nordic languages.

No dictionary is needed. A word has the query's word as a constituent if what is left on each side
is a word of the index, or at least could be a word. The shorter the query, the more is demanded.
"""

import re
from collections.abc import Callable, Iterator

from storage.analysis.languages import query_stems, stem
from storage.analysis.tokenizer import fold_accents

COMPOUNDING_LANGUAGES = frozenset({"danish", "dutch", "german", "norwegian", "swedish"})

_MIN_LENGTH = 3
"""The length of the shortest constituent. One this short needs a known word beside it."""
_LINKING_ELEMENTS = ("", "s", "es", "e", "n", "en", "er")

# These patterns apply to words without their accents.
_PREFIXES = re.compile(
    """(?:aan|ab|af|an|auf|aus|av|be|bei|bij|dar|door|durch|ein|ent|er|for|fort|fra|ge|her|hin|in
    |ind|inn|mee|miss?|mit|nach|om|on|ont|opp?|over|till?|uber|ud|uit|um|un|under|unter|upp|ur|ut
    |ver|voor|vor|weg|zer|zu){1,2}""",
    re.VERBOSE,
)
_SUFFIXES = re.compile(
    """(?P<stem_end>[^aeiouy])??
    (?:baar|bar|chen|el|e[mnrst]?|end|haft|heid|heden|heit|het|ier|ig|in|ing|inn|ion|isch|ism|ismus
    |ist|itat|iv|keit|lein|lich|lig|lijk|loos|los|na|ne|nis|sam|schaft|schap|st|tje|tum|ung){1,3}
    s?""",
    re.VERBOSE,
)
_WORD_START = re.compile(
    r"(?:sch[lmnrw]?|s[kpt][jlrv]?|s[jlmnvz]|[bcfgkp][lr]|[dtvw]r|[dkstz]w|[cpt]h|pf[l]?|[gk]n|."
    r")?[aeiouy]"
)
_WORD_END = re.compile(
    r"[aeiouy][hjlmnr]{0,2}(?:s?ch|ck|pf|sk|tz|ng|([bdfgkpstvwxz])\1?)?(?:[sz]?t|d|z)?s?\Z"
)
_OPEN_SYLLABLE = re.compile(r".[^aeiouy][aeiouy]")
_LATINATE_END = re.compile(r"(?:isch|itat|ier)e?[mnrst]?\Z")


class Constituent:
    """A query's word as a possible constituent of compounds."""

    def __init__(self, word: str, language: str, has_stem: Callable[[str], bool]) -> None:
        self._word = fold_accents(word)
        self._language = language
        self._has_stem = has_stem
        self._stems = query_stems(word, language)
        # A very short stem, such as `alt` of `Alter`, occurs in too many other words.
        forms = {self._word, *(form for form in self._stems if len(form) > _MIN_LENGTH)}
        is_constituent = len(self._word) >= _MIN_LENGTH and not _PREFIXES.fullmatch(self._word)
        self.spellings = forms if is_constituent else set()
        """The texts of which a compound with this constituent contains at least one."""

    def is_part_of(self, compound: str) -> bool:
        """Whether the word, in any form, is a constituent of a word that has no accents."""
        return compound.isalpha() and any(
            self._may_precede(before) and (not after or self._may_follow(after))
            for before, after in self._splits(compound)
            if before or after
        )

    def _splits(self, compound: str) -> Iterator[tuple[str, str]]:
        """Yield the text before and after each occurrence, without a linking element after it."""
        for spelling in self.spellings:
            for found in re.finditer(re.escape(spelling), compound):
                before, after = compound[: found.start()], compound[found.end() :]
                if stem(spelling + after, self._language) in self._stems:
                    yield before, ""
                elif (
                    spelling == self._word or self._word.removeprefix(spelling) in _LINKING_ELEMENTS
                ):
                    for link in _LINKING_ELEMENTS:
                        if after.startswith(link) and after != link:
                            yield before, after.removeprefix(link)

    def _may_precede(self, text: str) -> bool:
        if not text:
            return True
        if len(text) < _MIN_LENGTH or _PREFIXES.fullmatch(text):
            return False
        is_known = self._is_known(text) or self._is_known(text.removesuffix("s"))
        suffixes = _SUFFIXES.fullmatch(self._word)
        if suffixes and not suffixes["stem_end"]:  # `Ende` is in `Wochenende`, not in `laufende`.
            return is_known and text.endswith(("en", "es", "ts", "gs"))
        if is_known:
            return True
        # `Tisch` is in `Schreibtisch`, but not in `praktisch`, whose stem is Latinate.
        if suffixes and text[-1] not in "bdfgh":
            return False
        is_prefixed = text.endswith(("ver", "zer"))  # `Sicherung` is not in `Autoversicherung`.
        if is_prefixed or _OPEN_SYLLABLE.fullmatch(text):
            return False
        return len(self._word) > _MIN_LENGTH and bool(_WORD_END.search(text))

    def _may_follow(self, text: str) -> bool:
        suffixes = _SUFFIXES.fullmatch(text)
        if len(text) < _MIN_LENGTH or (suffixes and not suffixes["stem_end"]):
            return False
        if self._is_known(text):
            return not suffixes or len(text) > _MIN_LENGTH
        if suffixes or _LATINATE_END.search(text) or not _WORD_START.match(text):
            return False
        is_long_enough = len(text) > _MIN_LENGTH or text[0] not in "aeiouy"
        return len(self._word) > _MIN_LENGTH and is_long_enough

    def _is_known(self, text: str) -> bool:
        text_stem = stem(text, self._language)
        return len(text_stem) >= _MIN_LENGTH and self._has_stem(text_stem)
