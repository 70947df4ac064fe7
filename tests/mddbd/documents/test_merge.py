import asyncio
from functools import partial

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from storage.errors import Conflict, Invalid, NotFound
from tests.support.samples import PROPOSER, call

BASE = "# One\n\nFirst.\n\n# Two\n\nSecond.\n\n# Three\n\nThird.\n"
MINE = BASE.replace("First", "Mine")
THEIRS = BASE.replace("Third", "Theirs")
BOTH = MINE.replace("Third", "Theirs")


@pytest.fixture
async def do(tmp_path):
    """Call an operation on in/a.md, whose revision 1 is BASE."""
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        do = partial(call, database, collection="notes", key="in/a.md")
        await do("add_document", content_md=BASE, meta={"kind": ["x"]}, ttl=3600)
        do.database = database
        yield do


async def test_an_update_merges_with_later_changes_and_keeps_meta_and_ttl(do):
    theirs = await do("update_document", content_md=THEIRS)
    saved = await do("update_document", content_md=MINE, base_revision=1)
    assert (saved.content_md, saved.merged) == (BOTH, True)
    assert (saved.meta, saved.expires_at) == ({"kind": ["x"]}, theirs.expires_at)
    for text in (MINE, BASE):  # A repeat and an unchanged text make no revision.
        again = await do("update_document", content_md=text, base_revision=1)
        assert (again.revision, again.content_md) == (saved.revision, BOTH)


async def test_an_overlap_writes_nothing_and_the_preview_shows_it(do):
    for text in (THEIRS, THEIRS.replace("First", "Other")):
        theirs = await do("update_document", content_md=text)
    with pytest.raises(Conflict, match="at line 3 of your text"):
        await do("update_document", content_md=MINE, base_revision=1)
    preview = await do("preview_merge", content_md=MINE, base_revision=1)
    assert (preview.revision, preview.current_content_md) == (theirs.revision, text)
    assert preview.model_dump()["pieces"] == [
        "# One\n\n",
        {"base": "First.\n", "ours": "Mine.\n", "theirs": "Other.\n", "line": 3},
        THEIRS.partition("First.\n")[2],
    ]
    changed = [line for line in preview.diff.splitlines() if line[0] in "+-"]
    assert changed == ["-First.", "+Other.", "-Third.", "+Theirs."]


async def test_concurrent_merges_lose_nothing_even_across_a_move(do):
    base = "".join(f"Line {number}.\n" for number in range(12))
    revision = (await do("update_document", content_md=base)).revision
    saves = [
        do("update_document", content_md=base.replace(f" {n}.", f" {n}!"), base_revision=revision)
        for n in range(12)
    ]
    await asyncio.gather(*saves[:6], do("move_document", new_key="b.md"), *saves[6:])
    assert (await do("get_document", key="b.md")).content_md == base.replace(".", "!")


@pytest.mark.parametrize("is_truncated", [False, True])
async def test_an_update_follows_moves_and_spares_the_new_owner_of_the_key(do, is_truncated):
    if is_truncated:
        await call(do.database, "set_collection_config", collection="notes", max_revisions=1)
    await do("update_document", content_md=THEIRS)
    await do("move_document", key="in/", new_key="out/")
    await do("move_document", key="out/a.md", new_key="b.md")
    await do("add_document", content_md=BASE)
    save = partial(do, "update_document", content_md=MINE, base_revision=1)
    if is_truncated:
        with pytest.raises(Conflict, match="baseContentMd"):
            await save()
        save = partial(save, base_content_md=BASE)
    saved = await save()
    assert (saved.key, saved.content_md) == ("b.md", BOTH)
    await do("delete_document", key="b.md")
    with pytest.raises(NotFound, match="it is deleted"):
        await save()
    assert (await do("get_document")).content_md == BASE


async def test_the_revision_of_another_document_is_no_base(do):
    for collection in ("notes", "other"):
        other = await do("add_document", collection=collection, key="b.md", content_md=THEIRS)
        for name in ("update_document", "preview_merge"):
            with pytest.raises(Conflict):
                await do(name, content_md=MINE, base_revision=other.revision)
    with pytest.raises(Invalid, match="only a text"):
        await do("update_document", ttl=5, base_revision=1)


async def test_a_proposer_merges_with_its_pending_text(do):
    await do("update_document", content_md=THEIRS)
    first = await do("update_document", PROPOSER, content_md=MINE, base_revision=1)
    assert (first.status, first.content_md) == ("proposed", BOTH)
    reworded = BOTH.replace("Mine", "Better")
    base = {"base_revision": first.revision, "base_content_md": BOTH}
    second = await do("update_document", PROPOSER, content_md=reworded, **base)
    assert (second.proposal, second.content_md) == (first.proposal, reworded)
    assert (await do("get_document")).content_md == THEIRS
