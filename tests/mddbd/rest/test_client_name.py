from tests.support.accounts import PASSWORD

NOTE = {"collection": "notes", "key": "a.md", "contentMd": "text"}


async def test_a_write_without_authentication_has_the_clients_name(either_client):
    for headers, author in [
        ({"X-Client-Name": " Night \t job", "User-Agent": "sync/1"}, "Night job"),
        ({"User-Agent": "vault-sync/1.2 (Linux)"}, "vault-sync"),
        ({"User-Agent": "python-requests/2.32"}, "anonymous"),
        ({"User-Agent": "Go-http-client/1.1"}, "anonymous"),
        ({"X-Client-Name": "x" * 500}, "x" * 64),
        ({"X-Client-Name": "ann\u202e\u200b"}, "ann"),
        ({"X-Client-Name": "key:laptop"}, "anonymous"),
        ({"X-Client-Name": "MDDBD"}, "anonymous"),
    ]:
        await either_client.rest("add", NOTE, headers=headers)
        change = (await either_client.ok("changes"))["changes"][0]
        history = await either_client.ok("revisions", collection="notes", key="a.md")
        for entry in (change, history["revisions"][0]):
            assert (entry["author"], "selfReported" in entry) == (author, author != "anonymous")


async def test_an_authenticated_client_cannot_choose_its_name(start):
    client = await start(auth_enabled=True, auth_jwt_secret="s" * 32, auth_admin_password=PASSWORD)
    login = await client.ok("auth/login", username="admin", password=PASSWORD)
    admin = client.using(login["token"])
    await admin.rest("add", NOTE, headers={"X-Client-Name": "ann"})
    [change] = (await admin.ok("changes"))["changes"]
    assert (change["author"], change.get("selfReported")) == ("admin", None)
