"""Asking a stateless client: the request ends with the questions, and is sent again."""

from collections.abc import Mapping
from typing import Any

import orjson

from mcp_endpoint.asking.request_state import Binding, StateSigner, lasting_params
from mcp_endpoint.asking.wording import read_answer, request_for
from mcp_endpoint.errors import InvalidParams, quote
from mcp_endpoint.handlers.questions import Question
from mcp_endpoint.protocol import params
from mcp_endpoint.protocol.invocation import Invocation, Method, OwnerOf
from mcp_endpoint.protocol.messages import JsonObject, encode
from mcp_endpoint.protocol.session import RequestLink


class _InputRequired(BaseException):
    """Unwinds a handler. Like a cancellation, it passes through `except Exception`."""


class RoundTrip(RequestLink):
    """One round of a request. A state that fails its checks is `InvalidParams`."""

    __slots__ = ("_call", "_offered", "_open", "_owner_of", "_params", "_settled", "_signer")

    def __init__(self, call: Invocation, signer: StateSigner, owner_of: OwnerOf) -> None:
        super().__init__(call.channel)
        self._call = call
        self._signer = signer
        self._owner_of = owner_of
        self._params = lasting_params(call.request)  # Now, as a handler may alter its arguments.
        self._offered = params.optional_object(call.params, "inputResponses")
        self._open: JsonObject = {}
        state = params.optional_text(call.params, "requestState")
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
