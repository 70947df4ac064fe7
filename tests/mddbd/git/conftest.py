import pytest

from tests.support.git import GUIDE, Upstream, serving_git
from tests.support.git_clients import start_following


@pytest.fixture(autouse=True)
def _own_git_config(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def upstream(tmp_path):
    upstream = Upstream(tmp_path / "upstream")
    upstream.push({"guide.md": GUIDE, "index.md": "See the [guide](guide.md).\n"}, "Start")
    return upstream


@pytest.fixture
def server(upstream):
    with serving_git(upstream.bare.parent) as server:
        yield server


@pytest.fixture
def follow(start, tmp_path, upstream):
    async def follow(url=None, **settings):
        settings.setdefault("git", {"docs": str(url or upstream.bare)})
        return await start_following(start, **{"path": tmp_path / "test.db"} | settings)

    return follow
