"""Asking a handshake client: a request from the server, on the stream of the client's own."""

import asyncio
from collections.abc import Mapping
from typing import Any

from mcp_endpoint.asking.wording import read_answer, request_for
from mcp_endpoint.errors import InvalidParams, Unanswered, quote
from mcp_endpoint.handlers.changes import Notice
from mcp_endpoint.handlers.questions import Question
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.invocation import Invocation
from mcp_endpoint.protocol.messages import JsonObject, Response, encode_request
from mcp_endpoint.protocol.session import RequestLink
from mcp_endpoint.racing import all_of


class NoResponse(Unanswered):
    """The client said nothing at all, so the question could still be put to it again."""


class Bridge(RequestLink):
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
