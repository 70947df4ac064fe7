"""What a client may ask of the endpoint, and the setting that would allow it more."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Amount = TypeVar("Amount", int, float)


@dataclass(frozen=True, slots=True)
class Limit(Generic[Amount]):
    """A bound, with the name of the application's setting for a refusal to point to."""

    value: Amount
    setting: str | None = None

    def describe(self, unit: str) -> str:
        """For a refusal, as in "the limit of 64 levels (MAX_JSON_DEPTH)"."""
        amount = f"{self.value:g}" if isinstance(self.value, float) else f"{self.value:,}"
        return f"the limit of {amount} {unit}" + (f" ({self.setting})" if self.setting else "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Every bound of the endpoint."""

    message_bytes: Limit[int] = Limit(32 * 1024 * 1024)
    """One HTTP body after decompression, or one line on stdio."""

    json_depth: Limit[int] = Limit(64)

    json_values: Limit[int] = Limit(1_000_000)
    """Handlers work by the value, and a few megabytes can hold millions of them."""

    body_seconds: Limit[float] = Limit(30.0)
    """How long an HTTP body may take to arrive."""

    send_seconds: Limit[float] = Limit(30.0)
    """How long a client may take to read one event from a stream."""

    batch_messages: Limit[int] = Limit(100)
    """Members of a JSON-RPC batch, which only revision 2025-03-26 has."""

    sessions: Limit[int] = Limit(10_000)

    session_idle_seconds: Limit[float] = Limit(3600.0)
    """A session with no request and no open stream for this long is ended."""

    streams: Limit[int] = Limit(1000)
    """Standing event streams open at once, and as many of `subscriptions/listen`."""

    handshake_requests: Limit[int] = Limit(10_000)
    """Handshake requests in flight over HTTP, where they outlive a lost connection."""

    stdio_requests: Limit[int] = Limit(256)
    """Requests in flight on stdio."""

    stdio_wait_seconds: Limit[float] = Limit(5.0)
    """How long one request more than that waits for a place before it is refused."""

    page_entries: Limit[int] = Limit(1000)
    """Tools, prompts, resources or templates on one page of a list."""

    answer_seconds: Limit[float] = Limit(600.0)
    """How long a client has to answer a question: the life of a `requestState`."""

    tasks: Limit[int] = Limit(256)
    """Tasks running at once."""

    task_seconds: Limit[float] = Limit(3600.0)
    """A task's time to live, from its creation. One that has not finished by then fails."""

    task_grace_seconds: Limit[float] = Limit(300.0)
    """How much longer a task is kept, so that a client can learn how it ended."""

    task_stop_seconds: Limit[float] = Limit(3.0)
    """How long shutdown waits for a committed task to finish, and then for any to stop."""

    stored_task_bytes: Limit[int] = Limit(64 * 1024 * 1024)
    """What the default task store holds before it refuses new tasks."""

    subscriptions: Limit[int] = Limit(100_000)
    """Subscriptions to resources, of all clients together."""

    client_subscriptions: Limit[int] = Limit(1000)
    """Resources and tasks that one `subscriptions/listen` or one session may follow."""

    replay_events: Limit[int] = Limit(256)
    """The latest events of one stream that are kept for `Last-Event-ID`."""

    replay_bytes: Limit[int] = Limit(32 * 1024 * 1024)
    """The events kept of all streams together."""
