"""Everything that differs between the two eras of MCP, as one table.

Other modules ask an `Era` what to do. None of them compares revisions.

The revisions of MCP, what each one added, and which of them a server serves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class TaskRules:
    methods: frozenset[str]
    """Served if some tool supports tasks."""

    server_decides: bool
    """Whether a handler detaches for a client that declares the extension, or a client asks
    for a task in `params.task`."""

    ttl_member: str
    poll_member: str

    inlines_outcome: bool
    """Whether a task shows its questions and its outcome, or `tasks/result` brings them."""

    tool_error_fails: bool
    """Whether a result with `isError` fails its task, or completes it."""

    cancel_reports: bool
    """Whether `tasks/cancel` returns the task and refuses a finished one, or only acknowledges."""

    notification: str

    notifies_session: bool
    """Whether a change goes to the session that began the task, or to whoever listens for it."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Era:
    name: str

    methods: frozenset[str]

    subscription_methods: frozenset[str]
    """Served if some resource has a topic."""

    replacements: Mapping[str, str]
    """What to tell a client that calls a method of another era."""

    has_sessions: bool
    """Whether a client describes itself once, in `initialize`, or in each request's `_meta`."""

    labels_results: bool
    """Whether a result carries `resultType` and the server's name."""

    cache_hints: Mapping[str, Mapping[str, int | str]]
    """What the result of each cacheable method says about caching."""

    changing_list_hints: Mapping[str, int]
    """What a list that may change says instead."""

    personal_list_hints: Mapping[str, int | str]
    """What a list that depends on its reader says instead."""

    asks_by_retry: bool
    """Whether a question ends the request, to be sent again, or is a request from the server."""

    tasks: TaskRules

    resource_not_found_code: int

    errors_set_status: bool
    """Whether a method's error shows in the HTTP status, or rides on 200."""

    disconnect_cancels: bool
    """Whether closing the HTTP connection cancels its request."""


_LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
_SHARED_METHODS = frozenset(
    {*_LISTS, "tools/call", "prompts/get", "resources/read", "completion/complete"}
)

_SAME_FOR_EVERYONE: Mapping[str, int | str] = {"ttlMs": 3_600_000, "cacheScope": "public"}
_LIVE_AND_PRIVATE: Mapping[str, int | str] = {"ttlMs": 0, "cacheScope": "private"}

_NO_HANDSHAKE = "send the request you want, with _meta; server/discover describes the server"

STATELESS = Era(
    name="stateless",
    methods=_SHARED_METHODS | {"server/discover", "subscriptions/listen"},
    subscription_methods=frozenset(),
    replacements={
        "initialize": _NO_HANDSHAKE,
        "notifications/initialized": _NO_HANDSHAKE,
        "ping": "nothing replaces it, so send the request you want, or server/discover",
        "logging/setLevel": "set io.modelcontextprotocol/logLevel in the _meta of each request",
        "resources/subscribe": "use subscriptions/listen",
        "resources/unsubscribe": "use subscriptions/listen, and cancel it to unsubscribe",
        "tasks/result": "use tasks/get, which carries the result",
        "tasks/list": "keep the id of each task, and use tasks/get",
    },
    has_sessions=False,
    labels_results=True,
    cache_hints={
        **dict.fromkeys(("server/discover", *_LISTS), _SAME_FOR_EVERYONE),
        "resources/read": _LIVE_AND_PRIVATE,
    },
    changing_list_hints={"ttlMs": 5000},
    personal_list_hints={"ttlMs": 60_000, "cacheScope": "private"},
    asks_by_retry=True,
    tasks=TaskRules(
        methods=frozenset({"tasks/get", "tasks/update", "tasks/cancel"}),
        server_decides=True,
        ttl_member="ttlMs",
        poll_member="pollIntervalMs",
        inlines_outcome=True,
        tool_error_fails=False,
        cancel_reports=False,
        notification="notifications/tasks",
        notifies_session=False,
    ),
    resource_not_found_code=-32602,
    errors_set_status=True,
    disconnect_cancels=True,
)

