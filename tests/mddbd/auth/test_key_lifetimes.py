"""No credential outlives the API key that created it."""

import time

import pytest

from tests.support.accounts import AUTH, PASSWORD, log_in, register

TOMORROW = int(time.time()) + 24 * 3600


@pytest.fixture
async def admin(start):
    await start()  # As a guest, so that the caller's key has to reach the owner.
    return await log_in(await start(**AUTH))


async def api_key(user, expires_at=0):
    created = await user.ok("auth/api-key", expiresAt=expires_at)
    return user.using(created["key"]), created["keyHash"]


async def create_key(client, **fields):
    return client.using((await client.ok("mcp/keys", name="agent", **fields))["key"])


async def works(client):
    return (await client.rest("auth/me")).status == 200


async def delete(client, key_hash, **query):
    response = await client.rest(f"auth/api-keys/{key_hash}", method="DELETE", params=query)
    return response.status


async def test_a_key_expires_no_later_than_the_api_key_that_created_it(admin):
    parent, _ = await api_key(admin, TOMORROW)
    for requested, given in ((0, TOMORROW), (TOMORROW + 1, TOMORROW), (TOMORROW - 1, TOMORROW - 1)):
        assert (await parent.ok("mcp/keys", name="agent", expiresAt=requested))[
            "expiresAt"
        ] == given
    assert {key["expiresAt"] for key in (await admin.ok("mcp/keys"))["keys"]} == {
        TOMORROW,
        TOMORROW - 1,
    }
    permanent, _ = await api_key(admin)
    for creator in (admin, permanent):
        assert (await creator.ok("mcp/keys", name="agent"))["expiresAt"] == 0


async def test_an_expiring_key_cannot_give_access_that_never_expires(admin):
    await register(admin, "ann")
    await admin.rest("auth/groups", {"name": "staff"})
    (expiring, _), (permanent, _) = await api_key(admin, TOMORROW), await api_key(admin)
    everything = {"collection": "*", "admin": True}
    for method, route, body in (
        ("POST", "auth/register", {"username": "bob", "password": PASSWORD}),
        ("POST", "auth/password", {"username": "ann", "password": PASSWORD}),
        ("POST", "auth/permissions", {"username": "ann"} | everything),
        ("POST", "auth/group-permissions", {"groupName": "staff"} | everything),
        ("PUT", "auth/groups/staff", {"members": ["ann"]}),
        ("POST", "auth/groups", {"name": "crew", "members": ["ann"]}),
    ):
        refused = await expiring.rest(route, body, method=method)
        assert (refused.status, "would outlast" in refused.json["error"]) == (403, True)
        assert (await permanent.rest(route, body, method=method)).status in (200, 201)
    assert (await expiring.rest("auth/groups", {"name": "empty"})).status == 201
    await expiring.ok("auth/permissions", username="ann", collection="*")
    assert (await expiring.rest("auth/groups/staff", {"members": []}, method="PUT")).status == 200


@pytest.mark.parametrize("method_of_deletion", ["by hash", "by secret", "with its user"])
async def test_deleting_an_api_key_deletes_the_keys_that_it_created(admin, method_of_deletion):
    ann = await register(admin, "ann")
    await admin.ok("auth/permissions", username="ann", collection="*", admin=True)
    created = await ann.ok("auth/api-key", description="parent")
    child, independent = await create_key(ann.using(created["key"])), await create_key(ann)
    assert await works(child)
    route, body = {
        "by hash": (f"auth/api-keys/{created['keyHash']}", None),
        "by secret": ("mcp/keys", {"key": created["key"]}),
        "with its user": ("auth/users/ann", None),
    }[method_of_deletion]
    assert (await ann.rest(route, body, method="DELETE")).status == 200
    assert (await works(child), await works(independent)) == (False, True)


async def test_rotation_transfers_the_created_keys_to_the_successor(admin):
    (old, old_hash), (new, new_hash) = await api_key(admin), await api_key(admin, TOMORROW)
    child = await create_key(old)
    assert await delete(old, old_hash, successor=new_hash) == 403
    assert await delete(admin, old_hash, successor=old_hash) == 400
    assert await delete(admin, old_hash, successor="unknown") == 404
    assert await delete(new, old_hash, successor=new_hash) == 200
    assert (await works(old), await works(child)) == (False, True)
    assert [key["expiresAt"] for key in (await admin.ok("mcp/keys"))["keys"]] == [TOMORROW]
    await delete(admin, new_hash)
    assert not await works(child)


async def test_an_expiring_key_cannot_choose_where_documents_are_embedded(admin):
    expiring, _ = await api_key(admin, TOMORROW)
    config = {"id": "mine", "provider": "ollama", "apiUrl": admin.rest_url}
    for method, route in (("POST", "embedding-configs"), ("PUT", "embedding-configs/mine")):
        assert (await expiring.rest(route, config, method=method)).status == 403
        assert (await admin.rest(route, config, method=method)).status in (200, 201)
