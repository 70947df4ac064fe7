from storage.auth import api_keys
from storage.auth.accounts import Credential
from storage.auth.permissions import UNSCOPED


async def test_a_key_ends_at_its_expiry_although_it_was_admitted_before(store, clock):
    made = await store.accounts.change(
        lambda transaction, now: api_keys.create_own(transaction, "ci", [UNSCOPED], now, now + 60)
    )
    credential = Credential(made.key.hash)
    clock.now = made.key.expires_at - 1
    assert (await store.accounts.admit(credential)).principal.name == "key:ci"
    clock.now = made.key.expires_at
    assert await store.accounts.admit(credential) is None
