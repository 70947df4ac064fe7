"""The denylist of login tokens that were signed out. An entry is kept until its token expires.

A user's list is bounded. While it is full, every token of that user that expires no later than its
first entry counts as revoked, so an entry that was dropped to make room never comes back to life.
"""

from storage.db.engine import Reader, Transaction

MAX_PER_USER = 1000


async def revoke(
    transaction: Transaction, user_name: str, token_id: str, expires_at: int, now: int
) -> None:
    await transaction.execute("DELETE FROM revoked_tokens WHERE expires_at <= ?", (now,))
    await transaction.execute(
        "INSERT INTO revoked_tokens VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        (user_name, token_id, expires_at),
    )
    await transaction.execute(
        """DELETE FROM revoked_tokens WHERE user_name = ? AND id NOT IN
        (SELECT id FROM revoked_tokens WHERE user_name = ? ORDER BY expires_at DESC LIMIT ?)""",
        (user_name, user_name, MAX_PER_USER),
    )


async def is_revoked(database: Reader, user_name: str, token_id: str, expires_at: int) -> bool:
    [(count, earliest, matches)] = await database.fetch(
        """SELECT count(*), min(expires_at), count(CASE WHEN id = ? THEN 1 END)
        FROM revoked_tokens WHERE user_name = ?""",
        (token_id, user_name),
    )
    return bool(matches or (count >= MAX_PER_USER and expires_at <= earliest))
