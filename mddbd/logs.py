"""The log: one line for each message, with the id of its request, and never a secret."""

import json
import logging
import re
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp.http import HttpProcessingError
from aiohttp.web import RequestPayloadError
from pydantic import SecretStr

from config.settings import Settings
from mcp_endpoint import Served
from storage.auth.api_keys import OWN_PREFIX, USER_PREFIX

_HIDDEN = "[hidden]"
_SECRET_SHAPES = (
    rf"(?:{USER_PREFIX}|{OWN_PREFIX})[0-9a-f]{{32,}}",
    r"\beyJ[\w.-]{30,}",  # A JWT.
    r"(?<=api_key=)[^\s&'\"]+",
)
_SHORTEST_SECRET = 8  # A shorter one may be a word, and the gaps in the log would give it away.

_requests = logging.getLogger("mddbd.requests")


@dataclass(slots=True)
class Trace:
    """One request, as the log knows it."""

    id: str
    address: str = ""
    user_agent: str = ""
    served: Served | None = None
    """The MCP request that it carried."""
    is_over: bool = False
    """A task that the request started keeps its context, and may go on to work for others."""


TRACE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def start(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    handler.addFilter(_without_quoted_requests)
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("aiosqlite").setLevel(logging.WARNING)  # It would quote all that is stored.
    _requests.setLevel(logging.INFO)  # These lines have switches of their own.


def as_json_line(message: str, settings: Settings) -> str:
    """For what is printed and not logged, where the two will be read as one stream."""
    return Formatter(settings).format(logging.makeLogRecord({"msg": message, "levelname": "INFO"}))


def log_request(seconds: float, served: Served | None, **fields: object) -> None:
    fields["duration_ms"] = round(seconds * 1000, 2)
    if served:
        fields |= {
            "revision": served.revision,
            "mcp_method": served.method,
            "tool": served.tool,
            "outcome": served.outcome,
            "client": served.client and served.client.name,
        }
    known = {name: value for name, value in fields.items() if value not in (None, "")}
    _requests.info("request", extra={"fields": known})


class Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._is_json = settings.log_format == "json"
        self._secrets = re.compile("|".join([*map(re.escape, _secrets(settings)), *_SECRET_SHAPES]))

    def format(self, record: logging.LogRecord) -> str:
        message, trace = self._hide(record.getMessage()), TRACE.get()
        fields = dict(getattr(record, "fields", {}))
        if trace and not trace.is_over:
            fields["request_id"] = trace.id
        fields = {n: self._hide(v) if isinstance(v, str) else v for n, v in fields.items()}
        error = record.exc_info and record.exc_info[1]
        stack = [self._hide(part) for part in traceback.format_exception(error)] if error else []
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self._is_json:
            head = {"time": time, "level": record.levelname, "msg": message}
            # Unlike orjson, it takes the stray bytes of a header or a file's name.
            return json.dumps(head | fields | ({"exception": "".join(stack)} if stack else {}))
        pairs = [f"{name}={json.dumps(value)}" for name, value in fields.items()]
        line = " ".join([time, record.levelname, _on_one_line(message), *pairs])
        return "\n  ".join([line, *_lines_of(stack)])

    def _hide(self, text: str) -> str:
        return self._secrets.sub(_HIDDEN, text)


def _secrets(settings: Settings) -> list[str]:
    """The longest first, as one may begin with another."""
    values = [*(value for _, value in settings), *(key for key, _ in settings.mcp_api_keys)]
    texts = (each.get_secret_value() for each in values if isinstance(each, SecretStr))
    return sorted((each for each in texts if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def _lines_of(stack: list[str]) -> Iterator[str]:
    """A frame is the program's own text, and an exception's message may be anybody's."""
    for part in stack:
        lines = part.splitlines() if part.startswith("  File ") else [part.strip("\n")]
        yield from map(_on_one_line, lines)


def _on_one_line(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _without_quoted_requests(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line that it could not parse, which may hold a credential."""
    error = record.exc_info and record.exc_info[1]
    if isinstance(error, HttpProcessingError | RequestPayloadError):
        record.msg = f"{record.getMessage()}: it is malformed ({type(error).__name__})"
        record.args = record.exc_info = None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return record.levelno >= logging.root.level or record.name == _requests.name
