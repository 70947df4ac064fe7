import os

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from storage.integrity import BAD_COUNTER_ROW, INVARIANTS
from tests.support.postgres import url_for
from tests.support.samples import call, fill
from tests.support.storage import query, tamper

REPAIRABLE = {
    "a text without a revision": "INSERT INTO bodies VALUES (99, 'x')",
    "a delta without a revision": "INSERT INTO deltas VALUES (99, NULL, 1, 'x')",
    "meta of no live document": "INSERT INTO document_meta VALUES (99, 'a', 'b')",
    "a model of no live document": "INSERT INTO models VALUES (99, 99, 1, 'x')",
    "a link of no live document": "UPDATE links SET document = 99 WHERE document = 1",
    "a link name of no live document": "INSERT INTO link_names VALUES (99, 'notes', 'x')",
    "a row of embedded without its document": "INSERT INTO embedded VALUES (99, 1, '', 0, NULL, 1)",
    "a row of chunks without its document": "INSERT INTO chunks VALUES (99, 0, '', 0, 1, 1, 1, '')",
    "a row of vectors without its document": "INSERT INTO vectors VALUES (99, 'x', 'xx')",
    "a document that lacks some of its vectors": "INSERT INTO embedded VALUES (1,1,'',2,NULL,1)",
    "content of no attachment": "INSERT INTO attachment_parts VALUES ('notes', 'x', 0, 'x')",
    "a miscounted history": "UPDATE documents SET revision_count = 9",
    "miscounted meta": "DELETE FROM document_meta",
    "a gap in the change log": "DELETE FROM changes WHERE position = 2",
    "stale filter rows or links": "UPDATE links SET path = 'elsewhere'",
}
UNREPAIRABLE = {
    BAD_COUNTER_ROW: "INSERT INTO store SELECT * FROM store",
    "a revision past the counter": "UPDATE revisions SET revision = 99 WHERE revision = 1",
    "a document without its revision": "DELETE FROM revisions WHERE revision = 1",
    "a revision without its document": "DELETE FROM documents WHERE number = 1",
    "a revision without its text": "DELETE FROM bodies WHERE body = 1",
    "a current text that is compressed, or queued for that": (
        "INSERT INTO deltas VALUES (1, NULL, 1, 'x')"
    ),
    "a delta whose base has no revision": "INSERT INTO deltas VALUES (1, 99, 1, 'x')",
    "a text that does not match its digest": (
        "UPDATE revisions SET digest = (SELECT digest FROM revisions WHERE revision = 2) "
        "WHERE revision = 1"
    ),
    "an attachment that lacks some of its content": (
        "INSERT INTO attachments VALUES ('notes', 'a.png', 'a.png', 1, 'x', NULL)"
    ),
    "unreadable meta": "UPDATE revisions SET given_meta = '{'",
    "the table synonyms is missing": "DROP TABLE synonyms",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


@pytest.fixture
async def database(path):
    async with SharedDatabase.open(Settings(path=path, database_url=url_for(path))) as database:
        # A check waits for the index's first build, which gives racing writes their own segment.
        assert await find_problems(database) == []
        await fill(database)
        assert await find_problems(database) == []
        yield database


async def find_problems(database, operation="check_database"):
    result = await call(database, operation)
    return [(problem.fault, problem.repairable) for problem in result.faults]


def test_every_invariant_has_a_case_here():
    assert {invariant.problem for invariant in INVARIANTS} <= {*REPAIRABLE, *UNREPAIRABLE}


@pytest.mark.parametrize("problem", REPAIRABLE)
async def test_derived_data_is_repaired(database, path, problem):
    tables = ("documents", "bodies", "links", "document_meta")
    before = [sorted(query(path, f"SELECT * FROM {table}")) for table in tables]
    await tamper(path, REPAIRABLE[problem])
    assert any(
        description.startswith(problem) and is_repairable
        for description, is_repairable in await find_problems(database)
    )

    repair = await call(database, "repair_database")

    assert repair.faults == []
    assert any(description.startswith(problem) for description in repair.repaired)
    assert [sorted(query(path, f"SELECT * FROM {table}")) for table in tables] == before


@pytest.mark.parametrize("problem", UNREPAIRABLE)
async def test_data_loss_is_reported_and_left_alone(database, path, problem):
    await tamper(path, UNREPAIRABLE[problem])
    before = query(path, "SELECT * FROM bodies")
    for operation in ("check_database", "repair_database"):
        reported = await find_problems(database, operation)
        assert any(
            problem in description and not is_repairable for description, is_repairable in reported
        )
    assert query(path, "SELECT * FROM bodies") == before


async def put_on_disk(database, collection):
    documents = [{"key": str(n), "content_md": "amber"} for n in range(200)]
    await call(database, "add_batch", collection=collection, documents=documents)


async def test_an_index_that_differs_is_rebuilt(database, path):
    await put_on_disk(database, "notes")
    await tamper(path, "UPDATE documents SET deleted_at = 4e9 WHERE key = '7'")
    deleted = "(SELECT number FROM documents WHERE key = '7')"
    await tamper(path, f"DELETE FROM models WHERE document = {deleted}")
    [(problem, _)] = await find_problems(database)
    assert problem.startswith("the text index differs from the database, as in '7'")
    assert await find_problems(database, "repair_database") == []
    assert (await call(database, "full_text_search", query="amber")).total_matches == 199


async def test_a_silently_corrupted_index_is_rebuilt(database, path):
    await put_on_disk(database, "notes")
    [segment] = path.parent.rglob("*.arrays")
    status = segment.stat()
    with segment.open("r+b") as file:
        file.seek(status.st_size // 2)
        file.write(b"rot")
    os.utime(segment, ns=(status.st_atime_ns, status.st_mtime_ns))
    [(problem, _)] = await find_problems(database)
    assert "does not match its checksum" in problem
    assert await find_problems(database, "repair_database") == []


@pytest.mark.parametrize("change", ["text", "key", "meta"])
async def test_an_index_with_other_content_at_the_same_revisions_is_rebuilt(database, path, change):
    await put_on_disk(database, "notes")
    revision = "(SELECT revision FROM documents WHERE key = '7')"
    birch = "CAST('birch' AS BLOB)"
    digest = f"digest_of({birch})"
    statements = {
        "text": [
            f"UPDATE bodies SET text = {birch} WHERE body = {revision}",
            f"UPDATE revisions SET digest = {digest} WHERE revision = {revision}",
        ],
        "key": ["UPDATE documents SET key = 'birch', link_name = 'birch' WHERE key = '7'"],
        "meta": [
            f"""UPDATE revisions SET given_meta = '{{"a":["birch"]}}'
            WHERE revision = {revision}"""
        ],
    }
    for statement in statements[change]:
        await tamper(path, statement)

    assert any("the text index differs" in problem for problem, _ in await find_problems(database))
    assert await find_problems(database, "repair_database") == []
    assert (await call(database, "full_text_search", query="birch")).total_matches == 1
