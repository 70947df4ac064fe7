"""Queries that other products have been reported to get wrong."""

import json
from pathlib import Path

import pytest

from storage.fulltext.types import HighlightOptions

LINES = Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["name"])
async def test_finds_what_was_typed(indexed, case):
    await indexed.add(**case["documents"])

    result = await indexed.search(case["query"], highlight=HighlightOptions())

    keys = [hit.document.key for hit in result.hits]
    assert keys[0] == case["first"]
    assert not set(keys) & set(case["absent"])
    assert "<mark>" in result.hits[0].highlights[0].fragment
