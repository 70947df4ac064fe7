"""The table `git_attributions`: the commit that a revision, or a deletion, belongs to."""

from collections.abc import Iterable, Mapping

from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.git.history import GitCommit

_IS_ORPHAN = """NOT EXISTS (SELECT 1 FROM revisions r WHERE r.revision = git_attributions.revision)
    AND NOT EXISTS (SELECT 1 FROM changes WHERE position = git_attributions.revision)"""


async def load(database: Reader, positions: Iterable[int]) -> dict[int, GitCommit]:
    """Return the commits of those revisions or changes that have one."""
    commits = {}
    for chunk in in_chunks(list(positions)):
        rows = await database.fetch(
            f"""SELECT revision, hash, author, at, message FROM git_attributions
            WHERE revision IN ({placeholders(chunk)})""",
            chunk,
        )
        commits.update({position: GitCommit(*commit) for position, *commit in rows})
    return commits


async def save(transaction: Transaction, commits: Mapping[int, GitCommit]) -> None:
    """Attribute revisions or changes, by position.

    One that was read from a file takes the commit's author and time. One that was written through
    the API keeps its own.
    """
    new = commits.items()
    await transaction.execute_many(
        "INSERT INTO git_attributions VALUES (?, ?, ?, ?, ?)",
        [(position, *commit) for position, commit in new],
    )
    await transaction.execute_many(
        """UPDATE documents SET updated_at = ?,
            added_at = CASE WHEN added_at > ? THEN ? ELSE added_at END
        WHERE revision = ? AND number =
            (SELECT document FROM revisions WHERE revision = ? AND transport = 'watch')""",
        [(commit.at, commit.at, commit.at, position, position) for position, commit in new],
    )
    await transaction.execute_many(
        """UPDATE revisions SET author = ?, at = ?, transport = 'git'
        WHERE revision = ? AND transport = 'watch'""",
        [(commit.author, commit.at, position) for position, commit in new],
    )
    await transaction.execute_many(
        """UPDATE changes SET author = ?, transport = 'git'
        WHERE position = ? AND transport = 'watch'""",
        [(commit.author, position) for position, commit in new],
    )


async def find_attributable(database: Reader, commits: Mapping[int, GitCommit]) -> dict[int, bool]:
    """Select the existing revisions that lack a commit, and could belong to the one given.

    Each comes with whether it was read from a file. One from the API must not be newer than the
    commit, as a change of only the meta would be.
    """
    selected = {}
    for chunk in in_chunks(list(commits)):
        for revision, transport, at in await database.fetch(
            f"""SELECT revision, transport, at FROM revisions r
            WHERE revision IN ({placeholders(chunk)})
            AND NOT EXISTS (SELECT 1 FROM git_attributions a WHERE a.revision = r.revision)""",
            chunk,
        ):
            if transport == "watch" or at <= commits[revision].at:
                selected[revision] = transport == "watch"
    return selected


async def list_unattributed(database: Reader, collection: str) -> list[str]:
    """Return the keys of the live documents whose current revision has no commit."""
    rows = await database.fetch(
        """SELECT key FROM documents d WHERE collection = ? AND deleted_at IS NULL
        AND NOT EXISTS (SELECT 1 FROM git_attributions a WHERE a.revision = d.revision)""",
        (collection,),
    )
    return [key for (key,) in rows]


async def has_orphans(database: Reader) -> bool:
    """Whether any attribution has outlived both its revision and its change."""
    return bool(await database.fetch(f"SELECT 1 FROM git_attributions WHERE {_IS_ORPHAN} LIMIT 1"))


async def delete_orphans(transaction: Transaction) -> None:
    await transaction.execute(f"DELETE FROM git_attributions WHERE {_IS_ORPHAN}")
