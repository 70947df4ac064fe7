import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.markdown.merge import MergeConflict, merge_meta, merge_text

SENTENCE = "The quick brown fox jumps over the lazy dog.\n"

CLEAN = {
    "adjacent tasks": (
        "- [ ] a\n- [ ] b\n",
        "- [x] a\n- [ ] b\n",
        "- [ ] a\n- [x] b\n",
        "- [x] a\n- [x] b\n",
    ),
    "adjacent properties": ("a: 1\nb: 1\n", "a: 2\nb: 1\n", "a: 1\nb: 2\n", "a: 2\nb: 2\n"),
    "one task ticked by both": (
        "- [ ] milk\n- [ ] eggs\n- [ ] tea\n",
        "- [x] milk\n- [x] eggs\n- [ ] tea\n",
        "- [ ] milk\n- [x] eggs\n- [x] tea\n- [ ] jam\n",
        "- [x] milk\n- [x] eggs\n- [x] tea\n- [ ] jam\n",
    ),
    "an insertion between edited lines": (
        "- [ ] milk\n- [ ] eggs\n",
        "- [x] milk\n- [x] eggs\n",
        "- [ ] milk\n- [ ] tea\n- [ ] eggs\n",
        "- [x] milk\n- [ ] tea\n- [x] eggs\n",
    ),
    "an insertion after a deletion": ("a\nb\n", "a\nb\nc\n", "a\n", "a\nc\n"),
    "a paragraph before a deleted one": ("p\n\nx\n", "p\n\ny\n\nx\n", "p\n", "p\n\ny\n"),
    "a paragraph after a deleted one": ("p\n\nx\n", "p\n\nx\n\ny\n", "p\n", "p\n\ny\n"),
    "one paragraph added by both": (
        "the top\n\nlast one\n",
        "the top\n\nnew\n\nlast one!\n",
        "The top\n\nnew\n\nlast one\n",
        "The top\n\nnew\n\nlast one!\n",
    ),
    "one blank line removed by both": (
        "the top\n\n\nend\n",
        "the top!\n\nend\n",
        "the top\n\nend\n",
        "the top!\n\nend\n",
    ),
    "distant words": (
        SENTENCE,
        SENTENCE.replace("quick", "slow"),
        SENTENCE.replace("lazy", "old"),
        "The slow brown fox jumps over the old dog.\n",
    ),
    "distant Japanese words": (
        "今日は晴れです。明日は雨です。\n",
        "今日は曇りです。明日は雨です。\n",
        "今日は晴れです。明日は雪です。\n",
        "今日は曇りです。明日は雪です。\n",
    ),
    "no final newline": ("a\nb", "a\nb\nc", "a\nB", "a\nB\nc"),
    "a final newline added": ("a\nb", "a\nb\n", "a\nB", "a\nB\n"),
    "CRLF": ("a\r\nb", "a\r\nb\r\nc", "A\r\nb", "A\r\nb\r\nc"),
    "line ends converted": ("a\nb\n", "a\r\nb\r\n", "a\nB\nc\n", "a\r\nB\r\nc\r\n"),
    "mixed line ends": ("a\r\nb\nc\r\n", "A\r\nb\nc\r\n", "a\r\nb\nC\r\n", "A\r\nb\nC\r\n"),
    "a final CR": ("a\nb\nc\r", "A\nb\nc\r", "a\nB\nc\r", "A\nB\nc\r"),
    "a property removed with its front matter": (
        "---\na: 1\n---\nx\n",
        "x\n",
        "---\na: 1\nb: 2\n---\nx\n",
        "---\nb: 2\n---\nx\n",
    ),
    "new front matter and a first line": (
        "x\n",
        "+++\na = 1\n+++\nx\n",
        "w\nx\n",
        "+++\na = 1\n+++\nw\nx\n",
    ),
    "distant words of a property": tuple(
        f"---\na: {first} b c d {last}\n---\n" for first, last in ["pq", "Pq", "pQ", "PQ"]
    ),
    "a byte order mark": ("\ufeffa\n", "\ufefftop\na\n", "\ufeffA\n", "\ufefftop\nA\n"),
}

