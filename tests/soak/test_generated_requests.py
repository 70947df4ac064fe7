"""Requests made from the OpenAPI document and the tools' schemas, valid and malformed."""

import asyncio
import json
import random
from collections import Counter
from urllib.parse import quote

import aiohttp
import pytest
from yarl import URL

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from tests.support import wire
from tests.support.accounts import PASSWORD
from tests.support.client import Client
from tests.support.request_generator import ODD_TEXTS, RequestGenerator, as_json
from tests.support.samples import PROVIDER_VARIABLES, create_sample_job, create_sample_session, fill
from tests.support.storage import assert_consistent
from tests.support.waiting import TIMEOUT

VARIABLES = {
    "MDDB_AUTH_ENABLED": "true",
    "MDDB_AUTH_JWT_SECRET": "s" * 32,
    "MDDB_AUTH_ADMIN_PASSWORD": PASSWORD,
    "MDDB_MCP_TOOLSETS": "all",
    "MDDB_MCP_SUBSCRIPTIONS": "true",
    "MDDB_WEBHOOK_DELIVERY": "false",  # A made-up URL could lead anywhere.
    **PROVIDER_VARIABLES,
}
INTERNAL_ERROR = b'"code":-32603'
# A failure of SQLite is 503 too, and only this 503 is expected.
EXCUSED = b'"code":"indexing"'


@pytest.fixture
async def served(workspace):
    """An admin's client, and a way to put back the documents that the samples name."""
    daemon = workspace.serve(**VARIABLES)
    path = workspace.folder / "mddb.db"
    token = daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
    key = daemon.rest("auth/api-key", token, description="outlives the password")["key"]
    timeout = aiohttp.ClientTimeout(total=TIMEOUT)
    async with (
        aiohttp.ClientSession(timeout=timeout) as session,
        SharedDatabase.open(Settings(path=path, webhook_delivery=False)) as database,
    ):

        async def refill():
            await client.rest("delete-collection", {"collection": "hives"})
            await client.rest("schema/delete", {"collection": "hives"})
            await fill(database)
            await create_sample_job(database)
            await create_sample_session(database)

        client = Client(session, daemon.rest_url[:-3], daemon.mcp_url[:-4]).using(key)
        yield client, refill
        await client.ok("health")
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.log.read_text()
    assert_consistent(path)


def as_text(value):
    return quote(value if isinstance(value, str) else json.dumps(value), "", errors="surrogatepass")


def as_form(fields, generator):
    form = aiohttp.MultipartWriter("form-data")
    for name, value in fields.items() if isinstance(fields, dict) else ():
        for item in value if isinstance(value, list) else [value]:
            text = item if isinstance(item, str) else json.dumps(item)
            part = form.append(text.encode(errors="surrogatepass"))
            file_name = generator.random.choice(["a.md", "b.txt", "c.yaml", "d.pdf", *ODD_TEXTS])
            is_file = name.startswith("file")
            names = {"name": name} | ({"filename": file_name[:300]} if is_file else {})
            part.set_content_disposition("form-data", **{k: as_text(v) for k, v in names.items()})
    return form


def rest_request(client, path, described, generator):
    chance = generator.random.random
    query = []
    for parameter in described.get("parameters", ()):
        name = parameter["name"]
        value = generator.generate(parameter["schema"], name)
        text = as_text(generator.mutate(value) if chance() < 0.1 else value)[:6000]
        if parameter["in"] == "path":
            path = path.replace(f"{{{name}}}", text)
        elif chance() < (0.95 if parameter["required"] or name == "collection" else 0.3):
            query.append(f"{name}={text}")
    body, headers = None, {}
    for media_type, content in described.get("requestBody", {}).get("content", {}).items():
        value = generator.generate(content["schema"])
        value = generator.mutate(value) if chance() < 0.25 else value
        body = as_json(value)
        if chance() < 0.1:
            body, headers = generator.corrupt(body)
        elif media_type.startswith("multipart"):
            body = as_form(value, generator)
    url = URL(f"{client.rest_url}{path}?{'&'.join(query)}", encoded=True)
    return {"url": url, "data": body, "headers": client.headers | headers}


async def test_rest(served, length, figures):
    client, refill = served
    document = await client.ok("openapi.json")
    generator = RequestGenerator(random.Random(6), document["components"]["schemas"])
    # A generated config could aim the daemon at a real provider.
    del document["paths"]["/v1/embedding-configs"]["post"]
    statuses = Counter()
    for _ in range(length(quick=6, full=300)):
        await refill()
        routes = [
            (path, method, described)
            for path, methods in document["paths"].items()
            for method, described in methods.items()
        ]
        for path, method, described in generator.random.sample(routes, len(routes)):
            request = rest_request(client, path, described, generator)
            async with client.session.request(method, **request) as response:
                is_endless = response.content_type == "text/event-stream"
                body = await (response.content.readany() if is_endless else response.read())
            assert response.status < 500 or EXCUSED in body, (method, request, body)
            assert response.status != 401 or "password" in str(request) or "login" in path
            statuses[response.status] += 1
    figures(rest_requests=statuses.total(), by_status=dict(sorted(statuses.items())))
    assert statuses[200] > statuses.total() / 4, "most never got past the first check"


def mcp_request(tool, generator):
    chance = generator.random.random
    arguments = generator.generate(tool["inputSchema"])
    if chance() < 0.25:
        arguments = generator.mutate(arguments)
    params = {"name": tool["name"], "arguments": arguments}
    if chance() < 0.5:
        message, headers = wire.request("tools/call", params), {}
    else:
        message = wire.stateless("tools/call", params)
        headers = wire.mirrored_headers(message)
    body = as_json(generator.mutate(message) if chance() < 0.1 else message)
    if chance() < 0.05:
        body, more = generator.corrupt(body)
        headers |= more
    return body, headers


async def test_tools(served, length, figures):
    client, refill = served
    tools = (await client.rpc("tools/list"))["result"]["tools"]
    generator = RequestGenerator(random.Random(6))
    outcomes = Counter()
    for _ in range(length(quick=10, full=500)):
        await refill()
        for tool in generator.random.sample(tools, len(tools)):
            body, headers = mcp_request(tool, generator)
            response = await client.send("POST", f"{client.mcp_url}/mcp", body, headers=headers)
            assert response.status < 500, (body, response.body)
            assert INTERNAL_ERROR not in response.body, (body, response.body)
            is_done = b'"structuredContent":' in response.body
            outcomes["done" if is_done else "refused"] += 1
    figures(tool_calls=outcomes.total(), by_outcome=dict(outcomes))
    assert outcomes["done"] > outcomes.total() / 4, "most never got past the first check"


async def test_malformed_http_is_never_a_server_error(served, length, figures):
    client, _ = served
    generator = RequestGenerator(random.Random(6))
    rounds = length(quick=100, full=5000)
    for _ in range(rounds):
        url, path = generator.random.choice(
            [(client.rest_url, "/v1/fts"), (client.mcp_url, "/mcp")]
        )
        head = (
            f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: {client.headers['Authorization']}"
        )
        framing = generator.random.choice(
            [
                "Content-Length: 2\r\n\r\n{}",
                "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
            ]
        )
        request, _ = generator.corrupt(f"{head}\r\n{framing}".encode())
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        writer.write(request)
        writer.write_eof()
        try:
            response = await asyncio.wait_for(reader.read(), TIMEOUT)
        except ConnectionResetError:  # It hung up before it had read everything.
            response = b""
        writer.close()
        assert b" 500 " not in response[:20], request
    figures(malformed_requests=rounds)
