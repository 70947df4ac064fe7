"""Every setting, with its default and its help. The variable is `MDDB_` and the name."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    model_validator,
)

from config.values import (
    CommaSeparated,
    Duration,
    FilePath,
    Listen,
    ListenAddress,
    NamedFolders,
    NamedKeys,
    Port,
    PostgresUrl,
    Prefix,
    Timeout,
    without_credentials,
)

Mode = Literal["read", "write", "wr"]
Toolset = Literal["core", "bulk", "admin", "search", "schema", "events", "memory"]

LARGEST_DEFAULT_PAGE = 200
"""No request asks for more by default, nor does the console, so no setting can refuse them."""

_KIB = 1024
_MIB = 1024 * _KIB


@dataclass(frozen=True, slots=True)
class Names:
    """Where a setting can be given, besides its own variable."""

    file_key: str | None
    flag: str | None
    old_variables: tuple[str, ...]


def _setting(
    default: object,
    help_text: str,
    file_key: str | None = None,
    *,
    flag: str | None = None,
    also: tuple[str, ...] = (),
) -> Any:
    field: Any = Field(default, description=help_text)
    field.metadata.append(Names(file_key, flag, also))
    return field


class _OfOwner:
    """Marks a setting that only counts in the process that owns the database."""


def _owner_setting(default: object, help_text: str, file_key: str) -> Any:
    field = _setting(default, help_text, file_key)
    field.metadata.append(_OfOwner())
    return field


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    path: FilePath = _setting("mddb.db", "The database file.", "database.path", flag="db")
    database_url: PostgresUrl | None = _setting(
        None,
        "`postgresql://…` keeps the data there, for any number of replicas to share. Only each "
        "replica's own index is then kept beside the path.",
        "database.url",
    )
    mode: Mode = _setting(
        "wr",
        "`read` refuses every write, and erases no history; `write` and `wr` allow writes.",
        "database.mode",
        flag="mode",
    )
    backup_dir: FilePath | None = _setting(
        None,
        "The folder of backups. Without it, `backups` beside the database.",
        "database.backupDir",
    )
    deleted_retention: Duration = _owner_setting(
        "30d", "How long a deleted document keeps its history.", "database.deletedRetention"
    )
    change_retention: Duration = _owner_setting(
        "30d", "How long the change log keeps a change.", "database.changeRetention"
    )
    watch: NamedFolders = _setting(
        (),
        "Keep a collection in step with a folder, as `NAME=FOLDER`. `NAME=` stops that.",
        "watch.folders",
        flag="watch",
    )
    watch_lang: Annotated[str, Field(max_length=64)] | None = _setting(
        None, "The language of those folders' documents.", "watch.lang", flag="lang"
    )
    write_back: bool = _setting(
        False,
        "Let writes to a watched collection change its files.",
        "watch.writeBack",
        flag="write-back",
    )
    log_level: Literal["debug", "info", "warning", "error"] = _setting(
        "info",
        "The least severe message written to stderr: `debug`, `info`, `warning` or `error`.",
        "log.level",
    )
    log_format: Literal["text", "json"] = _setting(
        "text", "`json` writes each message as one object.", "log.format"
    )
    log_requests: bool = _setting(False, "Log each request to either port.", "log.requests")
    mcp_logging_enabled: bool = _setting(
        False, "Log each request of MCP, on its port or on stdio.", "mcp.logging"
    )
    metrics: bool = _setting(True, "Serve `/metrics`.", "metrics.enabled")
    metrics_public: bool = _setting(
        False, "With auth, serve it to anyone, without naming collections.", "metrics.public"
    )

    http_enabled: bool = _setting(True, "Serve REST.", "http.enabled", flag="http-enabled")
    http_addr: Listen = _setting(
        "localhost:8080",
        "Where REST listens. `:8080` means all interfaces, and `unix:PATH` a socket.",
        "http.addr",
        flag="http-addr",
        also=("MDDB_ADDR",),
    )
    http_port: Port | None = _setting(None, "Changes only the port of REST. 0 takes a free one.")
    console_enabled: bool = _setting(True, "Serve the web console on that port.", "http.console")
    api_mode: Mode | None = _setting(None, "Replaces `MDDB_MODE`, for REST.", "http.mode")
    allowed_hosts: Annotated[tuple[str, ...], CommaSeparated] = _setting(
        (), "Names with dots by which either port may be reached, or `*`.", "http.allowedHosts"
    )
    cors_origins: Annotated[tuple[str, ...], CommaSeparated] = _setting(
        (),
        "Origins of other web pages that may call either port, or `*`.",
        "http.corsOrigins",
        also=("MDDB_CORS_ORIGIN",),
    )

    mcp_enabled: bool = _setting(True, "Serve MCP over HTTP.", "mcp.enabled", flag="mcp-enabled")
    mcp_addr: Listen = _setting(
        "localhost:9000",
        "Where MCP listens. `:9000` means all interfaces, and `unix:PATH` a socket.",
        "mcp.addr",
        flag="mcp-addr",
    )
    mcp_port: Port | None = _setting(None, "Changes only the port of MCP. 0 takes a free one.")
    mcp_stdio: bool = _setting(
        False, "Serve MCP on stdin and stdout, and open no port.", "mcp.stdio", flag="mcp-stdio"
    )
    mcp_mode: Mode | None = _setting(None, "Replaces `MDDB_MODE`, for MCP.", "mcp.mode")
    mcp_protocol_version: Literal["2026-07-28", "2025-11-25"] | None = _setting(
        None,
        "Serve only this revision of MCP: `2026-07-28` or `2025-11-25`.",
        "mcp.protocolVersion",
    )
    mcp_toolsets: Annotated[tuple[Literal[Toolset, "all"], ...], CommaSeparated] = _setting(
        "core",
        "The toolsets on offer: any of `core`, `bulk`, `admin`, `search`, `schema`, `events` and "
        "`memory`, or `all`.",
        "mcp.toolsets",
    )
    mcp_builtin_tools: bool = _setting(
        True, "Offer the toolsets. Off leaves only custom tools and plugins.", "mcp.builtinTools"
    )
    mcp_config: FilePath | None = _setting(None, "A YAML file of custom tools.", "mcp.config")
    mcp_plugins: Annotated[tuple[str, ...], CommaSeparated] = _setting(
        (), "Functions that add tools, as `module:function` or `file.py:function`.", "mcp.plugins"
    )
    mcp_subscriptions: bool = _setting(
        False, "Tell subscribers when a document or a collection changes.", "mcp.subscriptions"
    )
    mcp_tasks: bool = _setting(
        False, "Run long tools as tasks, for clients that declare them.", "mcp.tasks"
    )
    mcp_confirm_destructive: bool = _setting(
        False, "Ask the user before a tool erases data for good.", "mcp.confirmDestructive"
    )
    mcp_mirror_collection: bool = _setting(
        False, "Have `collection` mirrored as `Mcp-Param-Collection`.", "mcp.mirrorCollection"
    )
    mcp_state_key: SecretStr | None = _setting(
        None, "Signs `requestState`. Without it, a key is made and stored.", "mcp.stateKey"
    )
    mcp_instructions: str | None = _setting(
        None, "Replaces the instructions that a model is given.", "mcp.instructions"
    )
    mcp_server_name: str = _setting("mddbd", "The name in `serverInfo`.", "mcp.serverInfo.name")
    mcp_server_description: str | None = _setting(
        None, "The description in `serverInfo`.", "mcp.serverInfo.description"
    )
    mcp_server_vendor: str | None = _setting(
        None, "The vendor in `serverInfo`.", "mcp.serverInfo.vendor"
    )
    mcp_server_homepage: str | None = _setting(
        None, "The home page in `serverInfo`.", "mcp.serverInfo.homepage"
    )
    mcp_max_result_bytes: Annotated[int, Field(ge=_KIB)] = _setting(
        32 * _KIB,
        "The size at which a tool's result is cut. Left unset, VS Code and Copilot get 8,000.",
        "mcp.maxResultBytes",
    )
    mcp_max_sessions: PositiveInt = _setting(
        10_000, "Handshake sessions open at once.", "mcp.maxSessions"
    )
    mcp_session_timeout: Timeout = _setting(
        "1h", "How long a handshake session may lie idle.", "mcp.sessionTimeout"
    )
    mcp_answer_timeout: Timeout = _setting(
        "10m", "How long a client has to answer a tool's question.", "mcp.answerTimeout"
    )
    mcp_max_tasks: PositiveInt = _setting(256, "Tasks at once, and jobs too.", "mcp.maxTasks")
    mcp_task_ttl: Timeout = _setting(
        "1h", "How long a task may run, and the result of a task or a job is kept.", "mcp.taskTtl"
    )
    mcp_max_streams: PositiveInt = _setting(1000, "MCP's streams open at once.", "mcp.maxStreams")

    auth_enabled: bool = _setting(
        False, "Close both ports to all but users and keys.", "auth.enabled"
    )
    auth_jwt_secret: SecretStr | None = _setting(
        None, "Signs tokens, and is needed with auth: 32 random bytes or more.", "auth.jwtSecret"
    )
    auth_jwt_expiry: Timeout = _setting("24h", "How long a token lasts.", "auth.jwtExpiry")
    auth_admin_username: str = _setting("admin", "The first admin's name.", "auth.adminUsername")
    auth_admin_password: SecretStr | None = _setting(
        None, "Creates that admin if there is no such user.", "auth.adminPassword"
    )
    mcp_api_key_enabled: bool = _setting(
        False, "Close the MCP port to all but keys, even with auth off.", "mcp.apiKeyEnabled"
    )
    mcp_api_keys: NamedKeys = _setting(
        (), "More keys for that, as `key:name,key:name`. Each reads and writes.", "mcp.apiKeys"
    )

    production: bool = _setting(
        False, "Refuse to serve without auth, a long secret, TLS and rate limits.", "production"
    )
    tls_enabled: bool = _setting(False, "Serve both ports over TLS.", "tls.enabled")
    tls_cert: FilePath | None = _setting(
        None, "The server's certificate and its chain, in PEM.", "tls.certFile"
    )
    tls_key: FilePath | None = _setting(None, "Its private key, in PEM.", "tls.keyFile")
    tls_client_ca: FilePath | None = _setting(
        None, "Ask clients for a certificate from one of these authorities.", "tls.clientCAFile"
    )
    tls_client_auth: Literal["require", "request"] = _setting(
        "require", "`request` also lets in a client that has none.", "tls.clientAuth"
    )
    tls_insecure_ok: bool = _setting(
        False, "In production, leave TLS to a proxy in front.", "tls.insecureOk"
    )

    rate_limit_enabled: bool = _setting(
        False, "Limit how often each client may call REST.", "http.rateLimit.enabled"
    )
    rate_limit_requests: PositiveInt = _setting(
        100, "A client's requests in one window.", "http.rateLimit.requests"
    )
    rate_limit_burst: NonNegativeInt = _setting(
        50, "How many more are let through.", "http.rateLimit.burst"
    )
    rate_limit_window: Timeout = _setting("60s", "How long a window is.", "http.rateLimit.window")
    rate_limit_by: Literal["ip", "user"] = _setting(
        "ip", "What counts as one client: `ip` or `user`.", "http.rateLimit.by"
    )
    mcp_rate_limit_enabled: bool = _setting(
        False, "Limit how often each client may call the MCP port.", "mcp.rateLimit.enabled"
    )
    mcp_rate_limit_requests: PositiveInt = _setting(
        100, "A client's requests in one window.", "mcp.rateLimit.requests"
    )
    mcp_rate_limit_burst: NonNegativeInt = _setting(
        20, "How many more are let through.", "mcp.rateLimit.burst"
    )
    mcp_rate_limit_window: Timeout = _setting(
        "60s", "How long a window is.", "mcp.rateLimit.window"
    )
    mcp_rate_limit_by: Literal["ip", "api_key", "session"] = _setting(
        "ip", "What counts as one client: `ip`, `api_key` or `session`.", "mcp.rateLimit.by"
    )

    outbound_allow_private: bool = _owner_setting(
        False,
        "Let webhooks, callbacks and `import-url` reach private and loopback addresses.",
        "outbound.allowPrivate",
    )
    outbound_allowlist: Annotated[tuple[str, ...], CommaSeparated] = _owner_setting(
        (), "Hosts that they may reach at any address.", "outbound.allowlist"
    )
    sse_enabled: bool = _setting(True, "Serve `/v1/events`.", "sse.enabled")
    sse_max_clients: PositiveInt = _setting(
        1000, "Streams of events open at once.", "sse.maxClients"
    )
    sse_max_per_ip: PositiveInt = _setting(5, "Those from one address.", "sse.maxPerIP")
    sse_heartbeat: Timeout = _setting("30s", "How long a stream may be silent.", "sse.heartbeat")
    max_webhooks: PositiveInt = _owner_setting(100, "Webhooks in the database.", "limits.webhooks")
    webhook_delivery: bool = _owner_setting(
        True, "Off holds every event back, as a copy of a database should.", "webhooks.delivery"
    )
    webhook_timeout: Timeout = _owner_setting(
        "10s", "How long a webhook's receiver has to answer.", "webhooks.timeout"
    )
    webhook_backoff: Timeout = _owner_setting(
        "1s", "The wait after a failed delivery. It doubles, up to 5 minutes.", "webhooks.backoff"
    )

    fts_default_lang: Annotated[str, Field(max_length=16)] = _owner_setting(
        "en",
        "The language of a document that names none, and the stemmer for unknown languages.",
        "fts.defaultLang",
    )
    fts_stemming: bool = _owner_setting(True, "Match other forms of a word.", "fts.stemmingEnabled")
    fts_synonyms: bool = _owner_setting(
        True, "Match the synonyms of a word.", "fts.synonymsEnabled"
    )
    fts_timeout: Timeout = _owner_setting("5s", "How long one search may run.", "fts.timeout")
    search_stats: bool = _owner_setting(
        True, "Add `searchStats` to REST's results.", "fts.searchStats"
    )

    embedding_provider: Literal["none", "local", "openai", "ollama", "voyage", "cohere"] = (
        _owner_setting(
            "none",
            "Who embeds text, for search by meaning: `local`, which needs no account, `openai`, "
            "`ollama`, `voyage` or `cohere`.",
            "embedding.provider",
        )
    )
    embedding_model: str | None = _owner_setting(
        None, "The model. Without it, the provider's usual one.", "embedding.model"
    )
    embedding_api_url: str | None = _owner_setting(
        None, "Replaces the provider's URL.", "embedding.apiUrl"
    )
    embedding_api_key: SecretStr | None = _owner_setting(
        None, "The provider's key.", "embedding.apiKey"
    )
    embedding_dimensions: Annotated[int, Field(ge=1, le=16_384)] | None = _owner_setting(
        None, "The length of a vector. Without it, the model's own.", "embedding.dimensions"
    )
    embedding_max_tokens: Annotated[int, Field(ge=128, le=1_000_000)] | None = _owner_setting(
        None,
        "The most that the model takes at once, if mddbd does not know.",
        "embedding.maxTokens",
    )
    embedding_query_prefix: Prefix | None = _owner_setting(
        None,
        "Put before each query, or `none`. Without it, the model's own.",
        "embedding.queryPrefix",
    )
    embedding_document_prefix: Prefix | None = _owner_setting(
        None,
        "Put before each chunk, or `none`. Without it, the model's own.",
        "embedding.documentPrefix",
    )
    embedding_chunk_size: Annotated[int, Field(ge=100, le=100_000)] = _owner_setting(
        1500, "The most bytes of text in one chunk.", "embedding.chunkSize"
    )

    max_requests: PositiveInt = _setting(
        1000, "Requests in flight on each port, not counting event streams.", "limits.requests"
    )
    max_connections: PositiveInt = _setting(
        10_000,
        "Open connections on both ports together. The open file limit may lower it.",
        "limits.connections",
    )
    max_unsent_bytes: PositiveInt = _setting(
        256 * _MIB,
        "Total bytes of responses that are being built, or that clients have not yet read.",
        "limits.unsentBytes",
    )
    send_timeout: Timeout = _setting(
        "30s",
        "How long a client may stop reading a response before it is disconnected.",
        "limits.sendTimeout",
    )
    idle_timeout: Timeout = _setting(
        "2m", "How long a connection may take to bring a request's headers.", "limits.idleTimeout"
    )
    shutdown_timeout: Duration = _setting(
        "5s", "How long requests in flight may delay a stop.", "limits.shutdownTimeout"
    )
    max_body_bytes: NonNegativeInt = _setting(
        32 * _MIB, "One request, after decompression. 0 lifts the limit.", "limits.bodyBytes"
    )
    body_timeout: Timeout = _setting(
        "30s",
        "How long a request's body may take to arrive, and an upload may stall.",
        "limits.bodyTimeout",
    )
    max_upload_bytes: PositiveInt = _setting(
        100 * _MIB, "One upload with all its files, after decompression.", "limits.uploadBytes"
    )
    max_upload_parts: PositiveInt = _setting(
        1000, "The files and fields of one upload.", "limits.uploadParts"
    )
    convert_timeout: Timeout = _owner_setting(
        "60s", "How long one file may take to be converted to Markdown.", "convert.timeout"
    )
    convert_memory_bytes: Annotated[int, Field(ge=128 * _MIB)] = _owner_setting(
        1024 * _MIB,
        "The memory of a process that converts a file, on Linux.",
        "convert.memoryBytes",
    )
    convert_processes: PositiveInt = _owner_setting(
        2, "How many files are converted at once.", "convert.processes"
    )
    max_queued_conversions: NonNegativeInt = _owner_setting(
        32,
        "How many more files may be waiting for that, or being fetched.",
        "limits.queuedConversions",
    )
    fetch_timeout: Timeout = _owner_setting(
        "30s", "How long `import-url` may take to fetch a file.", "limits.fetchTimeout"
    )
    max_fetch_bytes: PositiveInt = _owner_setting(
        32 * _MIB, "A file that `import-url` fetches, after decompression.", "limits.fetchBytes"
    )
    max_json_depth: Annotated[int, Field(ge=8, le=200)] = _setting(
        64, "How deeply a request's JSON may nest.", "limits.jsonDepth"
    )
    max_json_values: PositiveInt = _setting(
        1_000_000, "How many values a request's JSON may hold.", "limits.jsonValues"
    )
    max_document_bytes: PositiveInt = _owner_setting(
        16 * _MIB, "One document's text.", "limits.documentBytes"
    )
    max_front_matter_bytes: PositiveInt = _owner_setting(
        256 * _KIB, "One document's front matter, and its meta.", "limits.frontMatterBytes"
    )
    max_batch_documents: PositiveInt = _owner_setting(
        10_000, "Documents in one batch.", "limits.batchDocuments"
    )
    max_query_bytes: PositiveInt = _owner_setting(
        16 * _KIB, "One search's query.", "limits.queryBytes"
    )
    max_page_size: Annotated[int, Field(ge=LARGEST_DEFAULT_PAGE)] = _owner_setting(
        1000, f"Results in one page. At least {LARGEST_DEFAULT_PAGE}.", "limits.pageSize"
    )
    max_page_bytes: PositiveInt = _owner_setting(
        128 * _MIB, "The text of all the documents in one page.", "limits.pageBytes"
    )
    max_queued_writes: PositiveInt = _owner_setting(
        50_000, "Writes waiting for their commit.", "limits.queuedWrites"
    )
    max_queued_bytes: PositiveInt = _owner_setting(
        256 * _MIB, "The text of the writes waiting for their commit.", "limits.queuedBytes"
    )
    max_stored_tasks: PositiveInt = _owner_setting(
        10_000, "Tasks and jobs in the database, running or finished.", "limits.storedTasks"
    )

    _private_copy: Path | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_auth(self) -> Self:
        if self.auth_enabled and self.auth_jwt_secret is None:
            raise ValueError(
                "MDDB_AUTH_ENABLED needs MDDB_AUTH_JWT_SECRET: make one with `openssl rand -hex 32`"
            )
        if self.mcp_api_keys and not self.mcp_api_key_enabled:
            raise ValueError("MDDB_MCP_API_KEYS closes nothing without MDDB_MCP_API_KEY_ENABLED")
        return self

    def on_private_copy(self, copy: Path, changes: Mapping[str, object]) -> Self:
        """Return changed settings that open `copy`, and still show the database's own name."""
        settings = self.model_copy(update=changes)
        settings._private_copy = copy
        return settings

    @property
    def postgres_url(self) -> str | None:
        """With its password."""
        return self.database_url.get_secret_value() if self.database_url else None

    @property
    def database_name(self) -> str:
        """Fit to be shown."""
        return without_credentials(self.postgres_url) if self.postgres_url else str(self.path)

    @property
    def local_path(self) -> Path:
        """The name beside which the lock, socket and index are. No two databases share one."""
        if not self.postgres_url:
            return self._private_copy or self.path
        # The user and `options` can choose the database too: a Supabase project, or a search path.
        url = urlsplit(self.postgres_url)
        choices = [pair for pair in parse_qsl(url.query) if pair[0] in ("user", "options")]
        identity = repr([self.database_name, url.username, choices])
        digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
        return self.path.with_name(f"{self.path.name}.postgres-{digest}")

    @property
    def is_read_only(self) -> bool:
        """Whether every transport that a server opens with these settings is in read mode."""
        modes = []
        if self.http_enabled and not self.mcp_stdio:
            modes.append(self.api_mode or self.mode)
        if self.mcp_enabled or self.mcp_stdio:
            modes.append(self.mcp_mode or self.mode)
        return all(mode == "read" for mode in modes)

    @property
    def mcp_requires_auth(self) -> bool:
        return self.auth_enabled or self.mcp_api_key_enabled

    @property
    def rest_address(self) -> ListenAddress:
        return _with_port(self.http_addr, self.http_port)

    @property
    def mcp_address(self) -> ListenAddress:
        return _with_port(self.mcp_addr, self.mcp_port)


def variable_of(setting: str) -> str:
    return f"MDDB_{setting.upper()}"


def names_of(setting: str) -> Names:
    return next(each for each in Settings.model_fields[setting].metadata if isinstance(each, Names))


def is_of_owner(setting: str) -> bool:
    """Whether the value of the process that owns the database is in force for all the others."""
    return any(isinstance(mark, _OfOwner) for mark in Settings.model_fields[setting].metadata)


def is_secret(setting: str) -> bool:
    return SecretStr.__name__ in str(Settings.model_fields[setting].annotation)


def _with_port(address: ListenAddress, port: int | None) -> ListenAddress:
    return address if port is None else address._replace(port=port)
