"""The stdio transport: one message a line, with requests served side by side."""

import asyncio

from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import BodyTooLarge, Overloaded, ProtocolError
from mcp_endpoint.protocol.json_input import parse_json
from mcp_endpoint.protocol.messages import Request, id_of, read_message, refusal
from mcp_endpoint.protocol.session import Channel, Session
from mcp_endpoint.racing import first_of
from mcp_endpoint.transports.in_flight import Answering, InFlight, deliver
from mcp_endpoint.transports.stdio_pipes import LineWriter, claim_stdout, read_lines

_STDIN = 0


async def serve_stdio(endpoint: Endpoint, *, principal: object = None) -> None:
    """Serve stdin and stdout until stdin closes and the requests in flight are answered.

    It also returns if stdout closes. For the rest of the process's life, anything else that
    is printed goes to stderr.
    """
    output = LineWriter(claim_stdout())
    transport = _StdioTransport(endpoint, principal, output)
    await first_of(transport.serve(), output.until_broken())


class _StdioTransport:
    def __init__(self, endpoint: Endpoint, principal: object, output: LineWriter) -> None:
        self._endpoint = endpoint
        self._limits = endpoint.limits
        self._output = output
        self._channel = Channel("stdio", principal, Session(), output.write, asyncio.Event())
        self._in_flight = InFlight(endpoint, self._limits.stdio_requests)
        self._deliveries: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        session = self._channel.session
        try:
            async with asyncio.TaskGroup() as group:
                notices = group.create_task(session.mailbox.deliver(self._channel.notify))
                async for line in read_lines(_STDIN, self._limits.message_bytes.value):
                    if answering := await self._receive(line):
                        delivery = group.create_task(deliver(answering, self._channel))
                        self._deliveries.add(delivery)
                        delivery.add_done_callback(self._deliveries.discard)
                    # Let the request begin, so that `initialize` governs the line after it.
                    await asyncio.sleep(0)
                # No answer and no cancellation can come now, so nothing may wait for one.
                self._channel.closing.set()
                session.end()
                notices.cancel()
        finally:
            session.end()
            await self._in_flight.close()

    async def _receive(self, line: bytes | None) -> Answering | None:
        value = None
        try:
            if line is None:
                limit = self._limits.message_bytes.describe("bytes")
                raise BodyTooLarge(f"the line is longer than {limit}")
            if not line or line.isspace():
                return None
            value = parse_json(line, self._limits)
            return await self._start(value)
        except ProtocolError as error:
            await self._output.write(refusal(error, id_of(value)).body)
            return None

    async def _start(self, value: object) -> Answering | None:
        session = self._channel.session
        if isinstance(value, list):
            revision = self._endpoint.admission.admit_batch(value, None, session.revision)
            await self._wait_for_room()
            return self._in_flight.start_batch(value, revision, self._channel)
        message = read_message(value)
        if not isinstance(message, Request):
            self._in_flight.take_notice(message, session)
            return None
        call = self._endpoint.admit(message)
        await self._wait_for_room()
        return self._in_flight.start(call, self._channel)

    async def _wait_for_room(self) -> None:
        """Pace a client that pipes in many requests, but never stop reading for good:
        the cancellation that would make room may be further down the pipe.
        """
        limit = self._limits.stdio_requests
        try:
            async with asyncio.timeout(self._limits.stdio_wait_seconds.value):
                while len(self._deliveries) >= limit.value or self._in_flight.is_full():
                    await asyncio.wait(self._deliveries, return_when=asyncio.FIRST_COMPLETED)
        except TimeoutError:
            raise Overloaded(f"the server is at {limit.describe('requests in flight')}") from None
