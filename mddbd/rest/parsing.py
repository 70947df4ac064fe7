"""Reading a request from its JSON body and its URL.

Reading a URL's parameters as the JSON object that they stand for.

Reading the body of `POST /v1/upload`, which may be huge, slow or broken.
"""

import asyncio
import re
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import cast

from aiohttp import BodyPartReader, MultipartReader, StreamReader, hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.multipart import BadContentDispositionHeader, BadContentDispositionParam

from config.settings import Settings
from mcp_endpoint import BadInput, BodyTimedOut, Limit, parse_json, read_body
from mddbd.limits import limits_of
from mddbd.operations.arguments import (
    CAMEL_CASE,
    from_camel_case,
    given_fields,
    json_types,
    validate,
)
from mddbd.operations.base import Request, RequestT
from mddbd.operations.transfer.upload import UploadFiles
from storage.concurrency import offload_if
from storage.errors import Invalid, TooLarge

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def with_parameters(
    body: object, parameters: Iterable[tuple[str, str]], request_type: type[Request]
) -> object:
    """The body's fields and the URL's. A value of the wrong type is left for validation to name."""
    fold, spell = CAMEL_CASE.fold, CAMEL_CASE.spell
    types = {fold(spell(n)): each for n, each in json_types(request_type).items()}
    # With no fields there is nothing to misspell, and probes add parameters to get past caches.
    if not types or not isinstance(body, dict):
        return body
    fields = dict(body)
    for name, text in parameters:
        if name in fields:
            raise Invalid(f"the field {name[:80]!r} is given twice")
        fields[name] = _typed(text, types.get(fold(name)))
    return fields


def with_path(fields: dict[str, object], parts: Mapping[str, str]) -> dict[str, object]:
    """A client may send back the whole object that it was given, with its name."""
    for name, text in parts.items():
        if fields.get(name, text) != text:
            raise Invalid(f"{name} is not the same in the path and in the body")
    return fields | dict(parts)


def _typed(text: str, json_type: str | None) -> object:
    if not text:
        return None
    if json_type == "integer" and _INTEGER.fullmatch(text):
        return int(text)
    return _FLAGS.get(text.lower(), text) if json_type == "boolean" else text


_INLINE_BYTES = 64 * 1024


def reader(
    request_type: type[RequestT],
    settings: Settings,
    *,
    takes_a_url: bool,
    max_bytes: Limit[int] | None = None,
) -> Callable[[web.Request, Settings], Awaitable[RequestT]]:
    """With `takes_a_url`, fields may be in the query string, and the body may be left out."""
    limits = limits_of(settings)

    def parse(body: bytes, http: web.Request) -> RequestT:
        if not body and not takes_a_url and request_type.model_fields:
            raise Invalid(f"{http.path} takes a JSON object as its body, and there is none")
        data = parse_json(body, limits) if body else {}
        if http.query_string:
            data = with_parameters(data, http.query.items(), request_type)
        if http.match_info and isinstance(data, dict):
            data = with_path(data, http.match_info)
        return from_camel_case(request_type, data, max_items=settings.max_batch_documents)

    async def read(http: web.Request, _: Settings) -> RequestT:
        if http.query_string and not takes_a_url:
            raise Invalid(f"{http.path} takes its fields in a JSON body, not in the URL")
        body = await read_body(http, max_bytes or limits.message_bytes, limits.body_seconds)
        return await offload_if(len(body) > _INLINE_BYTES, lambda: parse(body, http))

    return read


async def read_optional(
    request_type: type[RequestT], http: web.Request, settings: Settings
) -> RequestT:
    """For a route whose body MDDB ignores, so that its clients send any or none.

    PHP spells an empty object `[]`, and Go `null`.
    """
    limits = limits_of(settings)
    body = await read_body(http, limits.message_bytes, limits.body_seconds)

    def parse() -> RequestT:
        sent = parse_json(body, limits) if body else None
        data = with_parameters({} if sent in (None, []) else sent, http.query.items(), request_type)
        return from_camel_case(request_type, data)

    return await offload_if(len(body) > _INLINE_BYTES, parse)


MEDIA_TYPE = "multipart/form-data"

