"""Asking a handshake client: a request from the server, on the stream of the client's own.

`requestState`: the answers so far, which the client carries from one round to the next.

It is signed and not encrypted, as it holds only what that client said. It can be used again
until it expires, which gives the client nothing that it could not do by answering again.

Asking a stateless client: the request ends with the questions, and is sent again.

Questions as the requests that a client gets, and its results as answers.
"""

import asyncio
import base64
import hashlib
import hmac
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from mcp_endpoint.api.pubsub import Notice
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
from mcp_endpoint.protocol import jsonrpc, serialize
from mcp_endpoint.protocol.jsonrpc import JsonObject, Request, Response, encode, encode_request
from mcp_endpoint.protocol.session import Invocation, Method, OwnerOf, RequestLink
from mcp_endpoint.versions import Revision


def request_for(question: Question[Any], revision: Revision) -> JsonObject:
    """The `method` and the `params`."""
    match question:
        case Elicit():
            form = {"message": question.message, "requestedSchema": question.schema}
            return {"method": "elicitation/create", "params": form}
        case Sample():
            return {"method": "sampling/createMessage", "params": _sampling(question, revision)}
        case ListRoots():
            return {"method": "roots/list", "params": {}}
        case _:
            raise TypeError(f"{question!r} is not an Elicit, a Sample or a ListRoots")


def read_answer(question: Question[Any], result: object) -> object:
    """Raises `InvalidParams` if the result does not answer that kind of question."""
    if not isinstance(result, dict):
        raise InvalidParams("an answer must be an object")
    match question.capability:
        case "elicitation":
            return _elicited(result)
        case "sampling":
            return _sampled(result)
        case "roots":
            return _roots(result)


def _sampling(question: Sample, revision: Revision) -> JsonObject:
    prompt = question.prompt
    messages = [PromptMessage(Text(prompt))] if isinstance(prompt, str) else prompt
    if not all(isinstance(each.content, Text | Image | Audio) for each in messages):
        raise TypeError("a model is sent only text, images and audio")
    return serialize.present(
        messages=[serialize.prompt_message(each, revision) for each in messages],
        maxTokens=question.max_tokens,
        systemPrompt=question.system_prompt,
        temperature=question.temperature,
        stopSequences=question.stop_sequences,
    )


def _elicited(result: JsonObject) -> Elicited:
    action = result.get("action")
    if action == "accept":
        return Elicited("accept", jsonrpc.optional_object(result, "content"))
    if action in ("decline", "cancel"):
        return Elicited(action, {})
    raise InvalidParams('the "action" of an answer must be accept, decline or cancel')


def _sampled(result: JsonObject) -> Sampled:
    content = result.get("content")
    blocks = content if isinstance(content, list) else [content]
    return Sampled(
        [_block(each) for each in blocks],
        jsonrpc.required_text(result, "model"),
        jsonrpc.optional_text(result, "stopReason"),
    )


def _block(block: object) -> Text | Image | Audio:
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
            return Image(_decoded(data), mime_type)
        case {"type": "audio", "data": str(data), "mimeType": str(mime_type)}:
            return Audio(_decoded(data), mime_type)
        case _:
            raise InvalidParams('the "content" of an answer must be text, an image or audio')


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise InvalidParams('the "data" of an answer must be Base64') from None


def _roots(result: JsonObject) -> Sequence[Root]:
    roots = result.get("roots")
    if not isinstance(roots, list) or not all(isinstance(each, dict) for each in roots):
        raise InvalidParams('the "roots" of an answer must be a list of objects')
    return [
        Root(jsonrpc.required_text(each, "uri"), jsonrpc.optional_text(each, "name"))
        for each in roots
    ]


class NoResponse(Unanswered):
    """The client said nothing at all, so the question could still be put to it again."""


class SessionInput(RequestLink):
    """The handler waits for the answers, and so runs only once."""

    __slots__ = ("_patience", "_revision")

    def __init__(self, call: Invocation, patience: Limit[float]) -> None:
        super().__init__(call.channel)
        self._revision = call.revision
        self._patience = patience

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        answers = await all_of(*map(self.put, questions.values()))
        return dict(zip(questions, answers, strict=True))

    async def put(self, question: Question[Any], meta: JsonObject | None = None) -> object:
        """The answer to one question. Raises `Unanswered`."""
        request = request_for(question, self._revision)
        method, params = request["method"], request["params"] | ({"_meta": meta} if meta else {})
        response = await self._exchange(method, params)
        if response is None:
            raise NoResponse(f"the session ended before the client answered {method}")
        if response.error is not None:
            raise Unanswered(f"the client refused {method}: {quote(response.error)}")
        try:
            return read_answer(question, response.result)
        except InvalidParams as error:
            raise Unanswered(f"the client's answer to {method} is wrong: {error.message}") from None

    async def _exchange(self, method: str, params: JsonObject) -> Response | None:
        session = self.channel.session
        with session.expecting() as (request_id, response):
            try:
                async with asyncio.timeout(self._patience.value):
                    await self.channel.send(encode_request(request_id, method, params))
                    return await response
            except TimeoutError:
                limit = self._patience.describe("seconds")
                raise NoResponse(f"the client did not answer {method} within {limit}") from None
            finally:
                if response.cancelled() or not response.done():  # Lets it take the form down.
                    notice = Notice("notifications/cancelled", {"requestId": request_id})
                    session.mailbox.offer(("request", request_id), notice)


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


class _InputRequired(BaseException):
    """Unwinds a handler. Like a cancellation, it passes through `except Exception`."""


class StatelessInput(RequestLink):
    """One round of a request. A state that fails its checks is `InvalidParams`."""

    __slots__ = ("_call", "_offered", "_open", "_owner_of", "_params", "_settled", "_signer")

    def __init__(self, call: Invocation, signer: StateSigner, owner_of: OwnerOf) -> None:
        super().__init__(call.channel)
        self._call = call
        self._signer = signer
        self._owner_of = owner_of
        self._params = lasting_params(call.request)  # Now, as a handler may alter its arguments.
        self._offered = jsonrpc.optional_object(call.params, "inputResponses")
        self._open: JsonObject = {}
        state = jsonrpc.optional_text(call.params, "requestState")
        self._settled = {} if state is None else signer.open(state, self._binding())

    async def run(self, method: Method) -> JsonObject:
        try:
            return await method(self._call)
        except* _InputRequired:  # A handler that asks from a task group raises a group.
            pass
        return {
            "resultType": "input_required",
            "inputRequests": self._open,
            "requestState": self._signer.seal(self._settled, self._binding()),
        }

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        answers = {}
        for key, question in questions.items():
            if key in self._settled or key in self._offered:
                answers[key] = self._answer(key, question)
            else:
                self._open[key] = request_for(question, self._call.revision)
        if len(answers) < len(questions):
            raise _InputRequired
        return answers

    def _answer(self, key: str, question: Question[Any]) -> object:
        """An answer from an earlier round stands, whatever the client offers now."""
        result = self._settled[key] if key in self._settled else self._offered[key]
        self._settled[key] = orjson.Fragment(encode(result))  # Safe from the handler's changes.
        try:
            return read_answer(question, result)
        except InvalidParams as error:
            raise InvalidParams(f"inputResponses[{quote(key)}]: {error.message}") from None

    def _binding(self) -> Binding:
        owner = self._owner_of(self.channel.principal)
        return Binding(owner, self._call.request.method, self._params)
