"""Each current text has one stored model, which is computed within limits."""

import pytest

from storage.documents import Delete, Move, Put, Update
from storage.errors import TooLarge
from storage.markdown.model import DocumentModel
from storage.store import StoreOptions
from tests.support.storage import AUTHOR, at, open_store, put, query, tamper

LARGE = "# Large\n\n" + "A line of plain words, and nothing else in it.\n" * 3000


def title_in_model(document):
    return DocumentModel.unpack(document.body, document.packed_model).title


def stored_titles(path):
    rows = query(path, "SELECT text, packed FROM models LEFT JOIN bodies USING (body)")
    return [DocumentModel.unpack(*row).title for row in rows]


async def test_only_the_current_text_of_a_live_document_keeps_a_model(store, path):
    first = await put(store, text="# First")
    for write, titles in [
        (Update(at(), b"# Second"), ["Second"]),
        (Update(at(), meta={"state": ["done"]}), ["Second"]),
        (Move(at(), "b.md"), ["Second"]),
        (Delete(at("b.md")), []),
        (Put(at("b.md"), b"# Second"), ["Second"]),
    ]:
        await store.write_one(write, AUTHOR)
        assert stored_titles(path) == titles, write

    assert title_in_model(await store.documents.get(at("b.md"), with_model=True)) == "Second"
    [past] = await store.documents.at_revisions([first.revision], with_model=True)
    assert title_in_model(past) == "First"
    assert (await store.parser.load_model(first)).title == "First"
    await store.purge_collection("notes", AUTHOR)
    assert stored_titles(path) == []


@pytest.mark.parametrize(
    "damage", ["UPDATE models SET packed = substr(packed, 2)", "UPDATE models SET body = 99"]
)
async def test_a_damaged_model_is_found_and_repaired(store, path, damage):
    await put(store, text="# Title")
    await tamper(path, damage)
    [problem] = await store.checker.find_problems()
    assert problem.is_repairable
    await store.checker.repair()
    assert stored_titles(path) == ["Title"]


async def test_a_batch_in_worker_processes_keeps_its_order_and_its_failures(path):
    texts = [LARGE, "# Small", f"---\nlong: {'x' * 200}\n---\n", LARGE.replace("Large", "Last")]
    writes = [Put(at(f"{number}.md"), text.encode()) for number, text in enumerate(texts)]
    async with open_store(path, StoreOptions(max_front_matter_bytes=100)) as store:
        large, small, refused, last = await store.write(writes, AUTHOR)
    assert [result.document.title for result in (large, small, last)] == ["Large", "Small", "Last"]
    assert last.document.body == writes[-1].text
    assert isinstance(refused, TooLarge)


@pytest.mark.parametrize(
    ("limit", "reason"), [({"parse_seconds": 0}, "seconds"), ({"parse_memory_bytes": 1}, "memory")]
)
async def test_a_text_past_the_limits_of_parsing_is_stored_as_plain_text(path, limit, reason):
    text = b"---\nstate: kept\n---\n# Table\n\n|a|b|\n|-|-|\n" + b"|1|2|\n" * 50_000
    async with open_store(path, StoreOptions(**limit)) as store:
        result = await store.write_one(Put(at(), text), AUTHOR)
        document = await store.documents.get(at(), with_model=True)
    assert "plain text" in result.warning
    assert reason in result.warning
    assert (document.body, document.meta, document.title) == (text, {"state": ["kept"]}, "a")
    assert reason in DocumentModel.unpack(text, document.packed_model).plain_text_reason


async def test_the_title_field_may_be_in_any_case(store):
    assert (await put(store, text="---\nTITLE: Rota\n---\n# Heading")).title == "Rota"
    both = await put(store, text="---\nTitle: Rota\n---\n", meta={"title": ["Given"]})
    assert both.title == "Given"
