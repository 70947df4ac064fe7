"""MCP protocol versions (revisions), version negotiation, and the differences between them.

The differences are two tables: an `Era` for the stateless and the handshake lifecycle, and the
revision that introduced each `Feature`. Other modules read these tables, and never compare
protocol versions themselves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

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

_INTRODUCED_IN: Mapping[Feature, str] = {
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

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class TaskRules:
    """How tasks behave in one era."""

    methods: frozenset[str]
    """The `tasks/` methods, which are available only if a tool supports tasks."""

    server_decides: bool
    """Whether the handler starts a task, for a client that declares the tasks extension.
    Otherwise the client requests one in `params.task`."""

    ttl_member: str
    poll_member: str

    inlines_outcome: bool
    """Whether `tasks/get` includes input requests and the outcome. Otherwise `tasks/result`
    delivers them."""

    tool_error_fails: bool
    """Whether a result with `isError` makes its task `failed` rather than `completed`."""

    cancel_returns_task: bool
    """Whether `tasks/cancel` returns the task, and is an error for a finished task.
    Otherwise its result is empty."""

    notification: str
    """The method of a task status notification."""

    notifies_session: bool
    """Whether status notifications go to the session that created the task.
    Otherwise they go to `subscriptions/listen` streams."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Era:
    """The behavior shared by the stateless revisions, or by the handshake revisions."""

    name: str
    """The era's name, which is stored as part of each task's owner."""

    methods: frozenset[str]

    subscription_methods: frozenset[str]
    """Methods that are available only if a resource supports subscriptions."""

    removed_method_hints: Mapping[str, str]
    """Hints for the methods that this era removed, by method name."""

    has_sessions: bool
    """Whether a client sends its capabilities once, in `initialize`, rather than per request."""

    has_result_type: bool
    """Whether a result carries `resultType` and the server's name."""

    cache_hints: Mapping[str, Mapping[str, int | str]]
    """The `ttlMs` and `cacheScope` of each cacheable method's result."""

    changing_list_hints: Mapping[str, int]
    """Overrides of the cache hints for a list with `listChanged`."""

    filtered_list_hints: Mapping[str, int | str]
    """Overrides of the cache hints for a list that is filtered by principal."""

    uses_round_trips: bool
    """Whether an input request ends the request with `input_required`, for the client to retry.
    Otherwise it is a server-to-client JSON-RPC request."""

    tasks: TaskRules

    resource_not_found_code: int

    errors_set_status: bool
    """Whether a method's error sets the HTTP status. Otherwise the status is 200."""

    disconnect_cancels: bool
    """Whether closing the HTTP connection cancels its request."""


_LIST_METHODS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
_SHARED_METHODS = frozenset(
    {*_LIST_METHODS, "tools/call", "prompts/get", "resources/read", "completion/complete"}
)

_CACHE_PUBLICLY: Mapping[str, int | str] = {"ttlMs": 3_600_000, "cacheScope": "public"}
_DO_NOT_CACHE: Mapping[str, int | str] = {"ttlMs": 0, "cacheScope": "private"}

_NO_HANDSHAKE_HINT = "send your request directly, with _meta; server/discover describes the server"

STATELESS = Era(
    name="stateless",
    methods=_SHARED_METHODS | {"server/discover", "subscriptions/listen"},
    subscription_methods=frozenset(),
    removed_method_hints={
        "initialize": _NO_HANDSHAKE_HINT,
        "notifications/initialized": _NO_HANDSHAKE_HINT,
        "ping": "nothing replaces it, so send your request directly, or server/discover",
        "logging/setLevel": "set io.modelcontextprotocol/logLevel in the _meta of each request",
        "resources/subscribe": "use subscriptions/listen",
        "resources/unsubscribe": "use subscriptions/listen, and cancel it to unsubscribe",
        "tasks/result": "use tasks/get, which carries the result",
        "tasks/list": "keep the id of each task, and use tasks/get",
    },
    has_sessions=False,
    has_result_type=True,
    cache_hints={
        **dict.fromkeys(("server/discover", *_LIST_METHODS), _CACHE_PUBLICLY),
        "resources/read": _DO_NOT_CACHE,
    },
    changing_list_hints={"ttlMs": 5000},
    filtered_list_hints={"ttlMs": 60_000, "cacheScope": "private"},
    uses_round_trips=True,
    tasks=TaskRules(
        methods=frozenset({"tasks/get", "tasks/update", "tasks/cancel"}),
        server_decides=True,
        ttl_member="ttlMs",
        poll_member="pollIntervalMs",
        inlines_outcome=True,
        tool_error_fails=False,
        cancel_returns_task=False,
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
    removed_method_hints={},
    has_sessions=True,
    has_result_type=False,
    cache_hints={},
    changing_list_hints={},
    filtered_list_hints={},
    uses_round_trips=False,
    tasks=TaskRules(
        methods=frozenset({"tasks/get", "tasks/result", "tasks/list", "tasks/cancel"}),
        server_decides=False,
        ttl_member="ttl",
        poll_member="pollInterval",
        inlines_outcome=False,
        tool_error_fails=True,
        cancel_returns_task=True,
        notification="notifications/tasks/status",
        notifies_session=True,
    ),
    resource_not_found_code=-32002,
    errors_set_status=False,  # These clients take a 404 to mean that their session has ended.
    disconnect_cancels=False,
)


@dataclass(frozen=True, slots=True, eq=False)
class Revision:
    """A protocol version. Its name is a date, so names sort from oldest to newest."""

    name: str
    era: Era

    def has(self, feature: Feature) -> bool:
        return self.name >= _INTRODUCED_IN[feature]

    @property
    def has_batches(self) -> bool:
        return self.name == BATCH_REVISION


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


def is_stateless_version(name: str) -> bool:
    """Return whether the name is that of a known revision of the stateless era."""
    return name in REVISIONS and REVISIONS[name].era is STATELESS


def negotiate(requested: object) -> Revision:
    """Choose a session's version: the requested handshake revision, or else the newest one."""
    revision = REVISIONS.get(requested) if isinstance(requested, str) else None
    return revision if revision and revision.era is HANDSHAKE else REVISIONS[HANDSHAKE_REVISION]


@dataclass(frozen=True, slots=True)
class ServedRevisions:
    """The protocol versions that a server supports. An unknown pin raises `ValueError`."""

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
        """The newest revision that `initialize` negotiates, or `None` if the pin rules it out."""
        return HANDSHAKE_REVISION if HANDSHAKE_REVISION in self.supported else None

    def serves(self, era: Era) -> bool:
        """Return whether the era is enabled. A pin enables all of its era's revisions."""
        return self.pin is None or REVISIONS[self.pin].era is era
