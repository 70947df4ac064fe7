"""Input requests: elicitation, sampling and roots, in both eras.

For a handshake client, `SessionInput` sends a server-to-client JSON-RPC request on the stream of
the client's own request, and waits for the response.

For a stateless client, `StatelessInput` implements multi round-trip requests: the request ends
with an `input_required` result, and the client retries it with `inputResponses`. The responses of
earlier rounds travel in a signed `requestState`, so the server stores nothing between rounds.
"""

import asyncio
import base64
import hashlib
import hmac
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from mcp_endpoint.api.pubsub import PendingNotification
from mcp_endpoint.api.types import (
    Audio,
    Elicit,
    Elicited,
    Image,
    ListRoots,
    PromptMessage,
    Question,
    Root,
    Sample,
    Sampled,
    Text,
)
from mcp_endpoint.concurrency import all_of
from mcp_endpoint.errors import InvalidParams, Unanswered, quote
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import JsonObject, Request, Response, encode, encode_request
from mcp_endpoint.protocol.serialize import omit_none, serialize_prompt_message
from mcp_endpoint.protocol.session import Invocation, Method, OwnerOf, RequestChannel
from mcp_endpoint.versions import Revision

_PER_ROUND_PARAMS = ("_meta", "inputResponses", "requestState")
_SIGNATURE_DOMAIN = "requestState/1"


def serialize_input_request(question: Question[Any], revision: Revision) -> JsonObject:
    """Return the `method` and `params` of an input request."""
    match question:
        case Elicit():
            form = {"message": question.message, "requestedSchema": question.schema}
            return {"method": "elicitation/create", "params": form}
        case Sample():
            return {
                "method": "sampling/createMessage",
                "params": _sampling_params(question, revision),
            }
        case ListRoots():
            return {"method": "roots/list", "params": {}}
        case _:
            raise TypeError(f"{question!r} is not an Elicit, a Sample or a ListRoots")


def parse_input_response(question: Question[Any], result: object) -> object:
    """Parse a client's result for an input request. Raises `InvalidParams` if it is invalid."""
    if not isinstance(result, dict):
        raise InvalidParams("an input response must be an object")
    match question.capability:
        case "elicitation":
            return _parse_elicitation_result(result)
        case "sampling":
            return _parse_sampling_result(result)
        case "roots":
            return _parse_roots(result)


def _sampling_params(question: Sample, revision: Revision) -> JsonObject:
    prompt = question.prompt
    messages = [PromptMessage(Text(prompt))] if isinstance(prompt, str) else prompt
    if not all(isinstance(message.content, Text | Image | Audio) for message in messages):
        raise TypeError("a sampling message can hold only text, an image or audio")
    return omit_none(
        messages=[serialize_prompt_message(message, revision) for message in messages],
        maxTokens=question.max_tokens,
        systemPrompt=question.system_prompt,
        temperature=question.temperature,
        stopSequences=question.stop_sequences,
    )


def _parse_elicitation_result(result: JsonObject) -> Elicited:
    action = result.get("action")
    if action == "accept":
        return Elicited("accept", jsonrpc.optional_object(result, "content"))
    if action in ("decline", "cancel"):
        return Elicited(action, {})
    raise InvalidParams('the "action" of an input response must be accept, decline or cancel')


def _parse_sampling_result(result: JsonObject) -> Sampled:
    content = result.get("content")
    blocks = content if isinstance(content, list) else [content]
    return Sampled(
        [_parse_content_block(block) for block in blocks],
        jsonrpc.required_string(result, "model"),
        jsonrpc.optional_string(result, "stopReason"),
    )


def _parse_content_block(block: object) -> Text | Image | Audio:
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
            return Image(_decode_base64(data), mime_type)
        case {"type": "audio", "data": str(data), "mimeType": str(mime_type)}:
            return Audio(_decode_base64(data), mime_type)
        case _:
            raise InvalidParams(
                'the "content" of an input response must be text, an image or audio'
            )


