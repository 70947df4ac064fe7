"""`fit` keeps the longest prefix that the budget allows, and marks every cut."""

import pytest

from mddbd.tools.budget import fit, json_size, offset_cursor

MARK = {"truncated": True, "hint": "more"}


@pytest.mark.parametrize("value", ['語"a' * 40, list(range(120))], ids=["string", "list"])
def test_the_longest_prefix_that_fits_is_kept(value):
    result = {"key": "a.md", "value": value}
    for budget in range(json_size(result | {"value": value[:0]} | MARK), json_size(result)):
        fitted = fit(result, "value", hint="more", budget=budget)
        kept = len(fitted["value"])
        assert fitted == result | {"value": value[:kept]} | MARK
        assert json_size(fitted) <= budget < json_size(fitted | {"value": value[: kept + 1]})
    assert fit(result, "value", hint="more", budget=json_size(result)) == result


def test_all_named_lists_are_cut_to_one_length():
    result = {"errors": ["e"] * 50, "facets": {"tag": ["t"] * 50, "year": ["y"]}}
    expected = {"errors": ["e"] * 3, "facets": {"tag": ["t"] * 3, "year": ["y"]}} | MARK
    fitted = fit(result, "errors", "facets", "absent", hint="more", budget=json_size(expected))
    assert fitted == expected


def test_a_page_keeps_one_oversized_item_so_that_paging_advances():
    result = {"items": ["x" * 500, "y"]}
    assert fit(result, "items", hint="more", budget=100) == {"items": []} | MARK
    page = fit(result, "items", hint="more", budget=100, cursor=offset_cursor(7))
    assert page == {"items": ["x" * 500], "next_offset": 8} | MARK


def test_an_earlier_hint_is_kept():
    fitted = fit({"hint": "first", "text": "x" * 500}, "text", hint="more", budget=100)
    assert fitted["hint"] == "first; more"