HANDSHAKE = Era(
    name="handshake",
    methods=_SHARED_METHODS | {"initialize", "ping", "logging/setLevel"},
    subscription_methods=frozenset({"resources/subscribe", "resources/unsubscribe"}),
    replacements={},
    has_sessions=True,
    labels_results=False,
    cache_hints={},
    changing_list_hints={},
    personal_list_hints={},
    asks_by_retry=False,
    tasks=TaskRules(
        methods=frozenset({"tasks/get", "tasks/result", "tasks/list", "tasks/cancel"}),
        server_decides=False,
        ttl_member="ttl",
        poll_member="pollInterval",
        inlines_outcome=False,
        tool_error_fails=True,
        cancel_reports=True,
        notification="notifications/tasks/status",
        notifies_session=True,
    ),
    resource_not_found_code=-32002,
    errors_set_status=False,  # These clients take a 404 to mean that their session has ended.
    disconnect_cancels=False,
)


STATELESS_REVISION = "2026-07-28"
HANDSHAKE_REVISION = "2025-11-25"
BATCH_REVISION = "2025-03-26"
"""The only revision with JSON-RPC batches."""

PINNABLE_REVISIONS = (STATELESS_REVISION, HANDSHAKE_REVISION)

Feature = Literal[
    "audio",
    "completions",
    "tool annotations",
    "resource links",
    "structured output",
    "titles",
    "elicitation",
    "tasks",
    "stream polling",
    "server details",
]

_INTRODUCED: Mapping[Feature, str] = {
    "audio": "2025-03-26",
    "completions": "2025-03-26",
    "tool annotations": "2025-03-26",
    "resource links": "2025-06-18",
    "structured output": "2025-06-18",
    "titles": "2025-06-18",
    "elicitation": "2025-06-18",
    "server details": "2025-11-25",
    "tasks": "2025-11-25",
    "stream polling": "2025-11-25",
}


@dataclass(frozen=True, slots=True, eq=False)
class Revision:
    name: str
    era: Era

    def has(self, feature: Feature) -> bool:
        return self.name >= _INTRODUCED[feature]


REVISIONS: Mapping[str, Revision] = {
    revision.name: revision
    for revision in (
        Revision(STATELESS_REVISION, STATELESS),
        Revision(HANDSHAKE_REVISION, HANDSHAKE),
        Revision("2025-06-18", HANDSHAKE),
        Revision(BATCH_REVISION, HANDSHAKE),
        Revision("2024-11-05", HANDSHAKE),
    )
}


def negotiate(requested: object) -> Revision:
    """What `initialize` agrees to: the revision asked for, if it has a handshake."""
    revision = REVISIONS.get(requested) if isinstance(requested, str) else None
    return revision if revision and revision.era is HANDSHAKE else REVISIONS[HANDSHAKE_REVISION]


@dataclass(frozen=True, slots=True)
class ServedRevisions:
    """Which revisions a server serves. An unknown pin is a `ValueError` naming the known ones."""

    pin: str | None = None

    def __post_init__(self) -> None:
        if self.pin is not None and self.pin not in PINNABLE_REVISIONS:
            known = " or ".join(PINNABLE_REVISIONS)
            raise ValueError(f"cannot pin MCP revision {self.pin!r}: choose {known}")

    @property
    def pinned(self) -> bool:
        return self.pin is not None

    @property
    def supported(self) -> tuple[str, ...]:
        """The revisions that are advertised, newest first."""
        return PINNABLE_REVISIONS if self.pin is None else (self.pin,)

    @property
    def newest(self) -> str:
        return self.supported[0]

    @property
    def handshake(self) -> str | None:
        """The newest revision that `initialize` agrees to. `None` if it is refused."""
        return HANDSHAKE_REVISION if HANDSHAKE_REVISION in self.supported else None

    def serves(self, era: Era) -> bool:
        """A pin chooses an era, so the handshake pin still serves that era's older revisions."""
        return self.pin is None or REVISIONS[self.pin].era is era
