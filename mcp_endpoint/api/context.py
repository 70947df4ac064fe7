"""What a handler knows of its request, and how it speaks to the client before it answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, get_args

from mcp_endpoint.api.types import (
    Capability,
    Elicit,
    Elicited,
    ListRoots,
    Question,
    Root,
    Sample,
    Sampled,
)
from mcp_endpoint.errors import MissingCapability
from mcp_endpoint.versions import REVISIONS

LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
SEVERITY: Mapping[str, int] = {level: rank for rank, level in enumerate(get_args(LogLevel))}

Transport = Literal["http", "stdio"]

Answer = TypeVar("Answer")


@dataclass(frozen=True, slots=True)
class ClientInfo:
    """What a client calls itself. Nothing vouches for it: use it for logs and display."""

    name: str
    version: str


class ClientChannel:
    """A context's way to its client. This one leads nowhere, and subclasses add what they can."""

    __slots__ = ()

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        pass

    def set_status(self, message: str) -> None:
        pass

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        raise RuntimeError("only a tool, prompt or resource handler can ask, and while it runs")

    async def detach(self) -> bool:
        return False

    def commit(self) -> None:
        pass

    async def release_connection(self) -> None:
        pass


UNLINKED = ClientChannel()


@dataclass(slots=True, kw_only=True)
class Context:
    """One request, as its handler sees it."""

    revision: str
    transport: Transport
    principal: object = None
    """Who is calling, exactly as the application told the transport."""
    client: ClientInfo | None = None
    client_capabilities: Mapping[str, Any] = field(default_factory=dict)
    log_level: LogLevel | None = None
    """The least severe log message that the client wants. `None`: it wants none."""
    progress_token: str | int | None = None
    link: ClientChannel = field(default=UNLINKED, repr=False)
    _progress: float = field(default=-math.inf, init=False, repr=False)
    _keys: set[str] | None = field(default=None, init=False, repr=False)

    async def log(self, level: LogLevel, data: Any, *, logger: str | None = None) -> None:
        """Send the client text or any JSON value, if it asked for messages this severe."""
        if self.log_level is None or SEVERITY[level] < SEVERITY[self.log_level]:
            return
        params = {"level": level, "data": data}
        if logger is not None:
            params["logger"] = logger
        await self.link.notify("notifications/message", params)

    async def progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Report progress, if the client asked for it and `done` has risen.

        In a task, the message becomes the task's `statusMessage` instead.
        """
        if message is not None:
            self.link.set_status(message)
        if self.progress_token is None or not self._progress < done < math.inf:
            return
        self._progress = done
        params: dict[str, Any] = {"progressToken": self.progress_token, "progress": done}
        if total is not None and math.isfinite(total):
            params["total"] = total
        if message is not None:
            params["message"] = message
        await self.link.notify("notifications/progress", params)

    @property
    def can_elicit(self) -> bool:
        return self.declares("elicitation")

    @property
    def can_sample(self) -> bool:
        return self.declares("sampling")

    @property
    def can_list_roots(self) -> bool:
        return self.declares("roots")

    def declares(self, capability: Capability) -> bool:
        """Whether the client can answer the questions that need this capability."""
        declared = self.client_capabilities.get(capability)
        if not isinstance(declared, dict):
            return False
        if capability != "elicitation":
            return True
        takes_forms = "form" in declared or "url" not in declared
        return takes_forms and REVISIONS[self.revision].has("elicitation")

    async def elicit(self, key: str, message: str, schema: Mapping[str, Any]) -> Elicited:
        """Have the user fill in a form. See `ask`."""
        return (await self.ask({key: Elicit(message, schema)}))[key]

    async def sample(
        self, key: str, prompt: str, *, max_tokens: int, system_prompt: str | None = None
    ) -> Sampled:
        """Have the client's model reply to a prompt. See `ask`, and `Sample` for more options."""
        question = Sample(prompt, max_tokens=max_tokens, system_prompt=system_prompt)
        return (await self.ask({key: question}))[key]

    async def list_roots(self, key: str) -> Sequence[Root]:
        """The folders and files that the client works in. See `ask`."""
        return (await self.ask({key: ListRoots()}))[key]

    async def ask(self, questions: Mapping[str, Question[Answer]]) -> dict[str, Answer]:
        """Put several questions at once, and return the answers under the same keys.

        A stateless request ends here, and the handler runs again from its start when the client
        comes back with the answers. So ask before changing anything, and use the same keys in
        each run. Raises `MissingCapability` or `Unanswered`.
        """
        needed = (question.capability for question in questions.values())
        if missing := [capability for capability in needed if not self.declares(capability)]:
            raise MissingCapability.of(missing)
        if not questions:
            return {}
        sent_as = {key: self._unused(key) for key in questions}
        answers = await self.link.ask({sent_as[key]: questions[key] for key in questions})
        return {key: answers[sent_as[key]] for key in questions}

    async def detach(self) -> bool:
        """Answer the request with a task now, and carry on as that task.

        `False`, and the call carries on as it was, if the tool has no `task_support` or the
        client does not take tasks. A task is cancelled by `tasks/cancel`, when its time is up
        and when the server stops. Raises `InternalError` if there is no room for another.
        """
        return await self.link.detach()

    def commit(self) -> None:
        """Say that a task is about to do what cannot be taken back, so that it reports the truth.

        From here on, cancellation and expiry come too late, and a server that is stopping waits
        a few seconds for it. Raises `InternalError` if the task has already been ended.
        """
        self.link.commit()

    async def release_connection(self) -> None:
        """Close the HTTP connection of a long call. The client comes back for the rest.

        It does nothing for a client that cannot: any but a 2025-11-25 session over HTTP.
        """
        await self.link.release_connection()

    def _unused(self, key: str) -> str:
        """A key used again is a new question, or a loop would get its first answer for ever."""
        self._keys = self._keys or set()
        unused, count = key, 1
        while unused in self._keys:
            count += 1
            unused = f"{key}#{count}"
        self._keys.add(unused)
        return unused
