"""The request context: logging, progress, elicitation, sampling and tasks for a handler."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar, get_args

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
    """A client's self-reported name and version. They are unverified: use them only for display."""

    name: str
    version: str


class SessionInfo(Protocol):
    """What a handler may know of its client's session."""

    @property
    def id(self) -> str | None:
        """The id of an HTTP session. It is a secret: whoever has it can use the session."""

    @property
    def has_ended(self) -> bool:
        """Whether the session has ended or, with a session store, left this process's cache."""


class ClientChannel:
    """The interface through which a `Context` reaches its client.

    This base class is a null object. Subclasses override the operations that they support.
    """

    __slots__ = ()

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        pass

    def set_status(self, message: str) -> None:
        pass

    async def ask(self, questions: Mapping[str, Question[Any]]) -> Mapping[str, Any]:
        raise RuntimeError("only a running tool, prompt or resource handler can request input")

    async def detach(self) -> bool:
        return False

    def commit(self) -> None:
        pass

    async def release_connection(self) -> None:
        pass


NULL_CHANNEL = ClientChannel()


@dataclass(slots=True, kw_only=True)
class Context:
    """A handler's view of its request: the caller, the client, and ways to reach that client."""

    revision: str
    transport: Transport
    principal: object = None
    """The caller, exactly as the application identified it to the transport."""
    client: ClientInfo | None = None
    session: SessionInfo | None = field(default=None, repr=False)
    client_capabilities: Mapping[str, Any] = field(default_factory=dict)
    log_level: LogLevel | None = None
    """The minimum level of log messages that the client wants, or `None` for no messages."""
    progress_token: str | int | None = None
    link: ClientChannel = field(default=NULL_CHANNEL, repr=False)
    _last_progress: float = field(default=-math.inf, init=False, repr=False)
    _used_keys: set[str] | None = field(default=None, init=False, repr=False)

    async def log(self, level: LogLevel, data: Any, *, logger: str | None = None) -> None:
        """Send a log message, as text or any JSON value, if the client enabled this level."""
        if self.log_level is None or SEVERITY[level] < SEVERITY[self.log_level]:
            return
        params = {"level": level, "data": data}
        if logger is not None:
            params["logger"] = logger
        await self.link.notify("notifications/message", params)

    async def progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Send a progress notification, if the request has a token and `done` has increased.

        In a task, the message becomes the task's `statusMessage` instead.
        """
        if message is not None:
            self.link.set_status(message)
        if self.progress_token is None or not self._last_progress < done < math.inf:
            return
        self._last_progress = done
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
        """Return whether the client declared the capability. Elicitation must allow form mode."""
        declared = self.client_capabilities.get(capability)
        if not isinstance(declared, dict):
            return False
        if capability != "elicitation":
            return True
        supports_forms = "form" in declared or "url" not in declared
        return supports_forms and REVISIONS[self.revision].has("elicitation")

    async def elicit(self, key: str, message: str, schema: Mapping[str, Any]) -> Elicited:
        """Send an elicitation request: a form for the user to fill in. See `ask`."""
        return (await self.ask({key: Elicit(message, schema)}))[key]

    async def sample(
        self, key: str, prompt: str, *, max_tokens: int, system_prompt: str | None = None
    ) -> Sampled:
        """Send a sampling request to the client's model. See `ask`, and `Sample` for options."""
        question = Sample(prompt, max_tokens=max_tokens, system_prompt=system_prompt)
        return (await self.ask({key: question}))[key]

    async def list_roots(self, key: str) -> Sequence[Root]:
        """Request the client's roots: the folders and files that it works in. See `ask`."""
        return (await self.ask({key: ListRoots()}))[key]

    async def ask(self, questions: Mapping[str, Question[Answer]]) -> dict[str, Answer]:
        """Send several input requests at once, and return the results under the same keys.

        A stateless request ends here, and the handler runs again from its start when the client
        retries with the responses. So ask before changing anything, and use the same keys in
        each run. Raises `MissingCapability` or `Unanswered`.
        """
        needed = (question.capability for question in questions.values())
        if missing := [capability for capability in needed if not self.declares(capability)]:
            raise MissingCapability.of(missing)
        if not questions:
            return {}
        wire_keys = {key: self._make_unique(key) for key in questions}
        answers = await self.link.ask({wire_keys[key]: questions[key] for key in questions})
        return {key: answers[wire_keys[key]] for key in questions}

    async def detach(self) -> bool:
        """Respond to the request with a task now, and continue running as that task.

        Returns `False`, and the call continues normally, if the tool has no `task_support` or the
        client does not support tasks. A task is cancelled by `tasks/cancel`, when its TTL expires
        and when the server stops. Raises `InternalError` if the task limit is reached.
        """
        return await self.link.detach()

    def commit(self) -> None:
        """Make the task uncancellable before an irreversible step, so its status stays accurate.

        Afterwards, cancellation and expiry are ignored, and a stopping server waits a few seconds
        for the task. Raises `InternalError` if the task has already ended.
        """
        self.link.commit()

    async def release_connection(self) -> None:
        """Close the HTTP connection of a long call. The client resumes with `Last-Event-ID`.

        Only a 2025-11-25 session over HTTP supports this. For other clients it does nothing.
        """
        await self.link.release_connection()

    def _make_unique(self, key: str) -> str:
        """Add a suffix to a reused key. Otherwise a loop would get its first response forever."""
        self._used_keys = self._used_keys or set()
        unique, count = key, 1
        while unique in self._used_keys:
            count += 1
            unique = f"{key}#{count}"
        self._used_keys.add(unique)
        return unique