_FILE_PARTS = ("file", "files", "files[]")
_CHUNK_BYTES = 64 * 1024
"""Also what must arrive within the timeout."""
_LINES_OF_A_PART = 8
_HOW = "as in: curl -F collection=notes -F file=@a.md"

# Python would print each such header of a client's as it is, and remember it for good.
warnings.filterwarnings("ignore", category=BadContentDispositionHeader)
warnings.filterwarnings("ignore", category=BadContentDispositionParam)


async def read_upload(http: web.Request, settings: Settings) -> UploadFiles:
    if http.content_type != MEDIA_TYPE:
        raise Invalid(f"{http.path} takes {MEDIA_TYPE}, {_HOW}")
    _check_size(http.content_length or 0, settings)
    try:
        async with asyncio.timeout(settings.body_timeout) as deadline:
            body = cast(StreamReader, _Metered(http.content, deadline, settings))
            fields, files = await _parts(MultipartReader(http.headers, body), settings)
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
            f"the upload is not whole, well-formed {MEDIA_TYPE}: {str(error)[:200]!a}"
        ) from None
    fields += http.query.items()
    return await asyncio.to_thread(_request, fields, files, settings)


class _Metered:
    """The body as `MultipartReader` uses it. aiohttp bounds neither its size nor its time."""

    def __init__(self, body: StreamReader, deadline: asyncio.Timeout, settings: Settings) -> None:
        self.at_eof, self.unread_data = body.at_eof, body.unread_data
        self._body = body
        self._deadline = deadline
        self._settings = settings
        self._credited = 0
        self._lines = 0

    async def read(self, size: int) -> bytes:
        return await self._counted(await self._body.read(size))

    async def readline(self, *, max_line_length: int | None = None) -> bytes:
        self._lines += 1  # Only what lies between the parts' contents is read by the line.
        if self._lines > _LINES_OF_A_PART * (self._settings.max_upload_parts + 2):
            raise ValueError("too many lines are outside its parts")
        return await self._counted(await self._body.readline(max_line_length=max_line_length))

    async def _counted(self, data: bytes) -> bytes:
        _check_size(arrived := self._body.total_bytes, self._settings)
        if arrived - self._credited >= _CHUNK_BYTES:
            self._credited = arrived
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(now + self._settings.body_timeout)
        await asyncio.sleep(0)  # Compressed data never has to be waited for.
        return data


async def _parts(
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
            raise Invalid(f"a part cannot hold parts: send each file in its own, {_HOW}")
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
        if part.name not in _FILE_PARTS:
            fields.append((part.name, _text_of(part.name, data, settings)))
        elif part.filename is None:
            raise Invalid(f"the part {part.name!r} has no file name: send a file, {_HOW}")
        elif part.filename or data:  # A browser sends an empty part if no file was chosen.
            files.append({"filename": _checked(part.filename), "content": data})
    return fields, files


def _text_of(name: str, data: bytes, settings: Settings) -> str:
    if len(data) > settings.max_front_matter_bytes:
        raise TooLarge(
            f"the field {name[:80]!a} is longer than {settings.max_front_matter_bytes:,} bytes "
            "(MDDB_MAX_FRONT_MATTER_BYTES): a file goes in a part named file"
        )
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise Invalid(f"the field {name[:80]!a} is not valid UTF-8") from None


def _checked(filename: str) -> str:
    try:
        filename.encode()
    except UnicodeEncodeError:
        raise Invalid(f"the file name {filename[:200]!a} is not valid UTF-8: rename it") from None
    return filename


def _request(
    fields: list[tuple[str, str]], files: list[dict[str, object]], settings: Settings
) -> UploadFiles:
    data = cast(dict[str, object], with_parameters({"files": files}, fields, UploadFiles))
    given = given_fields(UploadFiles, data, CAMEL_CASE, max_items=settings.max_batch_documents)
    if "meta" in given:
        try:
            given["meta"] = parse_json(given["meta"].encode(), limits_of(settings))
        except BadInput as bad:
            raise Invalid(f"meta should be a JSON object: {bad.message}") from None
        if given["meta"] is None:
            del given["meta"]
    return validate(UploadFiles, given, CAMEL_CASE)


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_upload_bytes:
        raise TooLarge(
            f"the upload is larger than the limit of {settings.max_upload_bytes:,} bytes "
            "(MDDB_MAX_UPLOAD_BYTES)"
        )
