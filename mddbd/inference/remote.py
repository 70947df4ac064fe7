"""The HTTP client of a model's provider, with retries and backoff."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
from aiohttp import hdrs
from yarl import URL

from storage.errors import Invalid
from storage.semantic.types import InputRejected, ModelFailed

_MAX_RESPONSE_BYTES = 32 << 20
_MAX_QUOTED_CHARACTERS = 300
_MAX_RETRY_AFTER_SECONDS = 600
_BACKOFF_SECONDS = (0.25, 1)
"""The delay before each retry. A `Retry-After` longer than the last delay prevents the retry."""


class _TransientError(ModelFailed):
    """A transient error: the same request may succeed in a moment."""


class RateLimited(_TransientError):
    """The provider's rate limit on requests or on tokens was exceeded."""


class _InternalServerError(_TransientError, InputRejected):
    """HTTP 500. It may be transient, but Ollama always returns it if a text's vector is NaN."""


_ERRORS_BY_STATUS: dict[int, type[ModelFailed]] = {
    **dict.fromkeys((400, 413, 422), InputRejected),
    **dict.fromkeys((408, 502, 503, 504), _TransientError),
    429: RateLimited,
    500: _InternalServerError,
}


@dataclass(frozen=True, slots=True)
class Provider:
    """A provider's API, and how to reach it."""

    feature: Literal["embedding", "rerank"]
    """What the provider is used for, as the names of its settings spell it."""
    name: str
    url: str
    key: str | None = field(repr=False)

    def check(self, example_url: str) -> None:
        """Raise `Invalid` if the URL or the key cannot be used in a request."""
        try:
            url = URL(self.url)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host or "@" in url.authority or url.query:
            raise Invalid(
                f"the {self.feature} provider's URL (MDDB_{self.feature.upper()}_API_URL) must be "
                f"http or https, with no password or query, such as {example_url}"
            )
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise Invalid(
                f"the {self.feature} provider's key contains a character that is not printable "
                "ASCII"
            )


class ProviderClient:
    """Posts JSON to a provider's URL. No error that it raises quotes the key."""

    def __init__(self, provider: Provider, seconds: float) -> None:
        self._provider = provider
        self._seconds = seconds
        headers = {hdrs.AUTHORIZATION: f"Bearer {provider.key}"} if provider.key else {}
        self._session = aiohttp.ClientSession(
            headers=headers | {hdrs.CONTENT_TYPE: "application/json"},
            timeout=aiohttp.ClientTimeout(total=seconds),
            proxy=find_proxy(URL(provider.url)),
        )

    async def post(self, request: Mapping[str, object]) -> bytes:
        """Return the body of the response, retrying transient errors. Raises `ModelFailed`."""
        data = orjson.dumps(request)
        for delay in _BACKOFF_SECONDS:
            try:
                return await self._post_once(data)
            except _TransientError as failure:
                if (failure.retry_after or 0) > _BACKOFF_SECONDS[-1]:
                    raise
                await asyncio.sleep(max(delay, failure.retry_after or 0))
        return await self._post_once(data)

    async def close(self) -> None:
        await self._session.close()

    def make_error(self, problem: str, kind: type[ModelFailed] = ModelFailed) -> ModelFailed:
        return kind(f"the {self._provider.feature} provider {self._provider.name} {problem}")

    async def _post_once(self, data: bytes) -> bytes:
        if self._session.closed:
            raise self.make_error("is no longer in use: try again")
        url = self._provider.url
        try:
            async with self._session.post(url, data=data, allow_redirects=False) as response:
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MAX_RESPONSE_BYTES:
                        raise self.make_error(f"answered with over {_MAX_RESPONSE_BYTES:,} bytes")
        except TimeoutError:
            raise self.make_error(f"did not answer in {self._seconds:g} seconds") from None
        except aiohttp.ClientConnectorError as error:
            raise self.make_error(f"cannot be reached: {error}") from None
        except aiohttp.ClientError as error:
            raise self.make_error(
                f"dropped the connection ({type(error).__name__})", _TransientError
            ) from None
        if response.status != 200:
            raise self._error_from_response(response, bytes(body))
        return bytes(body)

    def _error_from_response(self, response: aiohttp.ClientResponse, body: bytes) -> ModelFailed:
        status, key = response.status, self._provider.key
        if status in (401, 403):  # The response body may quote the key.
            variable = f"MDDB_{self._provider.feature.upper()}_API_KEY"
            return self.make_error(f"answered {status}: check its key ({variable})")
        detail = " ".join(body[:4096].decode(errors="replace").split())
        detail = detail.replace(key, "…") if key else detail
        kind = _ERRORS_BY_STATUS.get(status, ModelFailed)
        failure = self.make_error(f"answered {status}: {detail[:_MAX_QUOTED_CHARACTERS]}", kind)
        if (wait := response.headers.get(hdrs.RETRY_AFTER, "")).replace(".", "", 1).isdecimal():
            failure.retry_after = math.ceil(min(float(wait), _MAX_RETRY_AFTER_SECONDS))
        return failure


def find_proxy(url: URL) -> str | None:
    """Return the proxy that the environment sets for the URL, if any.

    aiohttp's `trust_env` would also send a password from .netrc, or fail because of that file.
    """
    return None if proxy_bypass(url.authority) else getproxies().get(url.scheme)
