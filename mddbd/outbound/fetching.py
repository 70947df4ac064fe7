"""Downloading a file that a caller names, whole or not at all."""

import asyncio
import gzip
import io
import zlib
from pathlib import PurePosixPath

import aiohttp
from yarl import URL

from config.settings import Settings
from mddbd.outbound.guard import guarded_session
from mddbd.outbound.urls import cause_of
from storage.conversion.formats import Source, format_of_download
from storage.errors import Invalid, TooLarge

_MAX_REDIRECTS = 10
_CHUNK_BYTES = 64 * 1024
_HEADERS = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8", "Accept-Encoding": "gzip"}


async def fetch(url: URL, settings: Settings) -> Source:
    """No failure quotes the URL, which may hold a secret."""
    try:
        async with (
            asyncio.timeout(settings.fetch_timeout),
            guarded_session(settings) as session,
            session.get(
                url,
                headers=_HEADERS,
                auto_decompress=False,  # It would take half of a stream for the whole.
                max_redirects=_MAX_REDIRECTS + 1,
                timeout=aiohttp.ClientTimeout(),
            ) as response,
        ):
            if response.status != 200:
                raise Invalid(f"fetch failed: the server answered {response.status}, and not 200")
            format_name = format_of_download(response.content_type, _extension_of(response))
            data = await _body(response, settings.max_fetch_bytes)
            # Without the query, in which a redirect may have put a token.
            base = response.url.with_user(None).with_query(None)
            return Source(format_name, data, response.charset, str(base))
    except TimeoutError:
        raise Invalid(
            f"fetch failed: it took more than {settings.fetch_timeout:g} seconds "
            "(MDDB_FETCH_TIMEOUT)"
        ) from None
    except aiohttp.TooManyRedirects:
        raise Invalid(f"fetch failed: it is redirected more than {_MAX_REDIRECTS} times") from None
    except (aiohttp.ClientError, ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Invalid(f"fetch failed: {cause_of(error)}") from None


def _extension_of(response: aiohttp.ClientResponse) -> str:
    offered = response.content_disposition and response.content_disposition.filename
    return PurePosixPath(offered or response.url.name).suffix.lstrip(".")


async def _body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    chunks, size = [], 0
    _check_size(response.content_length or 0, max_bytes)
    async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
        _check_size(size := size + len(chunk), max_bytes)
        chunks.append(chunk)
    match response.headers.get(aiohttp.hdrs.CONTENT_ENCODING, "").lower():
        case "" | "identity":
            return b"".join(chunks)
        case "gzip" | "x-gzip":
            return await asyncio.to_thread(_unzipped, b"".join(chunks), max_bytes)
        case other:
            raise Invalid(f"fetch failed: it came encoded as {other[:40]!a}, and not as gzip")


def _unzipped(data: bytes, max_bytes: int) -> bytes:
    with gzip.open(io.BytesIO(data)) as file:
        whole = file.read(max_bytes + 1)
    _check_size(len(whole), max_bytes)
    return whole


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise TooLarge(
            f"fetch failed: the file is larger than the limit of {max_bytes:,} bytes "
            "(MDDB_MAX_FETCH_BYTES)"
        )
