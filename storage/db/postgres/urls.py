"""Translating a PostgreSQL URL, as libpq and managed services write it, into one for asyncpg.

asyncpg sends any parameter that it does not know to the server as a setting. So each known client
parameter is translated here, ignored if it only tunes another client, or refused by name.
"""

import configparser
import os
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from storage.errors import Unavailable

_IGNORED = (
    # mddbd names its connections, sends its own heartbeat, and uses only the primary, in UTF-8.
    *("application_name", "fallback_application_name", "client_encoding", "load_balance_hosts"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("sslcompression", "max_protocol_version"),
    # Pool settings of Prisma and node-postgres, and labels of pooled URLs. A pooler is probed.
    *("connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"),
    *("max_connection_lifetime", "max_idle_connection_lifetime", "uselibpqcompat"),
    *("pgbouncer", "pool", "supa"),
)

_SUPPORTED_VALUES: dict[str, tuple[str, ...]] = {
    "channel_binding": ("disable", "prefer", "require"),
    "gssdelegation": ("0",),
    "gssencmode": ("disable", "prefer"),
    "hostaddr": (),
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "off", "no"),
    "require_auth": (),
    "requirepeer": (),
    "requiressl": ("0", "1"),
    "ssl": ("0", "false", "1", "true", "require"),
    "sslaccept": ("accept_invalid_certs", "strict"),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslidentity": (),
    "sslsni": ("1",),
    "target_session_attrs": ("any", "primary", "read-write", "prefer-standby"),
}
"""The accepted values of parameters that are handled here, and not passed on to asyncpg."""

_ENVIRONMENT_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "requiressl": "PGREQUIRESSL",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
"""Parameters that libpq also takes from a service file or from the environment."""

_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


class ConnectOptions(NamedTuple):
    """A parsed URL: the DSN for asyncpg, and the options that mddbd applies itself."""

    dsn: str
    timeout: int | None
    search_path: str | None
    """The search path. It is set after connecting, since PgBouncer refuses it at startup."""
    needs_read_write: bool
    replaces_channel_binding: bool
    """Whether the certificate is verified in place of channel binding, which asyncpg lacks."""


def parse_url(url: str) -> ConnectOptions:
    """Parse a URL, or raise `Unavailable`. No message quotes a value, which might be a password."""
    base, _, query = url.partition("?")
    given = dict(parse_qsl(query))
    parameters = _load_defaults(given.get("service")) | given
    for name in _IGNORED:
        parameters.pop(name, None)
    handled = {name: parameters.pop(name) for name in _SUPPORTED_VALUES if name in parameters}
    for name, value in handled.items():
        if value not in (supported := _SUPPORTED_VALUES[name]):
            suggestion = f"use {' or '.join(supported)}" if supported else "remove it"
            raise Unavailable(f"mddbd cannot honour the PostgreSQL parameter {name}: {suggestion}")

    binds_channel = handled.get("channel_binding") == "require"
    if binds_channel and _may_use_a_socket(base, parameters):
        raise Unavailable("channel_binding=require needs TLS: name a host, not a Unix socket")
    if (
        binds_channel
        or handled.get("sslaccept") == "strict"
        or parameters.get("sslrootcert") == "system"
    ):
        _require_mode(parameters, "verify-full")
    elif handled.get("requiressl") == "1" or handled.get("ssl") in ("1", "true", "require"):
        _require_mode(parameters, "require")
    _choose_authorities(parameters)

    timeout = _parse_timeout(parameters.pop("connect_timeout", "0"))
    schema = parameters.pop("schema", "").replace('"', '""')
    search_path = parameters.pop("search_path", f'"{schema}"' if schema else None)
    dsn = f"{base}?{urlencode(parameters)}" if parameters else base
    needs_read_write = handled.get("target_session_attrs") == "read-write"
    return ConnectOptions(dsn, timeout, search_path, needs_read_write, binds_channel)


def _load_defaults(service: str | None) -> dict[str, str]:
    defaults = {name: os.environ.get(variable) for name, variable in _ENVIRONMENT_VARIABLES.items()}
    if service:
        services = configparser.ConfigParser(interpolation=None)
        try:
            services.read(os.environ.get("PGSERVICEFILE") or _home_path(".pg_service.conf"))
        except (configparser.Error, UnicodeError):
            raise Unavailable("the PostgreSQL service file is malformed") from None
        defaults = {name: services.get(service, name, fallback=defaults[name]) for name in defaults}
    return {name: value for name, value in defaults.items() if value}


def _may_use_a_socket(base: str, parameters: dict[str, str]) -> bool:
    hosts = unquote(urlsplit(base).netloc.rpartition("@")[2])
    hosts = hosts or parameters.get("host") or os.environ.get("PGHOST", "")
    return any(host[:1] in ("", "/") for host in hosts.split(","))


def _require_mode(parameters: dict[str, str], minimum: str) -> None:
    mode = parameters.get("sslmode", "prefer")
    if mode == "disable":
        raise Unavailable(
            "the URL of PostgreSQL has sslmode=disable and a parameter that needs TLS: remove one"
        )
    if mode in _SSL_MODES:  # asyncpg refuses any other.
        parameters["sslmode"] = max(mode, minimum, key=_SSL_MODES.index)


def _choose_authorities(parameters: dict[str, str]) -> None:
    """Fall back on the system's certificate authorities, if the host name is verified too."""
    mode, authorities = parameters.get("sslmode"), parameters.get("sslrootcert")
    has_no_authorities = not authorities and not os.access(
        _home_path(".postgresql/root.crt"), os.F_OK
    )
    if mode in ("verify-ca", "verify-full") and (has_no_authorities or authorities == "system"):
        system = ssl.get_default_verify_paths().cafile
        if mode == "verify-ca" or not system:
            raise Unavailable(
                "PostgreSQL's certificate cannot be verified: set sslrootcert in the URL to the "
                "file of its certificate authority"
            )
        parameters["sslrootcert"] = system
    if mode in ("require", "verify-ca", "verify-full"):
        for name in ("sslrootcert", "sslcrl", "sslcert", "sslkey"):
            if name in parameters and not os.access(parameters[name], os.R_OK):
                raise Unavailable(f"the file in the PostgreSQL parameter {name} cannot be read")


def _parse_timeout(text: str) -> int | None:
    """Parse `connect_timeout`. For 0 or less, return None, which selects the default timeout.

    libpq would wait forever, which would keep a replica from trying its other hosts.
    """
    try:
        return max(int(text), 0) or None
    except ValueError:
        raise Unavailable(
            "the PostgreSQL parameter connect_timeout must be whole seconds"
        ) from None


def _home_path(name: str) -> Path:
    return Path(os.path.expanduser("~")) / name  # noqa: PTH111 (`Path.home` raises without one)
