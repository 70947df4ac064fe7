import shutil

from tests.support.git import GUIDE, Upstream, serving_git
from tests.support.git_clients import get_problems, get_texts, start_following, sync
from tests.support.samples import IMAGE
from tests.support.waiting import eventually


async def test_one_replica_follows_and_another_pushes_what_it_left(
    postgres, start, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    upstream = Upstream(tmp_path / "upstream")
    upstream.push({"guide.md": GUIDE, "a.md": "![](a.png)", "a.png": IMAGE})
    with serving_git(upstream.bare.parent) as server:
        shared = {
            "database_url": postgres.url(),
            "git": {"docs": f"http://{server.host}/remote.git"},
        }
        leader = await start_following(start, path=tmp_path / "leader", **shared)
        other = await start_following(start, path=tmp_path / "other", **shared)
        assert (await other.rest("attachment?collection=docs&key=a.png")).body == IMAGE
        await other.add("first.md", "First", "docs")
        await sync(other, upstream)
        assert sum(path.endswith("/git-receive-pack") for path in server.requests) == 1

        server.is_down = True
        await other.add("guide.md", GUIDE.replace("Guide", "Manual"), "docs")
        await eventually(lambda: get_problems(other), lambda found: "git_failing" in found)
        await leader.stop()
        shutil.rmtree(next(tmp_path.glob("leader*.derived")))
        upstream.pull()
        upstream.push({"guide.md": GUIDE.replace("floods", "drains"), "first.md": None})
        server.is_down = False
        await sync(other, upstream)
        texts = await get_texts(other)
        await other.stop()
    both = GUIDE.replace("Guide", "Manual").replace("floods", "drains")
    assert texts == {"a.md": "![](a.png)", "guide.md": both}
    assert upstream.read("guide.md") == both
    assert upstream.log() == ["Update guide.md", "Change", "Add first.md", "Change"]