def _decode_base64(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise InvalidParams('the "data" of an input response must be Base64') from None


def _parse_roots(result: JsonObject) -> Sequence[Root]:
    roots = result.get("roots")
    if not isinstance(roots, list) or not all(isinstance(root, dict) for root in roots):
        raise InvalidParams('the "roots" of an input response must be a list of objects')
    return [
        Root(jsonrpc.required_string(root, "uri"), jsonrpc.optional_string(root, "name"))
        for root in roots
    ]


class NoResponse(Unanswered):
    """The client never responded, so the input request may be sent again."""


class SessionInput(RequestChannel):
    """Sends input requests to a handshake client. The handler waits, and so runs only once."""

    __slots__ = ("_revision", "_timeout")

    def __init__(self, call: Invocation, timeout: Limit[float]) -> None:
        super().__init__(call.channel)
        self._revision = call.revision
        self._timeout = timeout

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        results = await all_of(*map(self.request_input, questions.values()))
        return dict(zip(questions, results, strict=True))

    async def request_input(
        self, question: Question[Any], meta: JsonObject | None = None
    ) -> object:
        """Send one input request, and return its parsed result. Raises `Unanswered`."""
        request = serialize_input_request(question, self._revision)
        method, params = request["method"], request["params"] | ({"_meta": meta} if meta else {})
        response = await self._send_and_wait(method, params)
        if response is None:
            raise NoResponse(f"the session ended before the client answered {method}")
        if response.error is not None:
            raise Unanswered(f"the client refused {method}: {quote(response.error)}")
        try:
            return parse_input_response(question, response.result)
        except InvalidParams as error:
            raise Unanswered(f"invalid response to {method}: {error.message}") from None

    async def _send_and_wait(self, method: str, params: JsonObject) -> Response | None:
        session = self.channel.session
        with session.pending_request() as (request_id, response):
            try:
                async with asyncio.timeout(self._timeout.value):
                    await self.channel.send(encode_request(request_id, method, params))
                    return await response
            except TimeoutError:
                limit = self._timeout.describe("seconds")
                raise NoResponse(f"the client did not answer {method} within {limit}") from None
            finally:
                if response.cancelled() or not response.done():  # Lets the client close its form.
                    notification = PendingNotification(
                        "notifications/cancelled", {"requestId": request_id}
                    )
                    session.notifications.offer(("request", request_id), notification)


class StateBinding(NamedTuple):
    """The caller and request that a `requestState` is bound to, which all rounds share."""

    owner: str
    method: str
    params: bytes


def _canonicalize_params(request: Request) -> bytes:
    """Serialize the params that must be the same in every round, with sorted keys."""
    stable = {
        name: value for name, value in request.params.items() if name not in _PER_ROUND_PARAMS
    }
    return orjson.dumps(stable, option=orjson.OPT_SORT_KEYS)


class StateSigner:
    """Signs and verifies `requestState`, the responses so far, with HMAC-SHA256.

    The state is not encrypted, because it holds only what that client sent. It can be replayed
    until it expires, which gains the client nothing over sending the same responses again.
    """

    def __init__(self, key: bytes, lifetime: Limit[float]) -> None:
        if not key:
            raise ValueError("the key that signs requestState is empty")
        self._key = key
        self._lifetime = lifetime

    def sign(self, responses: JsonObject, binding: StateBinding) -> str:
        contents = {"expires": time.time() + self._lifetime.value, "answers": responses}
        payload = base64.urlsafe_b64encode(orjson.dumps(contents))
        return (payload + b"." + self._signature(payload, binding)).decode()

    def verify(self, state: str, binding: StateBinding) -> JsonObject:
        """Return the responses in a state. Raises `InvalidParams` if it is forged or expired."""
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
        responses: JsonObject = contents["answers"]
        return responses

    def _signature(self, payload: bytes, binding: StateBinding) -> bytes:
        digest = hashlib.sha256(binding.params).hexdigest()
        subject = orjson.dumps([_SIGNATURE_DOMAIN, binding.owner, binding.method, digest])
        return hmac.digest(self._key, subject + payload, "sha256").hex().encode()


class _InputRequired(BaseException):
    """Unwinds a handler that needs input. Like cancellation, it bypasses `except Exception`."""


class StatelessInput(RequestChannel):
    """One round of a multi round-trip request. An invalid state raises `InvalidParams`."""

    __slots__ = (
        "_call",
        "_new_responses",
        "_owner_of",
        "_params",
        "_responses",
        "_signer",
        "_unanswered",
    )

    def __init__(self, call: Invocation, signer: StateSigner, owner_of: OwnerOf) -> None:
        super().__init__(call.channel)
        self._call = call
        self._signer = signer
        self._owner_of = owner_of
        self._params = _canonicalize_params(call.request)  # Before the handler can mutate them.
        self._new_responses = jsonrpc.optional_object(call.params, "inputResponses")
        self._unanswered: JsonObject = {}
        state = jsonrpc.optional_string(call.params, "requestState")
        self._responses = {} if state is None else signer.verify(state, self._binding())

    async def run(self, method: Method) -> JsonObject:
        """Return the method's result, or an `input_required` result if it lacks a response."""
        try:
            return await method(self._call)
        except* _InputRequired:  # A handler that asks from a task group raises a group.
            pass
        return {
            "resultType": "input_required",
            "inputRequests": self._unanswered,
            "requestState": self._signer.sign(self._responses, self._binding()),
        }

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        results = {}
        for key, question in questions.items():
            if key in self._responses or key in self._new_responses:
                results[key] = self._accept_response(key, question)
            else:
                self._unanswered[key] = serialize_input_request(question, self._call.revision)
        if len(results) < len(questions):
            raise _InputRequired
        return results

    def _accept_response(self, key: str, question: Question[Any]) -> object:
        """Parse and record a response. One from an earlier round overrides a new one."""
        result = self._responses[key] if key in self._responses else self._new_responses[key]
        self._responses[key] = orjson.Fragment(encode(result))  # Immutable copy.
        try:
            return parse_input_response(question, result)
        except InvalidParams as error:
            raise InvalidParams(f"inputResponses[{quote(key)}]: {error.message}") from None

    def _binding(self) -> StateBinding:
        owner = self._owner_of(self.channel.principal)
        return StateBinding(owner, self._call.request.method, self._params)
