"""Readers: parsing an HTTP request's JSON body, query string, path or multipart form.

Every reader bounds the size of the body and the time that it may take to arrive.
"""

import asyncio
import re
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import cast

from aiohttp import BodyPartReader, MultipartReader, StreamReader, hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.multipart import BadContentDispositionHeader, BadContentDispositionParam

from config.settings import Settings
from mcp_endpoint import BadInput, BodyTimedOut, Limit, Limits, parse_json, read_body
from mddbd.http.auth import get_credential
from mddbd.limits import request_limits
from mddbd.operations.arguments import (
    CAMEL_CASE,
    Schema,
    from_camel_case,
    input_schema,
    json_types,
    parse_fields,
    validate,
)
from mddbd.operations.auth.login import Login, Logout
from mddbd.operations.backup import CreateBackup
from mddbd.operations.base import EmptyRequest, Request, RequestT
from mddbd.operations.changes import FollowEvents
from mddbd.operations.transfer.upload import UploadFiles
from mddbd.rest.route import BINARY_SCHEMA
from storage.auth.accounts import Credential
from storage.concurrency import INLINE_BYTES, offload_if
from storage.errors import Forbidden, Invalid, TooLarge

MULTIPART = "multipart/form-data"

_MAX_LOGIN_BYTES = 16 * 1024
"""Anyone may send a login, so its limit only just fits the longest name and password, escaped."""

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_CACHE_BUSTER = re.compile(r"_\w*|t|cb|nocache|cachebust(?:er)?", re.I)
"""Matches the name of a query parameter that only makes a URL unique, as jQuery's `_` does."""

_FILE_PART_NAMES = ("file", "files", "files[]")
_CHUNK_BYTES = 64 * 1024
"""The size of each read of an upload, and the least that must arrive within each timeout."""
_MAX_LINES_PER_PART = 8
_UPLOAD_EXAMPLE = "as in: curl -F collection=notes -F file=@a.md"

# Python would print each malformed header that a client sends verbatim, and remember it forever.
warnings.filterwarnings("ignore", category=BadContentDispositionHeader)
warnings.filterwarnings("ignore", category=BadContentDispositionParam)


def json_reader(
    request_type: type[RequestT], limits: Limits, *, accepts_query: bool
) -> Callable[[web.Request, Settings], Awaitable[RequestT]]:
    """Make the default reader, which takes a request's fields from the JSON body and the path.

    With `accepts_query`, fields may also be in the query string, and the body is optional.
    """

    def parse(body: bytes, http: web.Request, settings: Settings) -> RequestT:
        if not body and not accepts_query and request_type.model_fields:
            raise Invalid(f"{http.path} takes a JSON object as its body, and there is none")
        data = parse_json(body, limits) if body else {}
        if http.query_string:
            data = _merge_query(data, http.query.items(), request_type)
        if http.match_info and isinstance(data, dict):
            data = _merge_path(data, http.match_info)
        return from_camel_case(request_type, data, max_items=settings.max_batch_documents)

    async def read(http: web.Request, settings: Settings) -> RequestT:
        if http.query_string and not (
            accepts_query or all(map(_CACHE_BUSTER.fullmatch, http.query))
        ):
            raise Invalid(f"{http.path} takes its fields in a JSON body, not in the URL")
        body = await read_body(http, limits.message_bytes, limits.body_seconds)
        if len(body) > INLINE_BYTES:
            return await asyncio.to_thread(parse, body, http, settings)
        return parse(body, http, settings)

    return read


async def read_optional_body(
    request_type: type[RequestT], http: web.Request, settings: Settings
) -> RequestT:
    """Read a route whose body MDDB ignores, so that its clients send an empty one or none.

    PHP encodes an empty object as `[]`, and Go as `null`.
    """
    limits = request_limits(settings)
    body = await read_body(http, limits.message_bytes, limits.body_seconds)

    def parse() -> RequestT:
        sent = parse_json(body, limits) if body else None
        data = _merge_query({} if sent in (None, []) else sent, http.query.items(), request_type)
        return from_camel_case(request_type, data)

    return await offload_if(len(body) > INLINE_BYTES, parse)


async def ignore_body(http: web.Request, settings: Settings) -> EmptyRequest:
    """Read nothing. A route that is exempt from all limits must not wait for a body or keep one."""
    return EmptyRequest()


async def read_login(http: web.Request, settings: Settings) -> Login:
    """Read a login, under a much lower size limit than other requests."""
    limits = replace(request_limits(settings), message_bytes=Limit(_MAX_LOGIN_BYTES))
    return await json_reader(Login, limits, accepts_query=False)(http, settings)


