import aiohttp
import jwt
import pytest

from storage.auth import revoked_tokens
from tests.support.accounts import AUTH, SECRET, log_in, register
from tests.support.client import restore
from tests.support.events import following
from tests.support.storage import query


async def log_out(client):
    return (await client.rest("auth/logout", method="POST")).status


async def statuses(*clients):
    return [(await client.rest("auth/me")).status for client in clients]


def token_of(client):
    return client.headers["Authorization"].split()[1]


async def test_only_that_token_stops_working_in_every_process_and_its_streams_end(start):
    owner, guest = await start(**AUTH), await start(**AUTH, api_mode="read")
    leaving, staying = await log_in(guest), await log_in(owner)
    elsewhere = owner.using(token_of(leaving))
    async with following(elsewhere) as ended, following(staying) as kept:
        assert await log_out(leaving) == 200
        respelled = owner.using(token_of(leaving) + "=")
        assert await statuses(leaving, elsewhere, respelled, staying) == [401, 401, 401, 200]
        assert "signed out" in (await elsewhere.rpc("ping"))["error"]["message"]
        with pytest.raises(aiohttp.ClientError):
            await ended.response.content.read()
        await staying.add()
        assert await kept.next()


async def test_neither_a_restore_nor_a_restart_undoes_it(start):
    server = await start(**AUTH)
    leaving, staying = await log_in(server), await log_in(server)
    await staying.ok("backup", to="before.db")
    await log_out(leaving)
    await restore(staying, "before.db", accounts=True)
    await server.stop()
    server = await start(**AUTH)
    assert await statuses(*(server.using(token_of(c)) for c in (leaving, staying))) == [401, 200]


async def test_a_key_is_not_signed_out(start):
    admin = await log_in(await start(**AUTH))
    key = admin.using((await admin.ok("auth/api-key", description="agent"))["key"])
    assert (await log_out(key), await statuses(key)) == (400, [200])


async def test_the_record_is_bounded_and_no_token_comes_back(start, tmp_path, monkeypatch, clock):
    monkeypatch.setattr(revoked_tokens, "MAX_PER_USER", 3)
    admin = await log_in(await start(**AUTH))
    claims = jwt.decode(token_of(await register(admin)), SECRET, ["HS256"])
    *old, newest = (
        admin.using(jwt.encode(claims | {"exp": claims["exp"] + n}, SECRET)) for n in range(7)
    )
    assert [await log_out(client) for client in old] == [200] * 6
    assert await statuses(*old, newest, admin) == [401] * 6 + [200, 200]
    count = "SELECT count(*) FROM revoked_tokens"
    assert query(tmp_path / "test.db", count) == [(3,)]

    clock[0] = claims["exp"] + 10
    await log_out(admin)
    assert query(tmp_path / "test.db", count) == [(1,)]
