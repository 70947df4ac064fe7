"""Every setting, declared once with its type, default, help text, file key and flag.

A setting's environment variable is `MDDB_` followed by its name in upper case. Its help text is
shown by `--help` and in the reference table, so it must make sense alone.
"""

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
    IPvAnyNetwork,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    model_validator,
)

from config.git_urls import NamedGitUrls, PushBranch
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
    PublicUrl,
    SecureUrl,
    Timeout,
    escape_undecodable,
    without_credentials,
)

_DirectMode = Literal["read", "write", "wr"]
Mode = Literal[_DirectMode, "propose"]
Toolset = Literal["core", "bulk", "admin", "search", "schema", "events", "memory"]
MddbToolset = Literal["documents", "ingest", "webhooks", "code", "geo", "automation", "wordpress"]
"""The names of MDDB's toolsets that mddbd does not use for its own."""

LARGEST_DEFAULT_PAGE = 200
"""The largest page that any default or the console requests, and so the lowest page size limit."""

_KIB = 1024
_MIB = 1024 * _KIB


@dataclass(frozen=True, slots=True)
class SettingNames:
    """A setting's names other than its own environment variable."""

    file_key: str | None
    flag: str | None
    old_variables: tuple[str, ...]


def _setting(
    default: object,
    help_text: str,
    file_key: str | None = None,
    *,
    flag: str | None = None,
    old_variables: tuple[str, ...] = (),
) -> Any:
    field: Any = Field(default, description=help_text)
    field.metadata.append(SettingNames(file_key, flag, old_variables))
    return field


class _OwnerOnly:
    """Marks a setting that takes effect only in the process that owns the database."""


def _owner_setting(default: object, help_text: str, file_key: str) -> Any:
    field = _setting(default, help_text, file_key)
    field.metadata.append(_OwnerOnly())
    return field


