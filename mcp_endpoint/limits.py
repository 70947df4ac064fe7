"""The endpoint's resource limits and timeouts."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Amount = TypeVar("Amount", int, float)


@dataclass(frozen=True, slots=True)
class Limit(Generic[Amount]):
    """A limit's value, and the name of the application setting that error messages cite."""

    value: Amount
    setting: str | None = None

    def describe(self, unit: str) -> str:
        """Format the limit for an error, as in "the limit of 64 levels (MAX_JSON_DEPTH)"."""
        amount = f"{self.value:g}" if isinstance(self.value, float) else f"{self.value:,}"
        return f"the limit of {amount} {unit}" + (f" ({self.setting})" if self.setting else "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The endpoint's size limits, count limits and timeouts."""

    message_bytes: Limit[int] = Limit(32 * 1024 * 1024)
    """Maximum size of an HTTP body after decompression, or of a line on stdio."""

    json_depth: Limit[int] = Limit(64)
    """Maximum nesting depth of a message."""

    json_values: Limit[int] = Limit(1_000_000)
    """Maximum values in a message. Each costs a handler time, and a few MB can hold millions."""

    body_seconds: Limit[float] = Limit(30.0)
    """Timeout for receiving an HTTP body."""

    send_seconds: Limit[float] = Limit(30.0)
    """Timeout for a client to read one event from an SSE stream."""

    batch_messages: Limit[int] = Limit(100)
    """Maximum messages in a JSON-RPC batch, which only revision 2025-03-26 has."""

    sessions: Limit[int] = Limit(10_000)
    """Maximum HTTP sessions held by this process."""

    session_idle_seconds: Limit[float] = Limit(3600.0)
    """Idle timeout of a session that has no request in flight and no open stream."""

    streams: Limit[int] = Limit(1000)
    """Maximum open standalone SSE streams and, counted separately, `subscriptions/listen` calls."""

    handshake_requests: Limit[int] = Limit(10_000)
    """Maximum handshake-era requests in flight over HTTP, where they outlive their connection."""

    stdio_requests: Limit[int] = Limit(256)
    """Maximum requests in flight on stdio."""

    stdio_wait_seconds: Limit[float] = Limit(5.0)
    """How long a request over `stdio_requests` waits for a free slot before it is rejected."""

    page_entries: Limit[int] = Limit(1000)
    """Page size of the lists of tools, prompts, resources and resource templates."""

    answer_seconds: Limit[float] = Limit(600.0)
    """Timeout for a response to an input request, and the lifetime of a `requestState`."""

    tasks: Limit[int] = Limit(256)
    """Maximum tasks running at once."""

    task_seconds: Limit[float] = Limit(3600.0)
    """A task's time to live (TTL), from its creation. A task still unfinished by then fails."""

    task_grace_seconds: Limit[float] = Limit(300.0)
    """How long a task is kept after its TTL, so that a client can still read its outcome."""

    task_stop_seconds: Limit[float] = Limit(3.0)
    """How long shutdown waits for a committed task to finish, and then for all tasks to stop."""

    stored_task_bytes: Limit[int] = Limit(64 * 1024 * 1024)
    """Capacity of the in-memory task store, beyond which it rejects new tasks."""

    subscriptions: Limit[int] = Limit(100_000)
    """Maximum resource subscriptions across all clients."""

    client_subscriptions: Limit[int] = Limit(1000)
    """Maximum resources or tasks that one `subscriptions/listen` or session may subscribe to."""

    replay_events: Limit[int] = Limit(256)
    """How many of a stream's latest events are kept for resumption with `Last-Event-ID`."""

    replay_bytes: Limit[int] = Limit(32 * 1024 * 1024)
    """Maximum size of the events kept for resumption, across all streams."""
