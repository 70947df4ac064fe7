"""Grep agrees with a plain scan of each line, whatever the batches and the pages."""

import re
import unicodedata
from random import Random

import pytest

from storage.errors import TimedOut
from storage.grep import scan
from storage.grep.pattern import Pattern
from storage.grep.scope import Glob, Scope
from storage.grep.search import GrepOutput, PageRequest, grep
from storage.read.selection import Selection
from storage.substrings import SQL_FUNCTIONS
from tests.support.links import put_all

PIECES = ["a", "b", "ab", "A", " ", "é", "Ж", "ж", "語", "\0", "- [ ] ", "# ", "```", "---", "k: v"]
LITERALS = ["a", "ab", "- [ ]", "é", "ж", "語 ", "```", "k: v", "\0", "#"]
REGEXES = [
    *("^", "^$", "$", "a*", "^a", "b$", "^.$", r"\s$", r"a\sb", "a[^b]*b", "(ab|ж)+ ", r"\ba\b"),
    *("^-{3}$", "[жé].", r"\B", "^[^a]*$"),
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(scan, "_BATCH_BYTES", 200)
    monkeypatch.setattr(scan, "_READ_AHEAD_BYTES", 600)
    monkeypatch.setattr(scan, "_LISTED_ROWS", 11)
    monkeypatch.setattr(scan, "_MAX_PUSHDOWN_BYTES", 40)


def random_lines(random):
    count = random.choice([0, 1, 2, 8])
    return ["".join(random.choices(PIECES, k=random.randrange(5))) for _ in range(count)]


def as_saved(lines, random):
    line_end = random.choice(["\n", "\r\n"])
    text = "".join(line + line_end for line in lines)
    if lines and lines[-1] and random.random() < 0.5:
        text = text.removesuffix(line_end)
    return random.choice(["", "\ufeff"]) + text


async def search(store, pattern, output=GrepOutput.LINES, *, limit=1000, context=0, glob=None):
    """Return the documents of every page."""
    found, offset, scope = [], 0, Scope(Selection(), glob and Glob(glob))
    while offset is not None:
        request = PageRequest(output, offset, limit, context, max_bytes=1000)
        page = await grep(store.scanner, store.documents, scope, pattern, request, seconds=60)
        found, offset = found + page.documents, page.next_offset
    return found


def lines_of(documents):
    return [(each.ref.key, *line[:3]) for each in documents for line in each.lines]


@pytest.mark.parametrize("seed", range(4))
async def test_grep_agrees_with_a_plain_scan(store, seed):
    random = Random(seed)
    texts = {f"{random.choice('aéz')}/{number}.md": random_lines(random) for number in range(30)}
    await put_all(store, "notes", {key: as_saved(lines, random) for key, lines in texts.items()})
    every_line = [
        (key, number, line) for key in sorted(texts) for number, line in enumerate(texts[key], 1)
    ]

    for source in random.sample(LITERALS, 5) + REGEXES[seed::2]:
        regex, ignore_case = source in REGEXES, random.random() < 0.5 and "\\" not in source
        pattern = Pattern(source, regex=regex, ignore_case=ignore_case)
        # Python's `\B` never matches an empty line.
        oracle = re.compile(
            source.replace(r"\B", r"\B|^$") if regex else re.escape(source),
            re.I if ignore_case else re.A,
        )
        expected = [(*line, True) for line in every_line if oracle.search(line[2])]
        assert lines_of(await search(store, pattern, limit=17)) == expected, source

        keys = [key for key, *_ in expected]
        listed = await search(store, pattern, GrepOutput.KEYS, limit=13)
        assert [each.ref.key for each in listed] == list(dict.fromkeys(keys)), source
        counts = await search(store, pattern, GrepOutput.COUNTS, limit=13)
        assert {each.ref.key: each.line_count for each in counts} == {
            key: keys.count(key) for key in keys
        }, source

        near = {(key, number + step) for key, number, *_ in expected for step in range(-2, 3)}
        with_context = lines_of(await search(store, pattern, context=2, glob="é/*"))
        assert with_context == [
            (*line, (*line, True) in expected)
            for line in every_line
            if line[:2] in near and line[0].startswith("é/")
        ], source


async def test_ignoring_case_finds_the_letters_that_fold_to_ascii(store):
    texts = ["", "TASK", "é tAsK", "tas\N{KELVIN SIGN}", "ta\u017fk", "tusk \u017f", "tasé"]
    await put_all(store, "notes", {str(number): text for number, text in enumerate(texts)})
    for pattern in (Pattern("Task", ignore_case=True), Pattern("(?i)nothing|task", regex=True)):
        assert [each.ref.key for each in await search(store, pattern)] == ["1", "2", "3", "4"]


async def test_a_scope_whose_texts_are_all_ruled_out_is_not_empty(store):
    await put_all(store, "notes", {"a.md": "hay"})
    request = PageRequest(GrepOutput.LINES, 0, 10, 0, max_bytes=1000)
    for glob, is_empty in (("*.md", False), ("*.txt", True)):
        scope = Scope(Selection(), Glob(glob))
        page = await grep(store.scanner, store.documents, scope, Pattern("pin"), request, 60)
        assert (page.documents, page.is_scope_empty) == ([], is_empty)


@pytest.fixture
def searched_texts(monkeypatch):
    """The texts that prefilters search, in a store that is opened after this fixture."""
    texts = set()
    monkeypatch.setitem(
        SQL_FUNCTIONS, "contains", lambda text, needle: texts.add(text) or needle in text
    )
    return texts


async def test_a_scan_reads_no_text_outside_its_glob_or_far_past_its_page(searched_texts, store):
    texts = {f"{n:03}.md": f"{'pin' if n < 3 else 'hay'} {n}" for n in range(200)}
    await put_all(store, "notes", texts | {"z.txt": "pin z"})
    assert len(await search(store, Pattern("pin"), glob="*.txt")) == 1
    assert searched_texts == {b"pin z"}

    request = PageRequest(GrepOutput.LINES, 0, 2, 0, max_bytes=1000)
    scope = Scope(Selection())
    page = await grep(store.scanner, store.documents, scope, Pattern("pin"), request, 60)
    assert page.next_offset == 2
    assert len(searched_texts) < 50


async def test_a_match_may_span_lines_but_never_documents(store):
    await put_all(store, "notes", {"1": "x\r\na\r\nb a\r\nb\r\na", "2": "b\nx", "3": "x\n"})

    async def locations(source, **options):
        return [line[:2] for line in lines_of(await search(store, Pattern(source, **options)))]

    assert await locations("a\nb") == [("1", 2), ("1", 3), ("1", 4)]
    assert await locations("x\n") == [("1", 1), ("3", 1)]
    assert await locations(r"\A.", regex=True) == [("1", 1), ("2", 1), ("3", 1)]
    assert await locations(r"x\z", regex=True) == [("2", 2)]


async def test_letters_match_in_either_normal_form(store):
    forms = {form: unicodedata.normalize(form, "Việt ガイド") for form in ("NFC", "NFD")}
    await put_all(store, "notes", forms)
    for source in forms.values():
        assert [each.ref.key for each in await search(store, Pattern(source))] == ["NFC", "NFD"]


@pytest.mark.parametrize("before", [0, 51, 5000, 10_000])
async def test_a_very_long_line_is_shown_around_its_match(store, before):
    await put_all(store, "notes", {"a.md": f"{'語' * before}needle{'語' * (10_000 - before)}\n"})
    [(_, _, text, _)] = lines_of(await search(store, Pattern("needle")))
    assert "needle" in text
    assert len(text) < 200
    assert (text.startswith("…"), text.endswith("…")) == (before > 0, before < 10_000)


async def test_a_scan_has_a_deadline(store):
    await put_all(store, "notes", {"a.md": "text"})
    with pytest.raises(TimedOut, match="MDDB_GREP_TIMEOUT"):
        await anext(store.scanner.matching_documents(Scope(Selection()), Pattern("t"), seconds=0))