async def read_logout(http: web.Request, settings: Settings) -> Logout:
    """Read a logout, which has no fields, and concerns the request's own credential."""
    await read_optional_body(Logout, http, settings)
    credential = get_credential(http) or Credential()
    return Logout(token_id=credential.token_id, token_expires_at=credential.token_expires_at)


async def read_events_query(http: web.Request, settings: Settings) -> FollowEvents:
    """Read an event stream's query string on the MCP port, where it may also hold an API key."""
    parameters = [(name, text) for name, text in http.query.items() if name != "api_key"]
    return from_camel_case(FollowEvents, _merge_query({}, parameters, FollowEvents))


async def read_backup(http: web.Request, settings: Settings) -> CreateBackup:
    """Read a backup request, for which MDDB takes the name in the URL by any method, and no body.

    Since a GET then writes, a cross-site one is refused to prevent request forgery (CSRF).
    """
    if http.method == hdrs.METH_GET and _may_be_cross_site(http):
        raise Forbidden("a web page on another site may not make a backup: use POST /v1/backup")
    return await read_optional_body(CreateBackup, http, settings)


def _may_be_cross_site(http: web.Request) -> bool:
    """Detect a GET from an image or a link, which has no `Origin` for the CORS check to refuse."""
    if hdrs.ORIGIN in http.headers:
        return False
    if site := http.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only to loopback and over TLS. All have "Gecko" in `User-Agent`.
    return hdrs.REFERER in http.headers or "Gecko" in http.headers.get(hdrs.USER_AGENT, "")


def _merge_query(
    body: object, parameters: Iterable[tuple[str, str]], request_type: type[Request]
) -> object:
    """Add query parameters to the body's fields. A mistyped value is left for validation."""
    fold, spell = CAMEL_CASE.fold, CAMEL_CASE.spell
    types = {fold(spell(name)): json_type for name, json_type in json_types(request_type).items()}
    # A request without fields has none to misspell, and probes add cache-busting parameters.
    if not types or not isinstance(body, dict):
        return body
    fields = dict(body)
    for name, text in parameters:
        if _CACHE_BUSTER.fullmatch(name):
            continue
        if name in fields:
            raise Invalid(f"the field {name[:80]!r} is given twice")
        fields[name] = _parse_parameter(text, types.get(fold(name)))
    return fields


def _merge_path(fields: dict[str, object], parameters: Mapping[str, str]) -> dict[str, object]:
    """Add path parameters. The body may repeat one, as when a client sends back what it read."""
    for name, text in parameters.items():
        if fields.get(name, text) != text:
            raise Invalid(f"{name} is not the same in the path and in the body")
    return fields | dict(parameters)


def _parse_parameter(text: str, json_type: str | None) -> object:
    if not text:
        return None
    if json_type == "integer" and _INTEGER.fullmatch(text):
        return int(text)
    return _BOOLEANS.get(text.lower(), text) if json_type == "boolean" else text


def upload_form_schema() -> Schema:
    """Return the JSON Schema of the multipart form that `read_upload` reads, for OpenAPI."""
    form = input_schema(UploadFiles)
    form["properties"]["files"]["items"] = BINARY_SCHEMA
    fields = {CAMEL_CASE.spell(name): field for name, field in form["properties"].items()}
    return form | {"properties": fields}


async def read_upload(http: web.Request, settings: Settings) -> UploadFiles:
    """Read the multipart body of `POST /v1/upload`, which may be huge, slow or malformed."""
    if http.content_type != MULTIPART:
        raise Invalid(f"{http.path} takes {MULTIPART}, {_UPLOAD_EXAMPLE}")
    _check_upload_size(http.content_length or 0, settings)
    try:
        async with asyncio.timeout(settings.body_timeout) as deadline:
            body = cast(StreamReader, _LimitedBody(http.content, deadline, settings))
            fields, files = await _read_parts(MultipartReader(http.headers, body), settings)
    except TimeoutError:
        raise BodyTimedOut(
            f"the upload stalled for {settings.body_timeout:g} seconds (MDDB_BODY_TIMEOUT)"
        ) from None
    except web.RequestPayloadError:
        raise Invalid(
            "the upload does not match its Content-Encoding or Transfer-Encoding"
        ) from None
    except (ValueError, RuntimeError, HttpProcessingError) as error:
        raise Invalid(
            f"the upload is not whole, well-formed {MULTIPART}: {str(error)[:200]!a}"
        ) from None
    fields += http.query.items()
    return await asyncio.to_thread(_build_upload, fields, files, settings)


