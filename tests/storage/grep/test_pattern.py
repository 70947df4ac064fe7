from contextlib import suppress
from random import Random

import pytest

from storage.errors import Invalid, TooLarge
from storage.grep.pattern import Pattern
from storage.grep.scope import Glob


def matched(source, text, **options):
    body = text.encode()
    matches = Pattern(source, **{"regex": True} | options).find_all(body)
    return [body[start:end].decode() for start, end, _ in matches]


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        (r"^a.*$", "\ufeffab\r\nac\r\n", ["ab", "ac"]),
        (r"\s+$", "a\r\nb \r\n", [" "]),
        (r"a\sb", "a\nb a b", ["a b"]),
        (r"a[^x\n]b", "a\nb", []),
        (r"a\nb", "x\r\na\r\nb", ["a\r\nb"]),
        (r"a\x0ab\012", "a\nb\n", ["a\nb\n"]),
        (r"a\\nb\s", "a\\nb\n", []),
        (r"(?s)a.*b", "a\n\nb", ["a\n\nb"]),
        (r"a[\s\S]*b", "a\n\nb", ["a\n\nb"]),
        (r"\r$", "a\r\nb\n", ["\r"]),
        (r"\A\x{FEFF}", "\ufeffa", ["\ufeff"]),
        ("café+", "cafe\u0301e\u0301 café", ["cafe\u0301e\u0301", "café"]),
        ("\\Qe\u0301.\\E", "é. éa", ["é."]),
        ("한글", "\u1112\u1161\u11ab\u1100\u1173\u11af", ["\u1112\u1161\u11ab\u1100\u1173\u11af"]),
        ("x*", "éxx\n", ["", "xx"]),
        ("^", "a\n\n", ["", ""]),
    ],
)
def test_matches_are_spans_of_the_stored_text(source, text, expected):
    assert matched(source, text) == expected


def test_a_literal_has_no_syntax_and_case_folds_in_any_script():
    assert matched("- [ ] (a.*", "- [ ] (a.* - [x]", regex=False) == ["- [ ] (a.*"]
    assert matched("οδός É", "ΟΔΌΣ e\u0301", regex=False, ignore_case=True) == ["ΟΔΌΣ e\u0301"]


def test_the_prefilter_rules_out_no_text_that_matches():
    random = Random(1)
    words = ["abcd", "abc", "Ask", "d", ".", "-", "é", "e\u0301", "A", "ſ"]
    syntax = [*"*+?|().", "{0,1}", "{2}", "(?i)", "(?:", r"\.", r"\x41", r"\pL", r"\Q\E", "[ab]"]
    texts = ["".join(random.choices(words, k=3)).encode() for _ in range(100)]
    compared = 0
    for _ in range(800):
        source = "".join(random.choice(random.choice([words[:4], words, syntax])) for _ in range(4))
        source += random.choice(["", "", "|abcA", "|dab*"])
        with suppress(Invalid):
            pattern = Pattern(source, regex=True, ignore_case=random.random() < 0.5)
            expected = [index for index, text in enumerate(texts) if any(pattern.find_all(text))]
            assert pattern.find_texts(texts, lambda: None) == expected, source
            compared += bool(expected and pattern.prefilter)
    assert compared > 20


def test_groups_have_the_stored_text():
    pattern = Pattern(r"(?P<word>é)\n(x)?(b)", regex=True)
    [match] = pattern.find_all("\ufeff\r\né\r\nb".encode())
    assert [group.decode() for group in match.groups] == ["é\r\nb", "é", "", "b"]
    assert (pattern.group_count, pattern.group_numbers) == (3, {"word": 1})


@pytest.mark.parametrize(
    ("source", "position", "problem"),
    [
        ("é(b(c)[(]", 2, "missing )"),
        (r"\(a)b", 4, "unexpected )"),
        ("a*|*b*", 4, "no argument for repetition"),
        (r"\**a**", 5, "bad repetition"),
        ("x[a", 2, "missing ]"),
        ("[z-a]", 2, "range"),
        ("a(?=b)", 2, "no lookaround"),
        ("a(?<!b)", 2, "no lookaround"),
        (r"(a)\1", 4, "no backreferences"),
        ("a\\", 2, "trailing"),
        ("a{2000}", 2, "repetition size"),
        (r"\b(кот|пёс)", 1, "only ASCII letters"),
        (r"\bcafé\b", 7, "only ASCII letters"),
    ],
)
def test_a_bad_regex_says_where(source, position, problem):
    with pytest.raises(Invalid, match=f"at character {position},") as raised:
        Pattern(source, regex=True)
    assert problem in str(raised.value)


@pytest.mark.parametrize("source", ["a" * 10_001, r"\pL" * 51, r"\pL{1000}"])
def test_a_huge_regex_is_refused(source):
    with pytest.raises(TooLarge):
        Pattern(source, regex=True)


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.md", "a.md api/b.md api/v2/c.md e\u0301/api/d.md"),
        ("a*", "a.md"),
        ("/*.md", "a.md"),
        ("./api/*", "api/b.md api/e.mdx"),
        ("api/**/*.md", "api/b.md api/v2/c.md"),
        ("**/api/*.{md,mdx}", "api/b.md api/e.mdx e\u0301/api/d.md"),
        ("api/", "api/b.md api/e.mdx api/v2/c.md e\u0301/api/d.md"),
        ("é/**", "e\u0301/api/d.md"),
        ("!api", "a.md"),
        ("{a,{b,c}}.m?", "a.md api/b.md api/v2/c.md"),
    ],
)
def test_globs(glob, expected):
    keys = ["a.md", "api/b.md", "api/e.mdx", "api/v2/c.md", "e\u0301/api/d.md"]
    assert list(filter(Glob(glob).matches, keys)) == expected.split()


def test_a_bad_glob_is_refused():
    with pytest.raises(Invalid, match="not closed"):
        Glob("[a")
    with pytest.raises(TooLarge, match="alternatives"):
        Glob("{a,b}" * 40)
