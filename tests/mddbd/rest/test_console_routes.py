"""The console's static files, and the routes that it uses, which any client may call."""

import pytest

from tests.support.accounts import PASSWORD


async def test_the_files_need_no_credential_and_are_cached_by_etag(start):
    auth = {"auth_enabled": True, "auth_jwt_secret": "s" * 32, "auth_admin_password": PASSWORD}
    client = await start(**auth, rate_limit_enabled=True, rate_limit_requests=1, rate_limit_burst=0)
    page = await client.send("GET", f"{client.rest_url}/")
    assert b'data-sign-in="true"' in page.body
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert policy.endswith("connect-src 'self' 127.0.0.1:*")
    url = f"{client.rest_url}/console/main.js"
    script = await client.send("GET", url, headers={"Host": "a; script-src *"})
    assert script.headers["Content-Security-Policy"].endswith("connect-src 'self'")
    again = await client.send("GET", url, headers={"If-None-Match": script.headers["ETag"]})
    assert (script.status, again.status) == (200, 304)


async def test_only_the_consoles_files_are_served_and_it_can_be_disabled(start):
    client = await start()
    for path in ("/console/../serving.py", "/console/%2e%2e/serving.py", "/console/types.d.ts"):
        assert (await client.send("GET", client.rest_url + path)).status == 404
    disabled = await start(console_enabled=False)
    assert (await disabled.send("GET", f"{disabled.rest_url}/")).status == 404


async def test_the_frames_are_sandboxed_and_only_the_known_mermaid_is_served(client, monkeypatch):
    frames = f"{client.rest_url}/console/frames"
    for name in ("diagram", "image"):
        page = await client.send("GET", f"{frames}/{name}.html")
        policy = page.headers["Content-Security-Policy"]
        assert policy.startswith("sandbox allow-scripts; default-src 'none';")
    assert (await client.send("GET", f"{frames}/mermaid.js")).status == 200
    monkeypatch.setattr("mddbd.console.serving._MERMAID_SHA256", "0" * 64)
    assert (await client.send("GET", f"{frames}/mermaid.js")).status == 404


async def test_browsing_pages_through_folders_and_then_documents(client):
    for key in ("a/1", "a/2", "b/c/1", "b/d", "é/1", "x", "y", "z"):
        await client.add(key)
    await client.add("x", lang="de")
    for limit in (1, 2, 3, 7, 8):
        found, offset = [], 0
        while offset is not None:
            page = await client.ok("browse", collection="notes", limit=limit, offset=offset)
            found += [(folder["keyPrefix"], folder["documentCount"]) for folder in page["folders"]]
            found += [document["key"] for document in page["documents"]]
            offset = page.get("nextOffset")
        assert found == [("a/", 2), ("b/", 2), ("é/", 1), "x", "x", "y", "z"]
    inner = await client.ok("browse", collection="notes", keyPrefix="b/")
    assert (inner["folders"][0]["keyPrefix"], inner["documents"][0]["key"]) == ("b/c/", "b/d")


@pytest.mark.parametrize("encode", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
async def test_rendering(client, encode):
    text = "---\na: b\n---\n# One {#first}\n\n[[a b|c]] <b onclick=x>d</b>[^1]\n\n[^1]: e\n"
    rendered = await client.ok("render", contentMd=encode(text))
    assert rendered["html"].startswith(
        '<h1>One</h1>\n<p><a href="a%20b" rel="noopener noreferrer">c</a> <b>d</b>'
    )
    assert '<li id="md-fn:1"><p>e ' in rendered["html"]
    heading = {"level": 1, "text": "One", "name": "One", "anchors": ["first", "one"], "line": 4}
    heading["index"] = 0
    assert rendered["headings"] == [heading]


async def test_a_slow_render_times_out(start):
    client = await start(convert_timeout="200ms")
    assert (await client.rest("render", {"contentMd": "<div>" * 400_000})).status == 504
