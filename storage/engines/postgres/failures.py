"""PostgreSQL's errors, as the store's failures. No message names a host, a user or a password."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from storage.errors import Failure, TooLarge, Unavailable, Unreachable

PATIENCE_SECONDS = 5
"""A server that takes longer to connect, or to answer the lifeline, counts as gone."""

_LOST = "the connection was lost"
_REASONS: dict[type[Exception], str] = {
    TimeoutError: f"it gave no answer within {PATIENCE_SECONDS} seconds",
    socket.gaierror: "its host's name is not known",
    ssl.SSLError: "its TLS does not meet the URL's sslmode",
    asyncpg.InvalidAuthorizationSpecificationError: "it refuses the URL's user or password",
    asyncpg.InvalidCatalogNameError: "it has no database of the URL's name",
    asyncpg.TooManyConnectionsError: "it has no connection to spare (max_connections)",
    asyncpg.TargetServerAttributeNotMatched: "only a standby answers",
    asyncpg.QueryCanceledError: "it cancelled the statement",
    asyncpg.OperatorInterventionError: "it is starting or stopping",
    asyncpg.IdleInTransactionSessionTimeoutError: _LOST,
    asyncpg.PostgresConnectionError: _LOST,
    asyncpg.InternalClientError: _LOST,
    asyncpg.InterfaceError: _LOST,
}
_FAULTS_OF_THE_SERVER: tuple[type[Exception], ...] = (OSError, asyncpg.PostgresError, *_REASONS)
_FAULTS_OF_OURS = (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError, ValueError)


@contextmanager
def explaining_failure() -> Iterator[None]:
    try:
        yield
    except _FAULTS_OF_OURS:
        raise
    except _FAULTS_OF_THE_SERVER as error:
        raise _failure_of(error) from error


def unreachable(reason: str = _LOST) -> Unreachable:
    return Unreachable(f"PostgreSQL cannot be reached: {reason}", retry_after=1)


def _failure_of(error: Exception) -> Failure:
    for kind, reason in _REASONS.items():
        if isinstance(error, kind):
            return unreachable(reason)
    if isinstance(error, OSError):
        return unreachable(os.strerror(error.errno).lower() if error.errno else "no host answers")
    if isinstance(error, asyncpg.ProgramLimitExceededError):
        return TooLarge("a name is too long for PostgreSQL to index: shorten it")
    # The rest of its text may quote a row.
    return Unavailable(f"PostgreSQL refuses: {str(error).splitlines()[0]}")
