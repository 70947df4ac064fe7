from hypothesis import given
from hypothesis import strategies as st

from storage.markdown.lines import count_lines, line_offset


@given(st.lists(st.sampled_from([0, 1, 16_382, 16_383, 16_384, 40_000]), max_size=6), st.booleans())
def test_lines_are_counted_and_found_at_any_length(lengths, is_unfinished):
    lines = [b"x" * length + b"\n" for length in lengths] + [b"last"] * is_unfinished
    body = b"".join(lines)
    assert count_lines(body) == len(lines)
    for index in range(len(lines) + 2):
        assert line_offset(body, index + 1) == sum(map(len, lines[:index]))
