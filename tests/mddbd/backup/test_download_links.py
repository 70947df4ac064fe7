"""The signed links with which the console downloads a backup while authentication is on."""

from mddbd.console import downloads
from tests.support.accounts import AUTH, log_in, register


async def test_a_link_serves_one_backup_while_it_and_its_credential_last(
    start, tmp_path, monkeypatch
):
    admin = await log_in(await start(**AUTH))
    await admin.ok("backup", to="a b.db")
    signing = f"{admin.rest_url}/console/download-token/a%20b.db"

    async def sign():
        return (await admin.send("POST", signing)).json["token"]

    async def follow(token):
        return await admin.using(None).send(
            "GET", f"{admin.rest_url}/console/download", params={"token": token}
        )

    assert (await admin.using(None).send("POST", signing)).status == 401
    assert (await (await register(admin)).send("POST", signing)).status == 403
    token = await sign()
    assert (await follow(token)).body == (tmp_path / "backups" / "a b.db").read_bytes()
    [event] = (await admin.ok("audit", action="download_backup"))["events"]
    assert (event["actor"], event["detail"]) == ("admin", 'name="a b.db"')
    assert (await admin.using(token).rest("backups")).status == 401
    monkeypatch.setattr(downloads, "LIFETIME_SECONDS", -1)
    for invalid in ("", "żółw", token[:-8], await sign()):
        assert (await follow(invalid)).status == 401
    await admin.rest("auth/logout", {})
    assert (await follow(token)).status == 401
