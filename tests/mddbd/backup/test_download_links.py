"""The signed links with which the console downloads a backup while authentication is on."""

from mddbd.console import downloads
from tests.support.accounts import AUTH, log_in, register


async def test_a_link_serves_one_backup_while_it_and_its_credential_last(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr(downloads, "LIFETIME_SECONDS", 600)
    admin = await log_in(await start(**AUTH))
    await admin.ok("backup", to="a b.db")
    signing = f"{admin.rest_url}/console/download-token/a%20b.db"

    async def sign(signer=admin):
        response = await signer.send("POST", signing)
        return response.json["token"], response.headers["Set-Cookie"].partition(";")[0]

    async def follow(token, cookie):
        url, options = f"{admin.rest_url}/console/download", {"headers": {"Cookie": cookie}}
        return await admin.using(None).send("GET", url, params={"token": token}, **options)

    assert (await admin.using(None).send("POST", signing)).status == 401
    ann = await register(admin)
    assert (await ann.send("POST", signing)).status == 403
    token, cookie = await sign()
    assert (await follow(token, cookie)).body == (tmp_path / "backups" / "a b.db").read_bytes()
    [event] = (await admin.ok("audit", action="download_backup"))["events"]
    assert (event["actor"], event["detail"]) == ("admin", 'name="a b.db"')
    assert (await admin.using(token).rest("backups")).status == 401
    await admin.ok("auth/permissions", username="ann", collection="*", admin=True)
    anns_token, anns_cookie = await sign(ann)
    await admin.ok("auth/permissions", username="ann", collection="*", read=True)
    assert (await follow(anns_token, anns_cookie)).status == 403
    for other_cookie in ("other=1", anns_cookie):
        assert (await follow(token, other_cookie)).status == 401
    for invalid in ("", "żółw", token[:-8]):
        assert (await follow(invalid, cookie)).status == 401
    monkeypatch.setattr(downloads, "LIFETIME_SECONDS", -1)
    assert (await follow(*await sign())).status == 401
    await admin.rest("auth/logout", {})
    assert (await follow(token, cookie)).status == 401
