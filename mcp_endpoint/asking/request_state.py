"""`requestState`: the answers so far, which the client carries from one round to the next.

It is signed and not encrypted, as it holds only what that client said. It can be used again
until it expires, which gives the client nothing that it could not do by answering again.
"""

import base64
import hashlib
import hmac
import time
from typing import NamedTuple

import orjson

from mcp_endpoint.errors import InvalidParams
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.messages import JsonObject, Request

_VARY_BETWEEN_ROUNDS = ("_meta", "inputResponses", "requestState")
_PURPOSE = "requestState/1"


class Binding(NamedTuple):
    """What every round of one request has in common."""

    owner: str
    method: str
    params: bytes


def lasting_params(request: Request) -> bytes:
    lasting = {k: v for k, v in request.params.items() if k not in _VARY_BETWEEN_ROUNDS}
    return orjson.dumps(lasting, option=orjson.OPT_SORT_KEYS)


class StateSigner:
    def __init__(self, key: bytes, lifetime: Limit[float]) -> None:
        if not key:
            raise ValueError("the key that signs requestState is empty")
        self._key = key
        self._lifetime = lifetime

    def seal(self, answers: JsonObject, binding: Binding) -> str:
        contents = {"expires": time.time() + self._lifetime.value, "answers": answers}
        payload = base64.urlsafe_b64encode(orjson.dumps(contents))
        return (payload + b"." + self._signature(payload, binding)).decode()

    def open(self, state: str, binding: Binding) -> JsonObject:
        """The answers that were sealed. Raises `InvalidParams`."""
        payload, _, signature = state.encode().rpartition(b".")
        if not hmac.compare_digest(signature, self._signature(payload, binding)):
            raise InvalidParams(
                '"requestState" was not issued to this caller for this request: '
                "send the request again without it"
            )
        contents = orjson.loads(base64.urlsafe_b64decode(payload))
        if contents["expires"] <= time.time():
            raise InvalidParams(
                f'"requestState" has expired, at {self._lifetime.describe("seconds")}: '
                "send the request again without it"
            )
        answers: JsonObject = contents["answers"]
        return answers

    def _signature(self, payload: bytes, binding: Binding) -> bytes:
        digest = hashlib.sha256(binding.params).hexdigest()
        subject = orjson.dumps([_PURPOSE, binding.owner, binding.method, digest])
        return hmac.digest(self._key, subject + payload, "sha256").hex().encode()
