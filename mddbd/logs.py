"""Logging as text or JSON: one line per message, with its request ID and with secrets redacted."""

import json
import logging
import re
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pydantic import SecretStr

from config.settings import Settings
from storage.auth.key_prefixes import STANDALONE_PREFIX, USER_PREFIX

if TYPE_CHECKING:
    from mcp_endpoint import Served

_REDACTED = "[hidden]"
_SECRET_PATTERNS = (
    rf"(?:{USER_PREFIX}|{STANDALONE_PREFIX})[0-9a-f]{{32,}}",
    r"\beyJ[\w.-]{30,}",  # A JWT.
    r"(?<=api_key=)[^\s&'\"]+",
)
_MIN_SECRET_LENGTH = 8  # A shorter secret may be a word, and redacting it would reveal it.

_request_logger = logging.getLogger("mddbd.requests")


@dataclass(slots=True)
class Trace:
    """The logging context of one request."""

    id: str
    address: str = ""
    user_agent: str = ""
    served: "Served | None" = None
    """The MCP request that the HTTP request carried, if any."""
    is_finished: bool = False
    """Whether the request has ended. A task that it started keeps this context and may live on."""


TRACE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    handler.addFilter(_filter_record)
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("aiosqlite").setLevel(logging.WARNING)  # Its debug log quotes stored data.
    _request_logger.setLevel(logging.INFO)  # Request logging has its own settings.


def as_json_line(message: str, settings: Settings) -> str:
    """Format printed output as a log record, for when stdout and stderr are read as one stream."""
    return Formatter(settings).format(logging.makeLogRecord({"msg": message, "levelname": "INFO"}))


def log_request(seconds: float, served: "Served | None", **fields: object) -> None:
    fields["duration_ms"] = round(seconds * 1000, 2)
    if served:
        fields |= {
            "revision": served.revision,
            "mcp_method": served.method,
            "tool": served.tool,
            "outcome": served.outcome,
            "client": served.client and served.client.name,
        }
    present = {name: value for name, value in fields.items() if value not in (None, "")}
    _request_logger.info("request", extra={"fields": present})


class Formatter(logging.Formatter):
    """Formats records as text or JSON, redacts secrets, and prevents log injection."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._is_json = settings.log_format == "json"
        self._secrets = re.compile(
            "|".join([*map(re.escape, _list_secrets(settings)), *_SECRET_PATTERNS])
        )

    def format(self, record: logging.LogRecord) -> str:
        message, trace = self._redact(record.getMessage()), TRACE.get()
        fields = dict(getattr(record, "fields", {}))
        if trace and not trace.is_finished:
            fields["request_id"] = trace.id
        fields = {
            name: self._redact(value) if isinstance(value, str) else value
            for name, value in fields.items()
        }
        error = record.exc_info and record.exc_info[1]
        stack = [self._redact(part) for part in traceback.format_exception(error)] if error else []
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self._is_json:
            head = {"time": time, "level": record.levelname, "msg": message}
            # Unlike orjson, `json` accepts the undecodable bytes of a header or a file name.
            return json.dumps(head | fields | ({"exception": "".join(stack)} if stack else {}))
        pairs = [f"{name}={json.dumps(value)}" for name, value in fields.items()]
        line = " ".join([time, record.levelname, _escape_unprintable(message), *pairs])
        return "\n  ".join([line, *_traceback_lines(stack)])

    def _redact(self, text: str) -> str:
        return self._secrets.sub(_REDACTED, text)


def _list_secrets(settings: Settings) -> list[str]:
    """Return the configured secrets, longest first, since one may be a prefix of another."""
    values = [*(value for _, value in settings), *(key for key, _ in settings.mcp_api_keys)]
    texts = (value.get_secret_value() for value in values if isinstance(value, SecretStr))
    return sorted(
        (text for text in texts if len(text) >= _MIN_SECRET_LENGTH), key=len, reverse=True
    )


def _traceback_lines(stack: list[str]) -> Iterator[str]:
    """Yield a traceback's lines. A frame is trusted text, but an exception's message is not."""
    for part in stack:
        lines = part.splitlines() if part.startswith("  File ") else [part.strip("\n")]
        yield from map(_escape_unprintable, lines)


def _escape_unprintable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _filter_record(record: logging.LogRecord) -> bool:
    """Apply the log level, and drop aiohttp's quote of a malformed line: it may hold a secret."""
    error = record.exc_info and record.exc_info[1]
    if error and _is_malformed_request(error):
        record.msg = f"{record.getMessage()}: it is malformed ({type(error).__name__})"
        record.args = record.exc_info = None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return record.levelno >= logging.root.level or record.name == _request_logger.name


def _is_malformed_request(error: BaseException) -> bool:
    # Imported late: aiohttp takes longer to load than a short command takes to finish.
    from aiohttp.http import HttpProcessingError
    from aiohttp.web import RequestPayloadError

    return isinstance(error, HttpProcessingError | RequestPayloadError)