class Settings(BaseModel):
    """The validated, immutable configuration of one process."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, defer_build=True)

    path: FilePath = _setting(
        "mddb.db", "Path of the SQLite database file.", "database.path", flag="db"
    )
    database_url: PostgresUrl | None = _setting(
        None,
        "PostgreSQL URL (`postgresql://…`). If set, the data is stored there and any number of "
        "replicas can share it. Only each replica's own index is kept beside `MDDB_PATH`.",
        "database.url",
    )
    mode: _DirectMode = _setting(
        "wr",
        "Access mode: `read` rejects every write and erases no history; `write` and `wr` allow "
        "writes.",
        "database.mode",
        flag="mode",
    )
    backup_dir: FilePath | None = _setting(
        None,
        "Directory for backups. Defaults to `backups`, beside the database.",
        "database.backupDir",
    )
    proposal_retention: Duration = _owner_setting(
        "30d",
        "How long an untouched proposal stays open, and how long a closed one is retained.",
        "database.proposalRetention",
    )
    backup_interval: Duration = _owner_setting(
        0,
        "Time between scheduled backups, such as `24h`. 0 makes none. If unset, an admin can "
        "choose it in the console.",
        "database.backupInterval",
    )
    backup_keep: PositiveInt = _owner_setting(
        7,
        "How many scheduled backups to keep. No other backup is ever deleted.",
        "database.backupKeep",
    )
    backup_before_migration: bool = _setting(
        True,
        "Back the database up before migrating it to a newer format.",
        "database.backupBeforeMigration",
    )
    max_backup_upload_bytes: PositiveInt = _setting(
        16 * 1024 * _MIB, "Maximum size of an uploaded backup.", "limits.backupUploadBytes"
    )
    deleted_retention: Duration = _owner_setting(
        "30d",
        "How long the revision history of a deleted document is retained.",
        "database.deletedRetention",
    )
    change_retention: Duration = _owner_setting(
        "30d", "How long entries are retained in the change log.", "database.changeRetention"
    )
    watch: NamedFolders = _setting(
        (),
        "Keep a collection in sync with a folder, given as `NAME=FOLDER`. `NAME=` stops watching.",
        "watch.folders",
        flag="watch",
    )
    watch_lang: Annotated[str, Field(max_length=64)] | None = _setting(
        None,
        "Language of the documents in watched folders and git repositories.",
        "watch.lang",
        flag="lang",
    )
    write_back: bool = _setting(
        False,
        "Write changes made to a collection back to its watched folder, or commit and push them to "
        "its git repository.",
        "watch.writeBack",
        flag="write-back",
    )
    git: NamedGitUrls = _setting(
        (),
        "Serve a git repository as a collection, given as `NAME=URL` or `NAME=URL#REF:FOLDER`. "
        "`NAME=` stops following.",
        "git.repositories",
        flag="git",
    )
    git_push_branch: PushBranch | None = _setting(
        None,
        "Branch that `--write-back` pushes to, for pull requests, instead of the one that is "
        "followed. `{name}` stands for the collection's name.",
        "git.pushBranch",
        flag="git-push-branch",
    )
    git_interval: Timeout = _owner_setting(
        "1m", "Time between fetches of each git repository.", "git.interval"
    )
    git_timeout: Timeout = _owner_setting(
        "10m", "Time limit of one git command, such as a fetch or a push.", "git.timeout"
    )
    git_max_bytes: PositiveInt = _owner_setting(
        4096 * _MIB,
        "Maximum size on disk of each git repository's clone, and separately of its files.",
        "git.maxBytes",
    )
    git_webhook_secret: SecretStr | None = _setting(
        None,
        "Secret of the push webhook from GitHub, GitLab or Gitea. It enables "
        "`POST /v1/git/webhook`.",
        "git.webhookSecret",
    )
    log_level: Literal["debug", "info", "warning", "error"] = _setting(
        "info",
        "Minimum level of the messages logged to stderr: `debug`, `info`, `warning` or `error`.",
        "log.level",
    )
    log_format: Literal["text", "json"] = _setting(
        "text", "Log format: `text`, or `json` for one JSON object per message.", "log.format"
    )
    log_requests: bool = _setting(
        False, "Log every request to the REST and MCP ports.", "log.requests"
    )
    mcp_logging_enabled: bool = _setting(
        False, "Log every MCP request, over HTTP or stdio.", "mcp.logging"
    )
    metrics: bool = _setting(True, "Serve Prometheus metrics at `/metrics`.", "metrics.enabled")
    metrics_public: bool = _setting(
        False,
        "Serve `/metrics` without credentials, and without collection names, when authentication "
        "is required.",
        "metrics.public",
    )

    http_enabled: bool = _setting(True, "Serve the REST API.", "http.enabled", flag="http-enabled")
    http_addr: Listen = _setting(
        "localhost:8080",
        "Listen address of the REST API. `:8080` means all interfaces, and `unix:PATH` a Unix "
        "socket.",
        "http.addr",
        flag="http-addr",
        old_variables=("MDDB_ADDR",),
    )
    http_port: Port | None = _setting(
        None, "Override only the port of the REST listen address. 0 picks a free port."
    )
    console_enabled: bool = _setting(
        True, "Serve the web console on the REST port.", "http.console"
    )
    api_mode: _DirectMode | None = _setting(
        None, "Access mode of the REST API. Overrides `MDDB_MODE`.", "http.mode"
    )
    allowed_hosts: Annotated[tuple[str, ...], CommaSeparated] = _setting(
        (),
        "Host names that the `Host` header may carry, or `*` for any. This prevents DNS rebinding "
        "on a port without authentication. IP addresses and names without a dot are always "
        "allowed.",
        "http.allowedHosts",
    )
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], CommaSeparated] = _setting(
        (),
        "Addresses or networks of reverse proxies, such as `127.0.0.1,10.0.0.0/8`, whose "
        "`X-Forwarded-For` gives the client's address for limits and logs.",
        "http.trustedProxies",
    )
    cors_origins: Annotated[tuple[str, ...], CommaSeparated] = _setting(
        (),
        "Origins allowed to make cross-origin (CORS) requests to the REST and MCP ports, or `*`.",
        "http.corsOrigins",
        old_variables=("MDDB_CORS_ORIGIN",),
    )

    mcp_enabled: bool = _setting(True, "Serve MCP over HTTP.", "mcp.enabled", flag="mcp-enabled")
    mcp_addr: Listen = _setting(
        "localhost:9000",
        "Listen address of MCP over HTTP. `:9000` means all interfaces, and `unix:PATH` a Unix "
        "socket.",
        "mcp.addr",
        flag="mcp-addr",
    )
    mcp_port: Port | None = _setting(
        None, "Override only the port of the MCP listen address. 0 picks a free port."
    )
    mcp_stdio: bool = _setting(
        False, "Serve MCP on stdin and stdout, and open no port.", "mcp.stdio", flag="mcp-stdio"
    )
    mcp_mode: Mode | None = _setting(
        None,
        "Access mode of MCP. Overrides `MDDB_MODE`. With `propose`, a write changes nothing "
        "until a person accepts it.",
        "mcp.mode",
        flag="mcp-mode",
    )
    mcp_protocol_version: Literal["2026-07-28", "2025-11-25"] | None = _setting(
        None,
        "Serve only one MCP protocol revision: `2026-07-28` or `2025-11-25`.",
        "mcp.protocolVersion",
    )
    mcp_toolsets: Annotated[tuple[Literal[Toolset, "all", MddbToolset], ...], CommaSeparated] = (
        _setting(
            "core",
            "MCP toolsets to enable: any of `core`, `bulk`, `admin`, `search`, `schema`, `events` "
            "and `memory`, or `all`. MDDB's names are accepted too.",
            "mcp.toolsets",
        )
    )
    mcp_builtin_tools: bool = _setting(
        True,
        "Serve the built-in MCP tools. If false, only custom tools and plugins are served.",
        "mcp.builtinTools",
    )
    mcp_config: FilePath | None = _setting(
        None, "Path of a YAML file that defines custom MCP tools.", "mcp.config"
    )
    mcp_plugins: Annotated[tuple[str, ...], CommaSeparated] = _setting(
        (),
        "Plugins that add MCP tools, resources and prompts, each as `module:function` or "
        "`file.py:function`.",
        "mcp.plugins",
    )
    mcp_subscriptions: bool = _setting(
        False,
        "Notify subscribed MCP clients when a document or a collection changes.",
        "mcp.subscriptions",
    )
    mcp_tasks: bool = _setting(
        False,
        "Run long tool calls as MCP tasks, for clients that declare support for tasks.",
        "mcp.tasks",
    )
    mcp_confirm_destructive: bool = _setting(
        False,
        "Ask the user for confirmation before a tool permanently erases data.",
        "mcp.confirmDestructive",
    )
    mcp_mirror_collection: bool = _setting(
        False,
        "Have MCP clients mirror a tool's `collection` argument in the `Mcp-Param-Collection` "
        "header.",
        "mcp.mirrorCollection",
    )
    mcp_state_key: SecretStr | None = _setting(
        None,
        "Key that signs MCP's `requestState`. By default, one is generated and stored in the "
        "database.",
        "mcp.stateKey",
    )
    mcp_instructions: str | None = _setting(
        None,
        "Text that replaces the default instructions that MCP clients give to the model.",
        "mcp.instructions",
    )
    mcp_server_name: str = _setting(
        "mddbd", "Server name reported in MCP's `serverInfo`.", "mcp.serverInfo.name"
    )
    mcp_server_description: str | None = _setting(
        None, "Server description reported in MCP's `serverInfo`.", "mcp.serverInfo.description"
    )
    mcp_server_vendor: str | None = _setting(
        None, "Vendor reported in MCP's `serverInfo`.", "mcp.serverInfo.vendor"
    )
    mcp_server_homepage: str | None = _setting(
        None, "Home page reported in MCP's `serverInfo`.", "mcp.serverInfo.homepage"
    )
    mcp_max_result_bytes: Annotated[int, Field(ge=_KIB)] = _setting(
        32 * _KIB,
        "Size in bytes at which a tool result is truncated. If unset, the limit for VS Code and "
        "Copilot is 8,000.",
        "mcp.maxResultBytes",
    )
    mcp_max_image_bytes: NonNegativeInt = _owner_setting(
        3 * _MIB,
        "Maximum size of an image in a tool result. 0 sends no images.",
        "mcp.maxImageBytes",
    )
    mcp_max_sessions: PositiveInt = _setting(
        10_000,
        "Maximum open MCP sessions, for the protocol revisions that have a handshake.",
        "mcp.maxSessions",
    )
    mcp_session_timeout: Timeout = _setting(
        "1h", "How long an MCP session may be idle before it expires.", "mcp.sessionTimeout"
    )
    mcp_answer_timeout: Timeout = _setting(
        "10m", "How long an MCP client has to answer a tool's input request.", "mcp.answerTimeout"
    )
    mcp_max_tasks: PositiveInt = _setting(
        256,
        "Maximum concurrent MCP tasks. The same limit applies to unfinished jobs.",
        "mcp.maxTasks",
    )
    mcp_task_ttl: Timeout = _setting(
        "1h",
        "How long an MCP task may run, and how long the result of a task or a job is retained.",
        "mcp.taskTtl",
    )
    mcp_max_streams: PositiveInt = _setting(1000, "Maximum open MCP streams.", "mcp.maxStreams")

    auth_enabled: bool = _setting(
        False, "Require authentication on the REST and MCP ports.", "auth.enabled"
    )
    auth_jwt_secret: SecretStr | None = _setting(
        None,
        "Secret that signs login tokens (JWTs). Required with `MDDB_AUTH_ENABLED`: use at least 32 "
        "random bytes.",
        "auth.jwtSecret",
    )
    auth_jwt_expiry: Timeout = _setting("24h", "How long a login token is valid.", "auth.jwtExpiry")
    auth_admin_username: str = _setting(
        "admin", "Username of the initial admin.", "auth.adminUsername"
    )
    auth_admin_password: SecretStr | None = _setting(
        None,
        "Password of the initial admin, who is created at startup if no user has that name.",
        "auth.adminPassword",
    )
    public_url: PublicUrl | None = _setting(
        None,
        "URL at which clients reach the MCP port through a proxy, such as "
        "`https://docs.example.com`. It is the OAuth issuer, and an allowed host and origin.",
        "mcp.publicUrl",
    )
    oauth_access_token_expiry: Timeout = _owner_setting(
        "1h", "How long an OAuth access token is valid.", "auth.oauthAccessTokenExpiry"
    )
    oauth_refresh_token_expiry: Timeout = _owner_setting(
        "30d",
        "How long an OAuth client stays connected without refreshing its token.",
        "auth.oauthRefreshTokenExpiry",
    )
    oidc_issuer: SecureUrl | None = _setting(
        None,
        "Issuer URL of the OpenID Connect provider through which people sign in, exactly as its "
        "discovery document has it.",
        "auth.oidc.issuer",
    )
    oidc_client_id: str | None = _setting(
        None, "Client ID of mddbd at the identity provider.", "auth.oidc.clientId"
    )
    oidc_client_secret: SecretStr | None = _setting(
        None,
        "Client secret of mddbd at the identity provider. Without one, it is a public client.",
        "auth.oidc.clientSecret",
    )
    oidc_scopes: Annotated[tuple[str, ...], CommaSeparated] = _setting(
        (),
        "Scopes to request besides `openid`. If empty: `profile`, `email`, and `groups` if the "
        "identity provider lists it.",
        "auth.oidc.scopes",
    )
    oidc_username_claim: str = _setting(
        "preferred_username",
        "Claim that names a new user. If it is absent, `email` or `sub` does.",
        "auth.oidc.usernameClaim",
    )
    oidc_groups_claim: str = _setting(
        "groups",
        "Claim that lists a user's groups, or a dotted path to it, such as `realm_access.roles`.",
        "auth.oidc.groupsClaim",
    )
    oidc_session_expiry: Timeout = _owner_setting(
        "7d",
        "The longest life of an OAuth connection, an API key or a webhook of a user of the "
        "identity provider, who must then sign in there again.",
        "auth.oidc.sessionExpiry",
    )
    mcp_api_key_enabled: bool = _setting(
        False,
        "Require an API key on the MCP port, even if `MDDB_AUTH_ENABLED` is false.",
        "mcp.apiKeyEnabled",
    )
    mcp_api_keys: NamedKeys = _setting(
        (),
        "Additional API keys for the MCP port, as `key:name,key:name`. Each has read and write "
        "access. Requires `MDDB_MCP_API_KEY_ENABLED`.",
        "mcp.apiKeys",
    )

    audit_enabled: bool | None = _owner_setting(
        None, "Keep an audit log. By default it is on whenever authentication is.", "audit.enabled"
    )
    audit_retention_days: Annotated[int, Field(ge=1, le=36500)] = _owner_setting(
        90, "How many days audit events are retained.", "audit.retentionDays"
    )
    audit_max_events: Annotated[int, Field(ge=1, le=10**12)] = _owner_setting(
        1_000_000,
        "Maximum audit events of each category: reads, writes and account events. Refusals have a "
        "tenth of it.",
        "audit.maxEvents",
    )

    production: bool = _setting(
        False,
        "Refuse to start without authentication, a long JWT secret, TLS and rate limits, or with "
        "CORS open to every origin.",
        "production",
    )
    tls_enabled: bool = _setting(False, "Serve the REST and MCP ports over TLS.", "tls.enabled")
    tls_cert: FilePath | None = _setting(
        None, "Path of the server's TLS certificate chain, in PEM format.", "tls.certFile"
    )
    tls_key: FilePath | None = _setting(
        None, "Path of the server's TLS private key, in PEM format.", "tls.keyFile"
    )
    tls_client_ca: FilePath | None = _setting(
        None,
        "Path of the CA certificates that verify client certificates, in PEM format. Enables "
        "mutual TLS.",
        "tls.clientCAFile",
    )
    tls_client_auth: Literal["require", "request"] = _setting(
        "require",
        "Client certificate policy for mutual TLS: `require`, or `request` to also accept clients "
        "that have none.",
        "tls.clientAuth",
    )
    tls_insecure_ok: bool = _setting(
        False,
        "Let `MDDB_PRODUCTION` start without TLS, because a reverse proxy terminates it.",
        "tls.insecureOk",
    )

    rate_limit_enabled: bool = _setting(
        False, "Apply a per-client rate limit to the REST port.", "http.rateLimit.enabled"
    )
    rate_limit_requests: PositiveInt = _setting(
        100,
        "REST requests allowed per client in each rate limit window.",
        "http.rateLimit.requests",
    )
    rate_limit_burst: NonNegativeInt = _setting(
        50,
        "Burst: REST requests allowed above the rate limit in each window.",
        "http.rateLimit.burst",
    )
    rate_limit_window: Timeout = _setting(
        "60s", "Length of the REST rate limit window.", "http.rateLimit.window"
    )
    rate_limit_by: Literal["ip", "user"] = _setting(
        "ip", "How the REST rate limit identifies a client: `ip` or `user`.", "http.rateLimit.by"
    )
    mcp_rate_limit_enabled: bool = _setting(
        False, "Apply a per-client rate limit to the MCP port.", "mcp.rateLimit.enabled"
    )
    mcp_rate_limit_requests: PositiveInt = _setting(
        100, "MCP requests allowed per client in each rate limit window.", "mcp.rateLimit.requests"
    )
    mcp_rate_limit_burst: NonNegativeInt = _setting(
        20,
        "Burst: MCP requests allowed above the rate limit in each window.",
        "mcp.rateLimit.burst",
    )
    mcp_rate_limit_window: Timeout = _setting(
        "60s", "Length of the MCP rate limit window.", "mcp.rateLimit.window"
    )
    mcp_rate_limit_by: Literal["ip", "api_key", "session"] = _setting(
        "ip",
        "How the MCP rate limit identifies a client: `ip`, `api_key` or `session`.",
        "mcp.rateLimit.by",
    )

    outbound_allow_private: bool = _owner_setting(
        False,
        "Turn off SSRF protection: let webhooks, job callbacks and `import-url` reach private and "
        "loopback addresses.",
        "outbound.allowPrivate",
    )
    outbound_allowlist: Annotated[tuple[str, ...], CommaSeparated] = _owner_setting(
        (),
        "Hosts exempt from SSRF protection: webhooks, job callbacks, `import-url` and fetches of "
        "OAuth client metadata may reach them at any address.",
        "outbound.allowlist",
    )
    sse_enabled: bool = _setting(
        True, "Serve event streams (Server-Sent Events) at `/v1/events`.", "sse.enabled"
    )
    sse_max_clients: PositiveInt = _setting(1000, "Maximum open event streams.", "sse.maxClients")
    sse_max_per_ip: PositiveInt = _setting(
        5, "Maximum event streams per client IP address.", "sse.maxPerIP"
    )
    sse_heartbeat: Timeout = _setting(
        "30s", "How long an event stream may be idle before a heartbeat is sent.", "sse.heartbeat"
    )
    max_webhooks: PositiveInt = _owner_setting(
        100, "Maximum webhooks in the database.", "limits.webhooks"
    )
    webhook_delivery: bool = _owner_setting(
        True,
        "Deliver webhook events. If false, they are held back, as they should be on a copy of a "
        "database.",
        "webhooks.delivery",
    )
    webhook_timeout: Timeout = _owner_setting(
        "10s", "How long a webhook receiver has to respond.", "webhooks.timeout"
    )
    webhook_backoff: Timeout = _owner_setting(
        "1s",
        "Delay before a failed webhook delivery is retried. It doubles with each failure, up to 5 "
        "minutes.",
        "webhooks.backoff",
    )

    fts_default_lang: Annotated[str, Field(max_length=16)] = _owner_setting(
        "en",
        "Language of documents that specify none. Its stemmer is also used for unknown languages.",
        "fts.defaultLang",
    )
    fts_stemming: bool = _owner_setting(
        True,
        "Use stemming in full-text search, so that a word matches its other forms.",
        "fts.stemmingEnabled",
    )
    fts_synonyms: bool = _owner_setting(
        True, "Expand full-text queries with synonyms.", "fts.synonymsEnabled"
    )
    fts_timeout: Timeout = _owner_setting("5s", "How long one search may run.", "fts.timeout")
    grep_timeout: Timeout = _owner_setting(
        "20s", "How long one scan for a string or a regex may run.", "grep.timeout"
    )
    search_stats: bool = _owner_setting(
        True, "Include `searchStats` in REST search results.", "fts.searchStats"
    )

    embedding_provider: Literal["none", "local", "openai", "ollama", "voyage", "cohere"] = (
        _owner_setting(
            "none",
            "Embedding provider for semantic search: `local` (which needs no account), `openai`, "
            "`ollama`, `voyage`, `cohere` or `none`.",
            "embedding.provider",
        )
    )
    embedding_model: str | None = _owner_setting(
        None, "Embedding model. Defaults to the provider's standard model.", "embedding.model"
    )
    embedding_api_url: str | None = _owner_setting(
        None,
        "URL of the embedding provider's API. Defaults to the provider's standard URL.",
        "embedding.apiUrl",
    )
    embedding_api_key: SecretStr | None = _owner_setting(
        None, "API key for the embedding provider.", "embedding.apiKey"
    )
    embedding_dimensions: Annotated[int, Field(ge=1, le=16_384)] | None = _owner_setting(
        None,
        "Number of dimensions of an embedding. Defaults to the model's own.",
        "embedding.dimensions",
    )
    embedding_max_tokens: Annotated[int, Field(ge=128, le=1_000_000)] | None = _owner_setting(
        None,
        "Maximum input length of the embedding model in tokens, for a model that mddbd does not "
        "know.",
        "embedding.maxTokens",
    )
    embedding_query_prefix: Prefix | None = _owner_setting(
        None,
        "Text prepended to each query before it is embedded, or `none`. Defaults to the model's "
        "own prefix.",
        "embedding.queryPrefix",
    )
    embedding_document_prefix: Prefix | None = _owner_setting(
        None,
        "Text prepended to each chunk before it is embedded, or `none`. Defaults to the model's "
        "own prefix.",
        "embedding.documentPrefix",
    )
    embedding_chunk_size: Annotated[int, Field(ge=100, le=100_000)] = _owner_setting(
        1500, "Maximum bytes of text in each chunk that is embedded.", "embedding.chunkSize"
    )

    rerank_provider: Literal["none", "local", "cohere"] = _owner_setting(
        "none",
        "Provider that reranks the best passages of a search: `local` (which needs no account), "
        "`cohere` (any API in the style of Cohere's) or `none`.",
        "rerank.provider",
    )
    rerank_model: str | None = _owner_setting(
        None, "Reranking model. Defaults to the provider's standard model.", "rerank.model"
    )
    rerank_api_url: str | None = _owner_setting(
        None,
        "Full URL of the rerank API, such as `https://api.jina.ai/v1/rerank`. Defaults to "
        "Cohere's.",
        "rerank.apiUrl",
    )
    rerank_api_key: SecretStr | None = _owner_setting(
        None, "API key for the rerank provider.", "rerank.apiKey"
    )
    rerank_timeout: Timeout = _owner_setting(
        "2s",
        "How long a search waits for reranking before it returns its results without it.",
        "rerank.timeout",
    )

    max_requests: PositiveInt = _setting(
        1000,
        "Concurrency limit: maximum requests in flight on each port, not counting event streams.",
        "limits.requests",
    )
    max_connections: PositiveInt = _setting(
        10_000,
        "Maximum open connections on the REST and MCP ports together. The open file limit may "
        "lower it.",
        "limits.connections",
    )
    max_unsent_bytes: PositiveInt = _setting(
        256 * _MIB,
        "Maximum total bytes of responses that are being built, or that clients have not yet read.",
        "limits.unsentBytes",
    )
    read_timeout: Timeout = _owner_setting(
        "60s",
        "How long any read may run. An export has this long for each page.",
        "limits.readTimeout",
    )
    send_timeout: Timeout = _setting(
        "30s",
        "How long a client may stop reading a response before it is disconnected.",
        "limits.sendTimeout",
    )
    idle_timeout: Timeout = _setting(
        "2m",
        "How long a connection may stay open without sending complete request headers.",
        "limits.idleTimeout",
    )
    shutdown_timeout: Duration = _setting(
        "5s", "How long a graceful shutdown waits for requests in flight.", "limits.shutdownTimeout"
    )
    max_body_bytes: NonNegativeInt = _setting(
        32 * _MIB,
        "Maximum size of a request body, after decompression. 0 means no limit.",
        "limits.bodyBytes",
    )
    body_timeout: Timeout = _setting(
        "30s",
        "How long a request body may take to arrive, and how long an upload may stall.",
        "limits.bodyTimeout",
    )
    max_upload_bytes: PositiveInt = _setting(
        100 * _MIB,
        "Maximum total size of the files in one upload, after decompression.",
        "limits.uploadBytes",
    )
    max_attachment_bytes: PositiveInt = _owner_setting(
        32 * _MIB,
        "Maximum size of an attachment that is imported or uploaded.",
        "limits.attachmentBytes",
    )
    max_upload_parts: PositiveInt = _setting(
        1000, "Maximum number of files and fields in one upload.", "limits.uploadParts"
    )
    convert_timeout: Timeout = _owner_setting(
        "60s", "How long the conversion of one file to Markdown may take.", "convert.timeout"
    )
    convert_memory_bytes: Annotated[int, Field(ge=128 * _MIB)] = _owner_setting(
        1024 * _MIB,
        "Memory limit of each file conversion process. Enforced only on Linux.",
        "convert.memoryBytes",
    )
    convert_processes: PositiveInt = _owner_setting(
        2, "Maximum files converted concurrently.", "convert.processes"
    )
    max_queued_conversions: NonNegativeInt = _owner_setting(
        32,
        "Maximum files waiting for conversion or being fetched, in addition to those being "
        "converted.",
        "limits.queuedConversions",
    )
    fetch_timeout: Timeout = _owner_setting(
        "30s", "How long `import-url` may take to fetch a file.", "limits.fetchTimeout"
    )
    max_fetch_bytes: PositiveInt = _owner_setting(
        32 * _MIB,
        "Maximum size of a file that `import-url` fetches, after decompression.",
        "limits.fetchBytes",
    )
    max_json_depth: Annotated[int, Field(ge=8, le=200)] = _setting(
        64, "Maximum nesting depth of the JSON in a request.", "limits.jsonDepth"
    )
    max_json_values: PositiveInt = _setting(
        1_000_000, "Maximum number of JSON values in a request.", "limits.jsonValues"
    )
    max_document_bytes: PositiveInt = _owner_setting(
        16 * _MIB, "Maximum size of a document's text.", "limits.documentBytes"
    )
    max_front_matter_bytes: PositiveInt = _owner_setting(
        256 * _KIB,
        "Maximum size of a document's front matter, and separately of its meta.",
        "limits.frontMatterBytes",
    )
    max_batch_documents: PositiveInt = _owner_setting(
        10_000, "Maximum documents in one batch.", "limits.batchDocuments"
    )
    max_change_set_documents: PositiveInt = _owner_setting(
        20_000,
        "Maximum documents that one replace, move or undo may change.",
        "limits.changeSetDocuments",
    )
    max_proposals: PositiveInt = _owner_setting(
        1000, "Maximum open proposals. As many closed ones are kept.", "limits.proposals"
    )
    max_proposal_documents: PositiveInt = _owner_setting(
        2000, "Maximum documents in one proposal.", "limits.proposalDocuments"
    )
    max_proposal_bytes: PositiveInt = _owner_setting(
        64 * _MIB, "Maximum size of one proposal's old and new texts.", "limits.proposalBytes"
    )
    max_query_bytes: PositiveInt = _owner_setting(
        16 * _KIB, "Maximum size of a search query.", "limits.queryBytes"
    )
    max_page_size: Annotated[int, Field(ge=LARGEST_DEFAULT_PAGE)] = _owner_setting(
        1000,
        f"Maximum results in one page. Must be at least {LARGEST_DEFAULT_PAGE}.",
        "limits.pageSize",
    )
    max_page_bytes: PositiveInt = _owner_setting(
        128 * _MIB, "Maximum total size of the documents' text in one page.", "limits.pageBytes"
    )
    max_queued_writes: PositiveInt = _owner_setting(
        50_000, "Maximum writes waiting to be committed.", "limits.queuedWrites"
    )
    max_queued_bytes: PositiveInt = _owner_setting(
        256 * _MIB,
        "Maximum total size of the text in writes waiting to be committed.",
        "limits.queuedBytes",
    )
    max_stored_tasks: PositiveInt = _owner_setting(
        10_000,
        "Maximum tasks and jobs stored in the database, running or finished.",
        "limits.storedTasks",
    )

    _private_copy: Path | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_auth(self) -> Self:
        if self.auth_enabled and self.auth_jwt_secret is None:
            raise ValueError(
                "MDDB_AUTH_ENABLED needs MDDB_AUTH_JWT_SECRET: make one with `openssl rand -hex 32`"
            )
        if self.oidc_issuer and not (self.auth_enabled and self.oidc_client_id):
            raise ValueError("MDDB_OIDC_ISSUER needs MDDB_AUTH_ENABLED and MDDB_OIDC_CLIENT_ID")
        if self.mcp_api_keys and not self.mcp_api_key_enabled:
            raise ValueError(
                "MDDB_MCP_API_KEYS has no effect unless MDDB_MCP_API_KEY_ENABLED is true"
            )
        return self

    def on_private_copy(self, copy: Path, changes: Mapping[str, object]) -> Self:
        """Return changed settings that open `copy`, and still show the database's own name."""
        settings = self.model_copy(update=changes)
        settings._private_copy = copy
        return settings

    @model_validator(mode="after")
    def _check_git(self) -> Self:
        if both := [name for name, url in self.git.items() if url and self.watch.get(name)]:
            raise ValueError(f"the collection {both[0]!r} is named by both --watch and --git")
        return self

    @property
    def postgres_url(self) -> str | None:
        """The PostgreSQL URL including its password, or None for SQLite."""
        return self.database_url.get_secret_value() if self.database_url else None

    @property
    def database_name(self) -> str:
        """The database's path, or its URL without credentials. It is safe to display."""
        return without_credentials(self.postgres_url) if self.postgres_url else str(self.path)

    @property
    def local_path(self) -> Path:
        """The base path of the lock file, the socket and the index, unique to each database."""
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
        modes: list[Mode] = []
        if self.http_enabled and not self.mcp_stdio:
            modes.append(self.api_mode or self.mode)
        if self.mcp_enabled or self.mcp_stdio:
            modes.append(self.mcp_mode or self.mode)
        return all(mode == "read" for mode in modes)

    @property
    def oidc_host(self) -> str | None:
        """The host of the identity provider, by which sign-in pages name it."""
        return self.oidc_issuer and urlsplit(self.oidc_issuer).hostname

    @property
    def mcp_requires_auth(self) -> bool:
        return self.auth_enabled or self.mcp_api_key_enabled

    @property
    def audits(self) -> bool:
        return self.mcp_requires_auth if self.audit_enabled is None else self.audit_enabled

    @property
    def rest_address(self) -> ListenAddress:
        return _with_port(self.http_addr, self.http_port)

    @property
    def mcp_address(self) -> ListenAddress:
        return _with_port(self.mcp_addr, self.mcp_port)


def variable_name(setting: str) -> str:
    return f"MDDB_{setting.upper()}"


def setting_names(setting: str) -> SettingNames:
    return next(
        mark for mark in Settings.model_fields[setting].metadata if isinstance(mark, SettingNames)
    )


def is_owner_setting(setting: str) -> bool:
    """Return whether the owner process's value applies to its guest processes too."""
    return any(isinstance(mark, _OwnerOnly) for mark in Settings.model_fields[setting].metadata)


def owner_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that an owner decides, as JSON values. A secret gives its digest."""
    return {name: _to_comparable(value) for name, value in settings if is_owner_setting(name)}


def _to_comparable(value: object) -> object:
    if isinstance(value, SecretStr):
        return hashlib.sha256(ascii(value.get_secret_value()).encode()).hexdigest()
    if isinstance(value, tuple):
        return sorted(map(escape_undecodable, value))
    return escape_undecodable(value) if isinstance(value, str) else value


def is_secret(setting: str) -> bool:
    return SecretStr.__name__ in str(Settings.model_fields[setting].annotation)


def _with_port(address: ListenAddress, port: int | None) -> ListenAddress:
    return address if port is None else address._replace(port=port)
