import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.markdown.diffs import unified_diff

texts = st.lists(
    st.sampled_from(
        ["a\n", "b\n", "a\r\n", "\n", "é", "\r", "-a\n", "@@ -1,1 +1,1 @@\n", "\\ x\n"]
    ),
    max_size=20,
).map("".join)


def lines_of(text):
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def patched(old, diff):
    """Apply a diff as strictly as `patch` with no fuzz: all numbers and context must match."""
    source, result, copied = lines_of(old), [], 0
    _, *hunks = re.split(r"(?m)^@@ -(\d+),(\d+) \+(\d+),(\d+) @@\n", diff)
    for *numbers, hunk in zip(*[iter(hunks)] * 5, strict=True):
        old_line, old_count, new_line, new_count = map(int, numbers)
        rows = re.findall(r"([ +-])([^\n]*)(?:\n\\ No newline at end of file\n|(\n))", hunk)
        old_lines = [text + end for prefix, text, end in rows if prefix != "+"]
        new_lines = [text + end for prefix, text, end in rows if prefix != "-"]
        start = old_line - bool(old_count)
        assert start >= copied
        assert source[start : start + old_count] == old_lines
        result += source[copied:start]
        assert (len(result), len(new_lines)) == (new_line - bool(new_count), new_count)
        result += new_lines
        copied = start + old_count
    return "".join(result + source[copied:])


@given(texts, texts, st.integers(0, 3))
def test_a_diff_applied_to_the_old_text_gives_the_new(old, new, context):
    diff = unified_diff(old.encode(), new.encode(), context)
    assert patched(old, diff) == new
    assert (diff == "") == (old == new)


def test_the_unified_diff_format():
    assert unified_diff(b"a\nb\nc\nd\ne", b"a\nb\nc\nD\nE\n", 1) == (
        "@@ -3,3 +3,3 @@\n c\n-d\n-e\n\\ No newline at end of file\n+D\n+E\n"
    )


def test_two_changes_far_apart_make_a_short_diff():
    middle = "".join(f"line {n}\n" for n in range(30_000))
    old, new = f"top\n{middle}end\n", f"Top\nmore\n{middle}"
    diff = unified_diff(old.encode(), new.encode(), 1)
    assert patched(old, diff) == new
    assert len(diff) < 100


@pytest.mark.parametrize("frame", ["", "same\n" * 3])
def test_long_texts_with_nothing_in_common_still_get_a_correct_diff(frame):
    old, new = (frame + "".join(f"{letter}{n}\n" for n in range(21_000)) + frame for letter in "ab")
    assert patched(old, unified_diff(old.encode(), new.encode(), 2)) == new
