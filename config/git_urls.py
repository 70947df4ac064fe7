"""The value of `--git`: a repository's URL with an optional ref and subfolder, as in Docker.

No error quotes the value, since it may hold a credential.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, SecretStr

from config.values import parse_named_values

_HOST = r"(?:\[[0-9a-fA-F:.]+\]|\w[\w.-]*)"
_USER = r"(?:\w[\w.+-]*@)"
_HTTP_URL = re.compile(rf"(https?://)(?:([^/]*)@)?({_HOST}(?::\d+)?(?:/[^?@\s]*)?)")
_OTHER_URL = re.compile(rf"(?:ssh://{_USER}?|git://){_HOST}(?::\d+)?/(?!-).+|file:///.+")
_SCP_ADDRESS = re.compile(rf"{_USER}?{_HOST}:(?![-:]|//)[^@]+")
_PINNED_URL = re.compile(r"((?:\w+://[^/]*|(?!\w+://)[^/]*)/[^@]*\.git)@([^@]+)")
"""pip's spelling, `URL.git@REF`. The @ is in the path, so it cannot be part of a credential."""
_BAD_REF_NAME = re.compile(r"^[-+/.]|[\s~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|^@$")


@dataclass(frozen=True, slots=True)
class GitUrl:
    url: str
    """The repository, without any credential. A local path is absolute."""
    ref: str
    subfolder: str
    credential: tuple[str, str] | None = field(repr=False)
    """The user name and the password. A token may be either."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `URL`, `URL#REF`, `URL#REF:FOLDER` or `URL#:FOLDER`. Raises `ValueError`."""
        if not text.isprintable():
            raise ValueError("Input should have no control characters, and be valid UTF-8")
        location, _, fragment = text.partition("#")
        if not fragment and (pinned := _PINNED_URL.fullmatch(location)):
            location, fragment = pinned.groups()
        ref, _, subfolder = fragment.partition(":")
        names = [name for name in subfolder.split("/") if name not in ("", ".")]
        if ref and not is_ref_name(ref):
            raise ValueError("Input should have the name of a branch or a tag after #")
        if any(name.casefold() in ("..", ".git") for name in names):
            raise ValueError("Input should name a folder inside the repository after #REF:")
        url, credential = _parse_location(location, fragment)
        return cls(url, ref, "/".join(names), credential)

    def __str__(self) -> str:
        fragment = self.ref + (self.subfolder and f":{self.subfolder}")
        return self.url + (fragment and f"#{fragment}")


def is_ref_name(name: str) -> bool:
    """Whether git allows the name for a branch, and could not take it for an option."""
    return name.isprintable() and not _BAD_REF_NAME.search(name)


def _parse_location(location: str, fragment: str) -> tuple[str, tuple[str, str] | None]:
    http = _HTTP_URL.fullmatch(location)
    # A # in a password would leave the start of it as the host, and the real host in the fragment.
    if http and ("/" in http[3] or "@" not in fragment):
        username, _, password = map(unquote, (http[2] or "").partition(":"))
        if (username + password).isprintable():
            return http[1] + http[3], (username, password) if http[2] else None
    elif _OTHER_URL.fullmatch(location) or _SCP_ADDRESS.fullmatch(location):
        return location, None
    elif location and not location.startswith("-") and ":" not in location.partition("/")[0]:
        return os.path.abspath(os.path.expanduser(location)), None  # noqa: PTH100, PTH111
    raise ValueError(
        "Input should be an https, http, ssh, git or file URL, user@host:path, or a path. Only "
        "http and https take a password, with any of @ / ? # in it percent-encoded"
    )


def _check_url(url: SecretStr) -> SecretStr:
    """Validate a URL, and make a path absolute, since the owner may run in another directory."""
    parsed = GitUrl.parse(url.get_secret_value())
    return url if parsed.credential else SecretStr(str(parsed))


def _check_collection_name(name: str) -> str:
    if "://" in name or not name.isprintable():
        raise ValueError("Input should start with a collection's name, as NAME=URL")
    return name


def _check_push_branch(branch: str) -> str:
    branch = branch.removeprefix("refs/heads/")
    if not branch or not is_ref_name(branch):
        raise ValueError("Input should be the name of a branch")
    return branch


NamedGitUrls = Annotated[
    Mapping[
        Annotated[str, AfterValidator(_check_collection_name)],
        Annotated[SecretStr, AfterValidator(_check_url)] | None,
    ],
    BeforeValidator(partial(parse_named_values, kind="url", example="docs=https://host/docs.git")),
]
PushBranch = Annotated[str, AfterValidator(_check_push_branch)]