CONFLICTING = {
    "one word": ("status: draft\n", "status: done\n", "status: review\n"),
    "parts of a word": ("on 2024-01-01\n", "on 2025-01-01\n", "on 2024-01-02\n"),
    "close words": ("up to 10 MB each\n", "up to 20 MB each\n", "up to 10 GB each\n"),
    "an edit of a deleted line": ("a\n" + SENTENCE, "a\n", "a\n" + SENTENCE.replace("dog", "cat")),
    "insertions at one place": ("a\n", "a\nb\n", "a\nc\n"),
    "an insertion in a deleted block": ("a\nb\nc\nd\n", "a\nd\n", "a\nb\nnew\nc\nd\n"),
    "a line that would be added twice": ("a\nold\n", "a\nsomething else\nnew\n", "a\nold\nnew\n"),
    "an item of a removed list": (
        "---\nt: 1\nl:\n  - a\n---\n",
        "---\nt: 1\n---\n",
        "---\nt: 1\nl:\n  - a\n  - b\n---\n",
    ),
    "one property added in two places": (
        "---\nt: 1\n---\n",
        "---\nx: 2\nt: 1\n---\n",
        "---\nt: 1\nx: 3\n---\n",
    ),
    "front matter in two formats": ("x\n", "---\na: 1\n---\nx\n", "+++\nb = 1\n+++\nx\n"),
    "two new texts": ("", "a\n", "b\n"),
}


def merged(*texts):
    return merge_text(*(text.encode() for text in texts))


@pytest.mark.parametrize("case", CLEAN)
def test_changes_that_do_not_overlap_merge(case):
    base, ours, theirs, expected = CLEAN[case]
    assert merged(base, ours, theirs).text == merged(base, theirs, ours).text == expected.encode()


@pytest.mark.parametrize("case", CONFLICTING)
def test_changes_that_overlap_conflict(case):
    base, ours, theirs = CONFLICTING[case]
    for first, second in ((ours, theirs), (theirs, ours)):
        merge = merged(base, first, second)
        assert merge.text is None
        assert merge.resolve(lambda conflict: conflict.ours) == first.encode()
        assert merge.resolve(lambda conflict: conflict.theirs) == second.encode()


@pytest.mark.parametrize("base", ["x\n", "---\n---\nx\n"])
def test_new_properties_of_both_sides_are_kept(base):
    merge = merged(base, "---\na: 1\n---\nx\n", "---\nb: 2\n---\nx\n")
    assert merge.text == b"---\na: 1\nb: 2\n---\nx\n"


def test_insertions_at_one_place_can_be_kept_unless_that_repeats_a_line():
    assert merge_text(b"a", b"a\nb", b"a\nc", keeps_insertions=True).text == b"a\nb\nc"
    assert merge_text(b"a", b"a\nb\nc", b"a\nc", keeps_insertions=True).conflicts


def test_a_conflict_below_front_matter_has_the_lines_of_the_whole_text():
    [conflict] = merged("x\n", "---\na: 1\n---\ny\n", "z\n").conflicts
    assert conflict[3:] == (range(1, 2), range(4, 5), range(1, 2))


def test_a_conflict_has_only_the_lines_in_dispute():
    merge = merged(
        "a: 1\r\nb: 1\r\nc: 1", "top\r\na: 2\r\nb: 2\r\nc: 1", "a: 1\r\nb: 3\r\nc: 3\r\nend"
    )
    assert merge.conflicts == [
        MergeConflict(b"b: 1\r\n", b"b: 2\r\n", b"b: 3\r\n", range(2, 3), range(3, 4), range(2, 3))
    ]
    both = merge.resolve(lambda conflict: conflict.ours + conflict.theirs)
    assert both == b"top\r\na: 2\r\nb: 2\r\nb: 3\r\nc: 3\r\nend"


texts = st.lists(
    st.sampled_from([b"a\n", b"b\n", b"a b c d e\n", b"x b c d e\n", b"a b c d y\n", b"\n"]),
    max_size=10,
).map(b"".join)


