"""The official clients sign in to the real daemon, with Chromium at the consent page."""

import asyncio
import json
import shutil
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
import pytest_asyncio
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.shared.exceptions import SessionNotFoundError
from playwright.async_api import async_playwright, expect

from tests.support.accounts import PASSWORD, SECRET
from tests.support.console import launch_options
from tests.support.installing import NPM_INSTALL, installed
from tests.support.metadata_host import HOST, MetadataHost
from tests.support.processes import Workspace
from tests.support.waiting import TIMEOUT
from tests.support.wire import HANDSHAKE, STATELESS, tool

pytestmark = pytest.mark.asyncio(loop_scope="module")

HERE = Path(__file__).parent
REGISTERED_NAME = "Registered agent"
# On a busy machine, parallel refreshes may arrive further apart than the usual hold.
HOLD_REFRESHES_LONGER = """
from mddbd.operations.auth import oauth

oauth._REFRESH_HOLD_SECONDS *= 10
oauth._MAX_ROTATION_SECONDS *= 10
"""


@pytest.fixture(scope="module")
def host():
    with MetadataHost().serving() as host:
        yield host


@pytest.fixture(scope="module")
def daemon(host, tmp_path_factory):
    with Workspace(folder := tmp_path_factory.mktemp("oauth")) as workspace:
        host.authority.cert_pem.write_to_path(folder / "authority.pem")
        daemon = workspace.serve(
            patch=HOLD_REFRESHES_LONGER,
            MDDB_AUTH_ENABLED="true",
            MDDB_AUTH_JWT_SECRET=SECRET,
            MDDB_AUTH_ADMIN_PASSWORD=PASSWORD,
            MDDB_OUTBOUND_ALLOWLIST=HOST,
            SSL_CERT_FILE=str(folder / "authority.pem"),
        )
        daemon.token = daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
        for collection in ("notes", "payroll"):
            daemon.rest("add", daemon.token, collection=collection, key="a.md", contentMd="Bees")
        yield daemon


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page():
    async with async_playwright() as playwright:
        page = await (await playwright.chromium.launch(**launch_options())).new_page()
        page.set_default_timeout(TIMEOUT * 1000)
        yield page


@pytest.fixture
def python():
    @asynccontextmanager
    async def connect(job, open_url):
        auth = BrowserAuth(
            job["name"],
            client_metadata_url=job["document"],
            open_url=open_url,
        )
        async with AsyncExitStack() as clients:

            def open_client():
                return clients.enter_async_context(Client(job["url"], mode=job["mode"], auth=auth))

            client = await open_client()

            async def call(count=1):
                nonlocal client
                try:
                    calls = [client.call_tool(**job["call"]) for _ in range(count)]
                    result, *_ = await asyncio.gather(*calls)
                except SessionNotFoundError:  # A session ends with its authorization.
                    await clients.aclose()
                    result = await (client := await open_client()).call_tool(**job["call"])
                return {
                    "found": result.structured_content,
                    "revision": client.protocol_version,
                    "token": await auth.for_server(job["url"]).get_access_token(),
                }

            yield call

    return connect


@pytest.fixture
def typescript(node):
    folder = installed("node", HERE / "package.json", NPM_INSTALL)
    driver = shutil.copy(HERE / "drivers" / "typescript_oauth.mjs", folder)

    @asynccontextmanager
    async def connect(job, open_url):
        process = await asyncio.create_subprocess_exec(
            node, driver, json.dumps(job), stdin=PIPE, stdout=PIPE
        )

        async def call(count=1):
            process.stdin.write(b"%d\n" % count)
            while "open" in (line := json.loads(await process.stdout.readline())):
                await open_url(line["open"])
            return line

        try:
            yield call
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()

    return connect


@pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])
@pytest.mark.parametrize("has_document", [False, True], ids=["registration", "document"])
@pytest.mark.parametrize("sdk", ["python", "typescript"])
async def test_a_client_connects_refreshes_and_is_revoked(
    request, daemon, host, page, sdk, has_document, revision
):
    choices, consents, username = ["notes", "payroll"], [], request.node.callspec.id
    daemon.rest("auth/register", daemon.token, username=username, password=PASSWORD)
    daemon.rest("auth/permissions", daemon.token, username=username, collection="*", read=True)

    async def consent(url):
        assert (await page.goto(url)).ok, await page.inner_text("main")
        await page.get_by_label("Username").fill(username)
        await page.get_by_label("Password").fill(PASSWORD)
        await page.get_by_role("button", name="Sign in").click()
        name = "Published agent" if has_document else REGISTERED_NAME
        await expect(page.get_by_role("heading")).to_contain_text(f"Allow {name}")
        consents.append(choices[len(consents)])
        await page.get_by_label(consents[-1]).check()
        await page.get_by_role("button", name="Allow").click(no_wait_after=True)

    def readable(report):
        return [collection["name"] for collection in report["found"]["collections"]]

    paths = ["callback", "cimd/callback"]  # The second is the Python client's.
    document = host.publish(redirect_uris=[f"http://{HOST}/{path}" for path in paths])
    job = {
        "url": daemon.mcp_url,
        "mode": "legacy" if revision == HANDSHAKE else revision,
        "name": REGISTERED_NAME,
        "document": document if has_document else None,
        "call": tool("get_stats"),
    }
    async with (
        asyncio.timeout(4 * TIMEOUT),
        aiohttp.ClientSession(raise_for_status=True) as http,
        request.getfixturevalue(sdk)(job, consent) as call,
    ):

        async def disconnect():
            [connected] = daemon.rest(f"auth/clients?username={username}", daemon.token)["clients"]
            assert (connected["clientId"] == job["document"]) == has_document
            url = f"{daemon.rest_url}/auth/clients/{connected['id']}"
            await http.delete(url, headers={"Authorization": f"Bearer {daemon.token}"})

        first = await call()
        assert (readable(first), first["revision"]) == (["notes"], revision)

        await http.post(daemon.mcp_url.replace("/mcp", "/revoke"), data={"token": first["token"]})
        refreshed = await call(count=3)
        assert (readable(refreshed), consents) == (["notes"], ["notes"])
        assert refreshed["token"] != first["token"]

        await disconnect()
        assert readable(await call()) == ["payroll"]
