"""The limits on accounts."""

from storage.engines.engine import Parameters, Reader
from storage.errors import Invalid, TooLarge

MAX_NAME_LENGTH = 128
MAX_DESCRIPTION_LENGTH = 1000


def check_account_name(what: str, name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise Invalid(
            f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters, with no outer spaces"
        )


def check_description(text: str) -> None:
    if len(text) > MAX_DESCRIPTION_LENGTH or "\0" in text:
        raise Invalid(f"description must be {MAX_DESCRIPTION_LENGTH:,} characters or fewer, no NUL")


async def check_count(
    database: Reader, what: str, most: int, rows: str, parameters: Parameters = ()
) -> None:
    """Call it after adding, in the transaction that it then undoes."""
    [(count,)] = await database.fetch(f"SELECT count(*) FROM {rows}", parameters)
    if count > most:
        raise TooLarge(f"the limit is {most:,} {what}: delete some first")