@given(texts, texts, texts)
def test_a_merge_is_symmetric_and_its_conflicts_quote_their_versions(base, ours, theirs):
    merge, mirrored = merge_text(base, ours, theirs), merge_text(base, theirs, ours)
    assert merge.resolve(lambda c: c.ours) == mirrored.resolve(lambda c: c.theirs)
    for conflict in merge.conflicts:
        for text, quoted, lines in zip(
            (base, ours, theirs), conflict[:3], conflict[3:], strict=True
        ):
            assert b"".join(text.splitlines(True)[lines.start - 1 : lines.stop - 1]) == quoted


def random_line(rng):
    return " ".join(f"{rng.getrandbits(24):x}" for _ in range(rng.randint(3, 8))) + "\n"


def random_change(rng, block):
    """Edit, rewrite, delete or add to a line, which may have a blank line before it."""
    blank = "\n" * block.startswith("\n")
    edited, rewritten = block[:-1] + " edited\n", blank + random_line(rng)
    return rng.choice([edited, edited, rewritten, "", block + rewritten])


def random_versions(rng):
    """Return a base, two sides that change different blocks of it, and the text with both."""
    base = [rng.choice(["", "\n"]) + random_line(rng) for _ in range(rng.randint(2, 14))]
    ours, theirs, both = base[:], base[:], base[:]
    for index in rng.sample(range(len(base)), rng.randint(2, min(len(base), 4))):
        both[index] = random_change(rng, base[index])
        for side in rng.choice([[ours], [theirs], [ours], [theirs], [ours, theirs]]):
            side[index] = both[index]
    return ["".join(["# Title\n", *blocks]).encode() for blocks in (base, ours, theirs, both)]


def test_independent_changes_merge_as_in_git_and_more_often(tmp_path):
    rng, clean, clean_in_git = random.Random(1), 0, 0
    for _ in range(200):
        base, ours, theirs, both = random_versions(rng)
        for name, text in {"ours": ours, "base": base, "theirs": theirs}.items():
            (tmp_path / name).write_bytes(text)
        command = ["git", "merge-file", "--stdout", "ours", "base", "theirs"]
        git = subprocess.run(command, cwd=tmp_path, capture_output=True)
        text = merge_text(base, ours, theirs).text
        assert text in (both, None)
        if git.returncode == 0:
            assert text == git.stdout
        clean, clean_in_git = clean + (text is not None), clean_in_git + (git.returncode == 0)
    # What remains are adjacent lines that were rewritten beyond recognition.
    assert clean > 180 > clean_in_git > 60


def test_long_texts_with_many_changes_merge():
    def text(ours, theirs):
        return "".join(
            f"line {n}{'!' * (ours and n % 3 == 0)}{'?' * (theirs and n == 15_001)}\n"
            for n in range(36_000)
        )

    merge = merged(text(False, False), text(True, False), text(False, True))
    assert merge.text == text(True, True).encode()


def test_long_repetitive_texts_lose_nothing():
    rng = random.Random(1)
    base, ours, theirs = ("".join(rng.choices(["a\n", "b\n"], k=50_000)) for _ in range(3))
    merge = merged(base, ours, theirs)
    assert merge.conflicts
    assert len(merge.resolve(lambda conflict: conflict.ours)) > 0.99 * len(ours)


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("a", "a", "b", "b"),
        ("a", "", "a", ""),
        ("", "a", "a", "a"),
        ("a", "ab", "ac", "abc"),
        ("a", "abc", "ac", "abc"),
        ("ab", "abc", "b", "bc"),
        ("a", "ab", "", "b"),
        ("a", "b", "c", None),
        ("a", "b", "", None),
        ("", "a", "b", None),
    ],
)
def test_meta_merges_field_by_field(base, ours, theirs, expected):
    def meta(values, **others):
        return others | ({"field": list(values)} if values else {})

    merge = merge_meta(meta(base, old=["1"]), meta(ours, new=["2"]), meta(theirs, old=["1"]))
    assert merge.conflicts == ["field"] * (expected is None)
    assert merge.meta == meta(ours if expected is None else expected, new=["2"])
