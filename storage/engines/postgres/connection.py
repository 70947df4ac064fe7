"""A connection on which PostgreSQL takes and gives the same values as SQLite."""

import hashlib
import ssl
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import urlsplit

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from storage.engines.engine import Parameters, Row
from storage.engines.postgres.failures import PATIENCE_SECONDS, explaining_failure, unreachable
from storage.errors import Unavailable, Unreachable

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Raw: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

# Not as parameters of the connection, most of which PgBouncer refuses.
_SETTINGS = """
    SET jit = off; -- Compiling takes longer than any statement of ours.
    SET idle_in_transaction_session_timeout = '30s'; -- In case one connection alone is cut off.
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';"""
_CACHED_STATEMENT_LENGTH = 4000


class Connection:
    def __init__(self, raw: "Raw | PoolConnectionProxy[asyncpg.Record]") -> None:
        self.raw = raw

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        with explaining_failure():
            return list(map(tuple, await self.raw.fetch(_numbered(sql), *parameters)))

    async def execute(self, sql: str, parameters: Parameters = ()) -> None:
        """Without parameters, it takes several statements in one round trip."""
        with explaining_failure():
            await self.raw.execute(_numbered(sql), *parameters)

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None:
        if rows:
            with explaining_failure():
                await self.raw.executemany(_numbered(sql), rows)


async def connect(url: str) -> Raw:
    return (await find_primary(url))[0]


async def find_primary(url: str) -> tuple[Raw, str]:
    """Also its own URL. asyncpg would spend all its time on a first host that is silent."""
    hosts = urlsplit(url).netloc.rpartition("@")[2]
    start = url.index("://") + len("://") + len(urlsplit(url).netloc) - len(hosts)
    *earlier, last = (url[:start] + each + url[start + len(hosts) :] for each in hosts.split(","))
    for each in earlier:
        with suppress(Unreachable):
            return await connect_as("mddbd", each), each
    return await connect_as("mddbd", last), last


async def connect_as(name: str, url: str) -> Raw:
    """The name is the one that `pg_stat_activity` shows."""
    with explaining_failure():
        try:
            raw = await asyncpg.connect(
                url,
                timeout=PATIENCE_SECONDS,
                target_session_attrs=SessionAttribute.primary,
                server_settings={"application_name": name},
            )
        except ssl.SSLCertVerificationError:  # It is a `ValueError` too.
            raise unreachable("its certificate does not meet the URL's sslmode") from None
        except ValueError:  # Its text may quote the password.
            raise Unavailable("the URL of PostgreSQL is malformed: check its options") from None
        try:
            await raw.execute(_SETTINGS, timeout=PATIENCE_SECONDS)
            await raw.set_type_codec(
                "text", schema="pg_catalog", format="binary", encoder=_escaped, decoder=_unescaped
            )
            # A sum of integers is of this type, and we ask for no fractions.
            await raw.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=int)
        except BaseException:
            raw.terminate()
            raise
    return raw


def lock_key(schema: str, name: str) -> int:
    """Advisory locks and channels belong to a database, whose schemas may each hold a store."""
    return int.from_bytes(hashlib.sha256(f"mddbd/{schema}/{name}".encode()).digest()[:8]) >> 1


def _escaped(text: str) -> bytes:
    """PostgreSQL's text cannot hold NUL. This spelling keeps the order of texts, and prefixes."""
    return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def _unescaped(data: bytes) -> str:
    return data.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1").decode()


def _numbered(sql: str) -> str:
    return (_cached if len(sql) <= _CACHED_STATEMENT_LENGTH else _with_numbers)(sql)


def _with_numbers(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))


_cached = lru_cache(maxsize=1024)(_with_numbers)
