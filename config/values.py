"""The kinds of value that settings take, beyond those that pydantic knows."""

import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr

_HOST_NAME = r"(?:[A-Za-z0-9_-]{1,63}(?:\.|(?=:)))*"
_ADDRESS = re.compile(rf"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>{_HOST_NAME})):(?P<port>[0-9]+)")
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)")
_BEFORE_A_NAME = re.compile(r"(?<!\\),(?=[^,=/]+=)")
_POSTGRES_URL = re.compile(
    r"postgres(ql)?://([^@/?#\[\]]*@)?((\[[0-9a-fA-F:.]+\]|[\w.%-]*+)(:[0-9]++)?,?)*+([/?][^@#]*)?",
    re.ASCII,
)
_NAMING_OPTIONS = ("host", "port", "dbname", "database", "service", "search_path", "schema")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_PORT = 65535
_UNIX = "unix:"


class ListenAddress(NamedTuple):
    host: str
    """Empty for all interfaces. `unix:` and a path name a socket, for which no port counts."""
    port: int
    """0 for any free port."""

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
        return _from_home(self.host.removeprefix(_UNIX)) if self.host.startswith(_UNIX) else None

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


def without_credentials(url: str) -> str:
    """A URL of PostgreSQL, cut down to what says which database it is."""
    scheme, authority, path, query, _ = urlsplit(url)
    options = urlencode([each for each in parse_qsl(query) if each[0] in _NAMING_OPTIONS], safe="/")
    return f"{scheme}://{authority.rpartition('@')[2]}{path}{options and '?'}{options}"


def checked_postgres_url(url: str) -> str:
    """No message quotes it."""
    if not _POSTGRES_URL.fullmatch(url):
        raise ValueError(
            "Input should be postgresql://user:password@host:port/database, with any of @ / ? # "
            "[ ] in the password percent-encoded"
        )
    return url


def _from_home(path: Path | str) -> Path:
    """No shell expands the `~` in a file of settings, or in an MCP client's configuration."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _port(value: object) -> int:
    text = str(value).removeprefix(":")
    if not re.fullmatch("[0-9]{1,5}", text) or int(text) > _MAX_PORT:
        raise ValueError(f"Input should be a port from 0 to {_MAX_PORT}")
    return int(text)


def _seconds(value: object) -> float:
    text = str(value)
    if not text[-1:].isalpha():
        text += "s"
    if _DURATION_PART.sub("", text):
        raise ValueError("Input should be seconds, or a duration such as 500ms, 1h30m or 7d")
    return sum(float(count) * _SECONDS[unit] for count, unit in _DURATION_PART.findall(text))


def _split(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _named_folders(value: object) -> object:
    if isinstance(value, str):
        value = [each.replace("\\,", ",").strip() for each in _BEFORE_A_NAME.split(value)]
    if isinstance(value, list | tuple):
        pairs = [str(each).partition("=") for each in value]
        if not all(name and equals for name, equals, _ in pairs):
            raise ValueError("Input should be NAME=FOLDER, such as notes=~/notes")
        value = {name: folder for name, _, folder in pairs}
        if len(value) < len(set(pairs)):
            raise ValueError("Input should give each collection one folder")
    if isinstance(value, dict):
        return {name: folder or None for name, folder in value.items()}
    return value


def _named_keys(value: object) -> object:
    entries = _split(value)
    if not isinstance(entries, list | tuple):
        return entries
    parts = (str(each).partition(":") for each in entries)
    return [(key.strip(), name.strip() or f"key{n}") for n, (key, _, name) in enumerate(parts, 1)]


def _prefix(value: str) -> str:
    """An environment file can hold neither an empty value that counts, nor a line break."""
    return "" if value.strip() == "none" else value.replace("\\n", "\n")


Prefix = Annotated[str, Field(max_length=2000), AfterValidator(_prefix)]
Listen = Annotated[ListenAddress, PlainValidator(ListenAddress.parse)]
Port = Annotated[int, PlainValidator(_port)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=100 * 365 * 86400)]
Timeout = Annotated[Duration, Field(gt=0)]
CommaSeparated = BeforeValidator(_split)
FilePath = Annotated[Path, AfterValidator(_from_home)]
PostgresUrl = Annotated[
    SecretStr, AfterValidator(lambda url: SecretStr(checked_postgres_url(url.get_secret_value())))
]
NamedFolders = Annotated[
    Mapping[str, Annotated[FilePath, AfterValidator(Path.absolute)] | None],
    BeforeValidator(_named_folders),
]
NamedKeys = Annotated[
    tuple[tuple[Annotated[SecretStr, Field(min_length=1)], str], ...], BeforeValidator(_named_keys)
]
