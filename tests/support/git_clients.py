"""A server that follows git repositories, and ways to drive it."""

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.folders import bind_configured_folders
from tests.support.postgres import url_for
from tests.support.samples import call
from tests.support.waiting import eventually

SECRET = "whsec_c2VjcmV0IG9mIHRoZSB3ZWJob29r"


async def start_following(start, **overrides):
    """Start a server that fetches only when it is told to, and wait for its first sync."""
    defaults = {"git_interval": "1h", "git_webhook_secret": SECRET, "write_back": True}
    overrides = defaults | {"database_url": url_for(overrides["path"])} | overrides
    client, settings = await start(**overrides), Settings(**overrides)
    async with SharedDatabase.open(settings) as guest:
        await bind_configured_folders(guest, settings)
        await call(guest, "wait_for_folders")
    return client


async def get_folder(client, name="docs"):
    collections = (await client.ok("stats"))["collections"]
    return next(collection["folder"] for collection in collections if collection["name"] == name)


async def wait_for_git(client, condition, name="docs"):
    folder = await eventually(lambda: get_folder(client, name), lambda f: condition(f["git"]))
    return folder["git"]


async def send_webhook(client):
    response = await client.rest("git/webhook", {}, headers={"X-Gitlab-Token": SECRET})
    assert response.status == 202


async def sync(client, upstream, ref="main"):
    """Send a push webhook, and wait until all is pushed and the server has the ref's commit."""
    await send_webhook(client)
    await wait_for_git(client, lambda git: not git["unpushed"])
    head = upstream.log("%H", ref)[0]
    return await wait_for_git(client, lambda git: git.get("commit") == head)


async def get_texts(client, collection="docs"):
    documents = await client.ok("search", collection=collection, includeContent=True)
    return {document["key"]: document["contentMd"] for document in documents}


async def get_revisions(client, key, collection="docs"):
    return (await client.ok("revisions", collection=collection, key=key))["revisions"]


async def get_problems(client):
    return (await client.ok("health")).get("problems", [])