class _LimitedBody:
    """Wraps the body that `MultipartReader` reads, with the size and time limits that it lacks."""

    def __init__(self, body: StreamReader, deadline: asyncio.Timeout, settings: Settings) -> None:
        self.at_eof, self.unread_data = body.at_eof, body.unread_data
        self._body = body
        self._deadline = deadline
        self._settings = settings
        self._bytes_at_last_renewal = 0
        self._lines = 0

    async def read(self, size: int) -> bytes:
        return await self._enforce_limits(await self._body.read(size))

    async def readline(self, *, max_line_length: int | None = None) -> bytes:
        self._lines += 1  # Only boundaries and headers are read line by line.
        if self._lines > _MAX_LINES_PER_PART * (self._settings.max_upload_parts + 2):
            raise ValueError("too many lines are outside its parts")
        return await self._enforce_limits(
            await self._body.readline(max_line_length=max_line_length)
        )

    async def _enforce_limits(self, data: bytes) -> bytes:
        _check_upload_size(received := self._body.total_bytes, self._settings)
        if received - self._bytes_at_last_renewal >= _CHUNK_BYTES:
            self._bytes_at_last_renewal = received
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(now + self._settings.body_timeout)
        await asyncio.sleep(0)  # Yield, since decompressing buffered data never waits.
        return data


async def _read_parts(
    reader: MultipartReader, settings: Settings
) -> tuple[list[tuple[str, str]], list[dict[str, object]]]:
    fields: list[tuple[str, str]] = []
    files: list[dict[str, object]] = []
    while (part := await reader.next()) is not None:
        if len(fields) + len(files) == settings.max_upload_parts:
            raise TooLarge(
                f"the upload has more than {settings.max_upload_parts:,} parts "
                "(MDDB_MAX_UPLOAD_PARTS)"
            )
        if not isinstance(part, BodyPartReader):
            raise Invalid(f"a part cannot hold parts: send each file in its own, {_UPLOAD_EXAMPLE}")
        if part.name is None:
            header = part.headers.get(hdrs.CONTENT_DISPOSITION, "")
            raise Invalid(
                f"no name can be read in a part's Content-Disposition, {header[:200]!a}: give it "
                "one, and leave ; out of a file's name"
            )
        chunks = []
        while not part.at_eof():
            chunks.append(await part.read_chunk(_CHUNK_BYTES))
        data = bytes(part.decode(b"".join(chunks)))
        if part.name not in _FILE_PART_NAMES:
            fields.append((part.name, _decode_field(part.name, data, settings)))
        elif part.filename is None:
            raise Invalid(
                f"the part {part.name!r} has no file name: send a file, {_UPLOAD_EXAMPLE}"
            )
        elif part.filename or data:  # A browser sends an empty part if no file was chosen.
            files.append({"filename": _validate_filename(part.filename), "content": data})
    return fields, files


def _decode_field(name: str, data: bytes, settings: Settings) -> str:
    if len(data) > settings.max_front_matter_bytes:
        raise TooLarge(
            f"the field {name[:80]!a} is longer than {settings.max_front_matter_bytes:,} bytes "
            "(MDDB_MAX_FRONT_MATTER_BYTES): a file goes in a part named file"
        )
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise Invalid(f"the field {name[:80]!a} is not valid UTF-8") from None


def _validate_filename(filename: str) -> str:
    try:
        filename.encode()
    except UnicodeEncodeError:
        raise Invalid(f"the file name {filename[:200]!a} is not valid UTF-8: rename it") from None
    return filename


def _build_upload(
    fields: list[tuple[str, str]], files: list[dict[str, object]], settings: Settings
) -> UploadFiles:
    data = cast(dict[str, object], _merge_query({"files": files}, fields, UploadFiles))
    given = parse_fields(UploadFiles, data, CAMEL_CASE, max_items=settings.max_batch_documents)
    if "meta" in given:
        try:
            given["meta"] = parse_json(given["meta"].encode(), request_limits(settings))
        except BadInput as error:
            raise Invalid(f"meta should be a JSON object: {error.message}") from None
        if given["meta"] is None:
            del given["meta"]
    return validate(UploadFiles, given, CAMEL_CASE)


def _check_upload_size(size: int, settings: Settings) -> None:
    if size > settings.max_upload_bytes:
        raise TooLarge(
            f"the upload is larger than the limit of {settings.max_upload_bytes:,} bytes "
            "(MDDB_MAX_UPLOAD_BYTES)"
        )
