"""Posting one message to a caller's URL, signed as Standard Webhooks (v1) prescribes."""

import base64
import hmac
import time
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from ipaddress import ip_address
from typing import NamedTuple

import aiohttp
from aiohttp import hdrs

from config.settings import Settings
from mddbd.outbound.guard import is_exempt, is_public, refusal
from mddbd.outbound.urls import cause_of, checked_url
from storage.errors import Forbidden, Invalid

MAX_URL_LENGTH = 2048

_SECRET_PREFIX = "whsec_"
_SECRET_BYTES = range(24, 65)


class Message(NamedTuple):
    id: str
    """The same in every attempt, so that a receiver can drop a repeat. It holds no full stop."""
    body: bytes
    """JSON."""
    headers: Mapping[str, str] = {}


class Undelivered(Exception):
    """Its text holds neither the URL nor any of the answer, so it may be shown and logged."""

    def __init__(self, reason: str, status: int | None = None, retry_after: int = 0) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after


async def send(
    session: aiohttp.ClientSession,
    url: str,
    message: Message,
    *,
    seconds: float,
    secret: str | None = None,
) -> None:
    """One attempt, through a `guarded_session`. Raises `Undelivered` for any answer but 2xx."""
    now = int(time.time())
    headers = {
        **message.headers,
        hdrs.CONTENT_TYPE: "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(now),
    }
    if secret:
        headers["webhook-signature"] = signature(secret, message, now)
    try:
        async with session.post(
            url,
            data=BytesIO(message.body),
            headers=headers,
            allow_redirects=False,  # Most would turn the POST into a GET, and lose the message.
            timeout=aiohttp.ClientTimeout(total=seconds),
        ) as response:
            if not 200 <= (status := response.status) < 300:
                raise Undelivered(f"the receiver answered {status}", status, _wait_in(response))
    except TimeoutError:
        raise Undelivered(f"the receiver did not answer within {seconds:g} s") from None
    except Forbidden as refused:
        raise Undelivered(str(refused)) from None
    except (aiohttp.ClientError, ValueError) as error:
        raise Undelivered(cause_of(error)) from None


def signature(secret: str, message: Message, timestamp: int) -> str:
    signed = f"{message.id}.{timestamp}.".encode() + message.body
    return "v1," + base64.b64encode(hmac.digest(key_of(secret), signed, "sha256")).decode()


def key_of(secret: str) -> bytes:
    """Raises `Invalid` unless the secret has the form that receivers' libraries expect."""
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
        if secret.startswith(_SECRET_PREFIX) and len(key) in _SECRET_BYTES:
            return key
    raise Invalid(
        f"secret must be {_SECRET_PREFIX} and 24 to 64 random bytes in base64: "
        f"make one with `echo {_SECRET_PREFIX}$(openssl rand -base64 32)`"
    )


def check_url(url: str, settings: Settings) -> None:
    """Raises if nothing could be sent there. A name is not looked up, as its address may change."""
    if len(url) > MAX_URL_LENGTH or not url.isprintable() or " " in url:
        raise Invalid(f"give a URL of {MAX_URL_LENGTH:,} characters at most, with no spaces")
    host = checked_url(url).host or ""
    if _is_known_private(host) and not is_exempt(host, settings):
        raise refusal(host)


def _is_known_private(host: str) -> bool:
    try:
        return not is_public(str(ip_address(host)))
    except ValueError:
        return host == "localhost"


def _wait_in(response: aiohttp.ClientResponse) -> int:
    asked = response.headers.get(hdrs.RETRY_AFTER, "")
    return int(asked) if asked.isascii() and asked.isdigit() and len(asked) < 10 else 0
