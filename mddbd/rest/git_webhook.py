"""Verification of a git host's push webhook.

The payload is never parsed. A valid request only starts a fetch of the operator's own remotes, so
replaying one does no harm.
"""

import base64
import hmac
from collections.abc import Iterator, Mapping
from contextlib import suppress

from aiohttp import web

from config.settings import Settings
from mcp_endpoint import read_body
from mddbd.limits import request_limits
from mddbd.operations.base import EmptyRequest
from storage.concurrency import INLINE_BYTES, offload_if
from storage.errors import Unauthorized

_SIGNING_TOKEN_PREFIX = "whsec_"


async def read_push_webhook(http: web.Request, settings: Settings) -> EmptyRequest:
    """Raise `Unauthorized` unless the request proves that its sender has the secret."""
    assert settings.git_webhook_secret
    secret, limits = settings.git_webhook_secret.get_secret_value(), request_limits(settings)
    body = await read_body(http, limits.message_bytes, limits.body_seconds)

    def is_signed() -> bool:
        return any(
            hmac.compare_digest(_encode(sent), _encode(expected))
            for sent, expected in _proofs(http.headers, body, secret)
        )

    if not await offload_if(len(body) > INLINE_BYTES, is_signed):
        raise Unauthorized("the webhook is not signed with MDDB_GIT_WEBHOOK_SECRET")
    return EmptyRequest()


def _proofs(headers: Mapping[str, str], body: bytes, secret: str) -> Iterator[tuple[str, str]]:
    """Yield what was sent and what is expected, for each host's scheme."""
    signature = hmac.digest(_encode(secret), body, "sha256").hex()
    yield headers.get("X-Hub-Signature-256", ""), f"sha256={signature}"  # GitHub.
    yield headers.get("X-Gitea-Signature", ""), signature  # Gitea and Forgejo.
    yield headers.get("X-Gitlab-Token", ""), secret
    if secret.startswith(_SIGNING_TOKEN_PREFIX):  # GitLab's signing token, per Standard Webhooks.
        with suppress(ValueError):
            key = base64.b64decode(secret.removeprefix(_SIGNING_TOKEN_PREFIX), validate=True)
            prefix = f"{headers.get('webhook-id')}.{headers.get('webhook-timestamp')}."
            digest = hmac.digest(key, _encode(prefix) + body, "sha256")
            for sent in headers.get("webhook-signature", "").split() if key else ():
                yield sent, f"v1,{base64.b64encode(digest).decode()}"


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
