import json

import pytest

from storage.markdown.parse import parse_document


@pytest.mark.parametrize("indent", [None, "\t"])
def test_a_canvas_shows_its_cards_and_labels_and_none_of_its_json(indent):
    nodes = [
        {"id": "8f3a", "type": "text", "text": '# Plan\n"**Bees**" like [[Thyme|herbs]] #garden'},
        {"id": "91bc", "type": "group", "label": "Spring", "color": "4"},
    ]
    model = parse_document(json.dumps({"nodes": nodes, "edges": []}, indent=indent).encode())
    words = [
        word
        for block in model.blocks()
        for word in model.visible_text(block.start, block.end).split()
    ]
    assert words == [b"Plan", b'"Bees"', b"like", b"herbs", b"#garden", b"Spring"]
    assert (model.headings, model.tags) == ([], ["garden"])
