"""Value types for settings that pydantic lacks, such as listen addresses and durations."""

import ipaddress
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr

_HOST_NAME = r"(?:[A-Za-z0-9_-]{1,63}(?:\.|(?=:)))*"
_ADDRESS = re.compile(rf"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>{_HOST_NAME})):(?P<port>[0-9]+)")
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)")
_FOLDER_SEPARATOR = re.compile(r"(?<!\\),(?=[^,=/]+=)")
_POSTGRES_URL = re.compile(
    r"postgres(ql)?://([^@/?#\[\]]*@)?((\[[0-9a-fA-F:.]+\]|[\w.%-]*+)(:[0-9]++)?,?)*+([/?][^@#]*)?",
    re.ASCII,
)
_PUBLIC_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>\[[0-9a-f:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?"
    r"(?P<path>(/[\w.~-]+)*)/?",
    re.ASCII | re.IGNORECASE,
)
_DEFAULT_PORTS = {"http": "80", "https": "443"}
_IDENTIFYING_OPTIONS = ("host", "port", "dbname", "database", "service", "search_path", "schema")
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_PORT = 65535
_UNIX = "unix:"


class ListenAddress(NamedTuple):
    """A TCP host and port, or a Unix socket."""

    host: str
    """The host, empty for all interfaces. `unix:PATH` names a Unix socket, which has no port."""
    port: int
    """The port, or 0 for any free port."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if str(text).startswith(_UNIX) and text != _UNIX:
            return cls(str(text), 0)
        match = _ADDRESS.fullmatch(str(text))
        if match is None or int(match["port"]) > _MAX_PORT:
            raise ValueError("Input should be host:port, or :port for all interfaces, or unix:path")
        return cls(match["ipv6"] or match["name"], int(match["port"]))

    @property
    def socket_path(self) -> Path | None:
        return _expand_home(self.host.removeprefix(_UNIX)) if self.host.startswith(_UNIX) else None

    @property
    def is_local(self) -> bool:
        return self.socket_path is not None or is_loopback(self.host)

    def __str__(self) -> str:
        if self.socket_path:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def escape_undecodable(text: str) -> str:
    """Escape the bytes of a file name or a variable that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def without_credentials(url: str) -> str:
    """Reduce a PostgreSQL URL to the parts that identify the database."""
    scheme, authority, path, query, _ = urlsplit(url)
    pairs = [(name, value) for name, value in parse_qsl(query) if name in _IDENTIFYING_OPTIONS]
    options = urlencode(pairs, safe="/")
    return f"{scheme}://{authority.rpartition('@')[2]}{path}{options and '?'}{options}"


def validate_postgres_url(url: str) -> str:
    """Return a valid PostgreSQL URL. The error never quotes it, since it may hold a password."""
    if not _POSTGRES_URL.fullmatch(url):
        raise ValueError(
            "Input should be postgresql://user:password@host:port/database, with any of @ / ? # "
            "[ ] in the password percent-encoded"
        )
    return url


def _parse_public_url(text: str) -> str:
    """Normalize a base URL. That of the MCP endpoint is accepted too, since users know it best."""
    match = _PUBLIC_URL.fullmatch(text.strip())
    if match is None or int(match["port"] or 0) > _MAX_PORT:
        raise ValueError("Input should be a URL such as https://docs.example.com, with no query")
    scheme, host = match["scheme"].lower(), match["host"].lower()
    if scheme == "http" and not is_loopback(host.strip("[]")):
        raise ValueError("Input should start with https://, which OAuth requires beyond loopback")
    port = "" if match["port"] in (None, _DEFAULT_PORTS[scheme]) else f":{match['port']}"
    return f"{scheme}://{host}{port}{match['path'].removesuffix('/mcp')}"


def check_secure_url(url: str) -> str:
    """Return a URL that is safe for secrets: one that uses HTTPS, or stays on this machine."""
    parts = urlsplit(url)
    is_secure = parts.scheme == "https" or (
        parts.scheme == "http" and is_loopback(parts.hostname or "")
    )
    if not (is_secure and parts.hostname and parts.port != 0 and url.isprintable()):
        raise ValueError("Input should be a URL that starts with https://, or http:// on loopback")
    if "@" in parts.netloc or parts.fragment:
        raise ValueError("Input should be a URL with no user or fragment")
    return url


def _expand_home(path: Path | str) -> Path:
    """Expand `~`, which no shell does in a settings file or an MCP client's configuration."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _parse_port(value: object) -> int:
    text = str(value).removeprefix(":")
    if not re.fullmatch("[0-9]{1,5}", text) or int(text) > _MAX_PORT:
        raise ValueError(f"Input should be a port from 0 to {_MAX_PORT}")
    return int(text)


def _parse_duration(value: object) -> float:
    text = str(value)
    if not text[-1:].isalpha():
        text += "s"
    if _DURATION_PART.sub("", text):
        raise ValueError("Input should be seconds, or a duration such as 500ms, 1h30m or 7d")
    return sum(
        float(count) * _SECONDS_PER_UNIT[unit] for count, unit in _DURATION_PART.findall(text)
    )


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def parse_named_values(value: object, *, kind: str, example: str) -> object:
    """Parse `NAME=VALUE` entries, from a list or a text with commas. An empty value gives None."""
    if isinstance(value, str):
        value = [entry.replace("\\,", ",").strip() for entry in _FOLDER_SEPARATOR.split(value)]
    if isinstance(value, list | tuple):
        pairs = [str(entry).partition("=") for entry in value]
        if not all(name and equals for name, equals, _ in pairs):
            raise ValueError(f"Input should be NAME={kind.upper()}, such as {example}")
        value = {name: folder for name, _, folder in pairs}
        if len(value) < len(set(pairs)):
            raise ValueError(f"Input should give each collection one {kind}")
    if isinstance(value, dict):
        return {name: folder or None for name, folder in value.items()}
    return value


def _parse_named_keys(value: object) -> object:
    entries = _split_commas(value)
    if not isinstance(entries, list | tuple):
        return entries
    parts = (str(entry).partition(":") for entry in entries)
    return [(key.strip(), name.strip() or f"key{n}") for n, (key, _, name) in enumerate(parts, 1)]


def _parse_prefix(value: str) -> str:
    """Decode `none` and escaped line breaks: an env file can hold no empty or multiline value."""
    return "" if value.strip() == "none" else value.replace("\\n", "\n")


Prefix = Annotated[str, Field(max_length=2000), AfterValidator(_parse_prefix)]
Listen = Annotated[ListenAddress, PlainValidator(ListenAddress.parse)]
Port = Annotated[int, PlainValidator(_parse_port)]
Duration = Annotated[float, BeforeValidator(_parse_duration), Field(ge=0, le=100 * 365 * 86400)]
Timeout = Annotated[Duration, Field(gt=0)]
PublicUrl = Annotated[str, AfterValidator(_parse_public_url)]
SecureUrl = Annotated[str, AfterValidator(check_secure_url)]
CommaSeparated = BeforeValidator(_split_commas)
FilePath = Annotated[Path, AfterValidator(_expand_home)]
PostgresUrl = Annotated[
    SecretStr, AfterValidator(lambda url: SecretStr(validate_postgres_url(url.get_secret_value())))
]
NamedFolders = Annotated[
    Mapping[str, Annotated[FilePath, AfterValidator(Path.absolute)] | None],
    BeforeValidator(partial(parse_named_values, kind="folder", example="notes=~/notes")),
]
NamedKeys = Annotated[
    tuple[tuple[Annotated[SecretStr, Field(min_length=1)], str], ...],
    BeforeValidator(_parse_named_keys),
]
