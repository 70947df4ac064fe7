"""The schema, as numbered migrations. A released migration is never edited: add another.

The statements are written for SQLite, and PostgreSQL gets the same with its own type names. Stored
names cannot change, so where the code uses another term, a comment gives it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple


class PerEngine(NamedTuple):
    """A statement that differs between the engines, or that only one of them needs."""

    sqlite: str = ""
    postgres: str = ""


Migration = Sequence[str | PerEngine]


def _long_text_index(name: str, table: str, columns: str, *, long: str) -> PerEngine:
    """Index unbounded text. PostgreSQL's B-tree refuses rows over 2.7 kB, so it uses SP-GiST."""
    return PerEngine(
        f"CREATE INDEX {name} ON {table} ({columns})",
        f"CREATE INDEX {name} ON {table} USING spgist ({long})",
    )


_META_COLUMNS = "document INTEGER NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL"
_RANDOM_HEX = "upper(replace(CAST(gen_random_uuid() AS text), '-', ''))"

# PostgreSQL versions of the SQLite functions that shared statements call.
_SQLITE_FUNCTIONS = (
    "instr(text, text) RETURNS int IMMUTABLE RETURN strpos($1, $2)",
    "digest_of(bytea) RETURNS bytea IMMUTABLE RETURN substr(sha256($1), 1, 16)",
    """json_valid(text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
    BEGIN RETURN CAST($1 AS json) IS NOT NULL;
    EXCEPTION WHEN data_exception THEN RETURN false; END $$""",
)

_FORMAT_1: Migration = (
    *(PerEngine(postgres=f"CREATE FUNCTION {function}") for function in _SQLITE_FUNCTIONS),
    PerEngine(postgres="CREATE DOMAIN blob AS bytea"),
    # One row. `head` is the sequence from which revisions and change log positions are allocated.
    """CREATE TABLE store (
        identity TEXT NOT NULL,
        secret TEXT NOT NULL,
        head INTEGER NOT NULL
    )""",
    PerEngine(
        "INSERT INTO store VALUES (hex(randomblob(16)), hex(randomblob(32)), 0)",
        f"INSERT INTO store VALUES ({_RANDOM_HEX}, {_RANDOM_HEX} || {_RANDOM_HEX}, 0)",
    ),
    # Cache versions (`CacheVersions`): a counter for each `CacheName`, raised to invalidate it.
    """CREATE TABLE topics (
        name TEXT PRIMARY KEY,
        version INTEGER NOT NULL
    ) WITHOUT ROWID""",
    # One row, for failover detection: the server's latest start time, and the sum of the counters
    # that it `inherited` before its first write.
    PerEngine(postgres="CREATE TABLE server (started TEXT NOT NULL, inherited INTEGER NOT NULL)"),
    PerEngine(postgres="INSERT INTO server VALUES ('', 0)"),
    # `number` is the internal document ID. A deleted document keeps its row as a tombstone, and so
    # its history, until it is purged.
    """CREATE TABLE documents (
        number INTEGER PRIMARY KEY,
        collection TEXT NOT NULL,
        key TEXT NOT NULL,
        lang TEXT NOT NULL,
        revision INTEGER NOT NULL,
        added_at INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        expires_at INTEGER,
        deleted_at INTEGER,
        revision_count INTEGER NOT NULL,
        meta_count INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        link_name TEXT NOT NULL,
        UNIQUE (collection, key, lang)
    )""",
    """CREATE INDEX documents_by_expiry ON documents (expires_at)
        WHERE expires_at IS NOT NULL AND deleted_at IS NULL""",
    "CREATE INDEX documents_by_deletion ON documents (deleted_at) WHERE deleted_at IS NOT NULL",
    # A link can resolve only to a document whose `link_name` is the link's `name`.
    _long_text_index(
        "documents_by_link_name", "documents", "link_name, collection", long="link_name"
    ),
    # Front matter (`front_meta`) and explicit meta (`given_meta`) are stored separately, so that
    # either can change without the other.
    """CREATE TABLE revisions (
        revision INTEGER PRIMARY KEY,
        document INTEGER NOT NULL,
        at INTEGER NOT NULL,
        author TEXT NOT NULL,
        transport TEXT NOT NULL,
        body INTEGER NOT NULL,
        size INTEGER NOT NULL,
        digest BLOB NOT NULL,
        heading TEXT,
        front_meta TEXT NOT NULL,
        given_meta TEXT NOT NULL
    )""",
    "CREATE INDEX revisions_by_document ON revisions (document)",
    # `body` is the revision that introduced the text. Later revisions share it until it changes.
    """CREATE TABLE bodies (
        body INTEGER PRIMARY KEY,
        text BLOB NOT NULL
    )""",
    # The meta of live documents, for filters.
    PerEngine(
        f"""CREATE TABLE document_meta ({_META_COLUMNS}, PRIMARY KEY (document, name, value))
        WITHOUT ROWID""",
        f"CREATE TABLE document_meta ({_META_COLUMNS})",
    ),
    PerEngine(postgres="CREATE INDEX document_meta_by_document ON document_meta (document)"),
    _long_text_index("document_meta_by_value", "document_meta", "name, value", long="value"),
    # The change log.
    """CREATE TABLE changes (
        position INTEGER PRIMARY KEY,
        at INTEGER NOT NULL,
        kind TEXT NOT NULL,
        document INTEGER NOT NULL,
        collection TEXT NOT NULL,
        key TEXT NOT NULL,
        lang TEXT NOT NULL,
        author TEXT NOT NULL,
        transport TEXT NOT NULL,
        old_key TEXT
    )""",
    "CREATE INDEX changes_by_old_key ON changes (collection, old_key) WHERE old_key IS NOT NULL",
    # Idempotency keys: `id` is the key, and `answer` holds the write results to replay.
    """CREATE TABLE receipts (
        id TEXT PRIMARY KEY,
        at INTEGER NOT NULL,
        answer BLOB NOT NULL
    )""",
    # `place` is the synonym's ordinal in its term's list.
    """CREATE TABLE synonyms (
        collection TEXT NOT NULL,
        term TEXT NOT NULL,
        place INTEGER NOT NULL,
        synonym TEXT NOT NULL,
        PRIMARY KEY (collection, term, place)
    ) WITHOUT ROWID""",
    """CREATE TABLE stop_words (
        collection TEXT NOT NULL,
        word TEXT NOT NULL,
        PRIMARY KEY (collection, word)
    ) WITHOUT ROWID""",
    # Collection configs (`CollectionConfig`). `max_revisions` duplicates a part of `config`, so
    # that a commit need not parse the rest.
    """CREATE TABLE collection_setup (
        collection TEXT PRIMARY KEY,
        max_revisions INTEGER,
        meta_schema TEXT,
        config TEXT
    )""",
    # MCP tasks and jobs (`Task`). `runner` is the ID of a liveness lock, and `replica` a replica
    # ID.
    """CREATE TABLE tasks (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL,
        expires_at REAL NOT NULL,
        finished INTEGER NOT NULL,
        data TEXT NOT NULL,
        collection TEXT,
        runner INTEGER,
        replica INTEGER
    )""",
    "CREATE INDEX tasks_by_expiry ON tasks (expires_at)",
    # Task commands (`TaskCommandQueue`), queued for the process that runs the task. `wish` is the
    # command.
    """CREATE TABLE errands (
        id TEXT PRIMARY KEY,
        task_id TEXT NOT NULL,
        wish TEXT NOT NULL,
        reply TEXT
    )""",
    # Pending jobs (`PendingJob`), which have documents to write or a callback to send. `terms`
    # holds the job parameters (`JobParams`).
    "CREATE TABLE job_orders (task_id TEXT PRIMARY KEY, terms TEXT NOT NULL)",
    # The unwritten batches of those jobs (`JobBatch`). `step` is the batch number.
    """CREATE TABLE job_steps (
        task_id TEXT NOT NULL,
        step INTEGER NOT NULL,
        size INTEGER NOT NULL,
        documents BLOB NOT NULL,
        PRIMARY KEY (task_id, step)
    )""",
    # MCP sessions, stored only by replicas. `terms` is the session's handshake. `position`, here
    # and in the next table, is the head of the change log when the row was created.
    """CREATE TABLE mcp_sessions (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL,
        version INTEGER NOT NULL,
        expires_at REAL NOT NULL,
        terms TEXT NOT NULL,
        log_level TEXT,
        position INTEGER NOT NULL
    )""",
    """CREATE TABLE mcp_subscriptions (
        session_id TEXT NOT NULL,
        uri TEXT NOT NULL,
        position INTEGER NOT NULL
    )""",
    "CREATE INDEX mcp_subscriptions_by_session ON mcp_subscriptions (session_id)",
    # Client responses and cancellations, queued for the replica that is serving their request.
    """CREATE TABLE mcp_messages (
        session_id TEXT NOT NULL,
        version INTEGER NOT NULL,
        at REAL NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (session_id, version)
    )""",
    # The `sponsor_*` columns are the webhook's owner (`WebhookOwner`), and those after them are its
    # `DeliveryProgress`.
    """CREATE TABLE webhooks (
        id TEXT PRIMARY KEY,
        url TEXT NOT NULL,
        events TEXT NOT NULL,
        collection TEXT,
        secret TEXT,
        created_at INTEGER NOT NULL,
        sponsor_kind TEXT NOT NULL,
        sponsor_name TEXT NOT NULL,
        sponsor_account TEXT NOT NULL,
        position INTEGER NOT NULL,
        state TEXT NOT NULL,
        failures INTEGER NOT NULL,
        last_error TEXT,
        last_error_at INTEGER,
        last_delivered_at INTEGER
    )""",
    # `stamp` is `User.token_subject`: replacing it revokes the tokens of a user.
    """CREATE TABLE users (
        name TEXT PRIMARY KEY,
        stamp TEXT NOT NULL,
        password_hash TEXT NOT NULL,
        created_at INTEGER NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE user_groups (
        name TEXT PRIMARY KEY,
        description TEXT NOT NULL,
        created_at INTEGER NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE members (
        group_name TEXT NOT NULL,
        user_name TEXT NOT NULL,
        PRIMARY KEY (group_name, user_name)
    ) WITHOUT ROWID""",
    "CREATE INDEX members_by_user ON members (user_name)",
    # API keys (`ApiKey`). A standalone key has no `user_name`.
    """CREATE TABLE access_keys (
        hash TEXT PRIMARY KEY,
        user_name TEXT,
        label TEXT NOT NULL,
        created_at INTEGER NOT NULL,
        expires_at INTEGER NOT NULL,
        disabled INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX access_keys_by_user ON access_keys (user_name)",
    # `kind` and `holder` are the `Grantee`: a user's name, a group's name, or a key's hash.
    """CREATE TABLE grants (
        kind TEXT NOT NULL,
        holder TEXT NOT NULL,
        collection TEXT NOT NULL,
        may_read INTEGER NOT NULL,
        may_write INTEGER NOT NULL,
        may_admin INTEGER NOT NULL,
        PRIMARY KEY (kind, holder, collection)
    ) WITHOUT ROWID""",
    # The links of live documents, unresolved, since a target depends on which documents exist.
    # `place` is the link's ordinal in its document.
    """CREATE TABLE links (
        document INTEGER NOT NULL,
        place INTEGER NOT NULL,
        collection TEXT NOT NULL,
        name TEXT NOT NULL,
        line INTEGER NOT NULL,
        is_wiki INTEGER NOT NULL,
        path TEXT NOT NULL,
        anchor TEXT NOT NULL,
        PRIMARY KEY (document, place)
    ) WITHOUT ROWID""",
    _long_text_index("links_by_name", "links", "collection, name", long="name"),
    # The embedding state of each document. Its chunks are valid only at `revision`, and only for
    # `recipe`, which is the fingerprint of the model and the chunking settings.
    """CREATE TABLE embedded (
        document INTEGER PRIMARY KEY,
        revision INTEGER NOT NULL,
        recipe TEXT NOT NULL,
        chunk_count INTEGER NOT NULL,
        problem TEXT,
        batch INTEGER NOT NULL
    )""",
    # `batch` rises with each commit of vectors, so that a replica can find those that it lacks.
    PerEngine(postgres="CREATE INDEX embedded_by_batch ON embedded (batch)"),
    # `place` is the chunk's ordinal in its document.
    """CREATE TABLE chunks (
        document INTEGER NOT NULL,
        place INTEGER NOT NULL,
        digest BLOB NOT NULL,
        start INTEGER NOT NULL,
        stop INTEGER NOT NULL,
        start_line INTEGER NOT NULL,
        end_line INTEGER NOT NULL,
        headings TEXT NOT NULL,
        PRIMARY KEY (document, place)
    ) WITHOUT ROWID""",
    # `digest` hashes the model and its input. `vector` is little-endian 16-bit floats.
    """CREATE TABLE vectors (
        document INTEGER NOT NULL,
        digest BLOB NOT NULL,
        vector BLOB NOT NULL,
        PRIMARY KEY (document, digest)
    )""",
    """CREATE TABLE embedding_configs (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        provider TEXT NOT NULL,
        model TEXT,
        dimensions INTEGER,
        max_tokens INTEGER,
        api_url TEXT,
        api_key TEXT,
        is_default INTEGER NOT NULL,
        created_at INTEGER NOT NULL
    )""",
    # Watched folders, each bound to a collection. `path` is bytes, since it need not be UTF-8.
    """CREATE TABLE folders (
        collection TEXT PRIMARY KEY,
        path BLOB NOT NULL,
        lang TEXT NOT NULL
    )""",
    # File state (`FileState`): each watched file as last read or written. `stamp` is the file
    # signature.
    """CREATE TABLE folder_files (
        collection TEXT NOT NULL,
        key TEXT NOT NULL,
        stamp TEXT NOT NULL,
        digest BLOB,
        is_own INTEGER NOT NULL,
        problem TEXT,
        PRIMARY KEY (collection, key)
    ) WITHOUT ROWID""",
    # The transactional outbox of write-back (`FileOperation`): file changes that are committed, and
    # may not have been applied yet. `stamp` is the file signature.
    """CREATE TABLE folder_outbox (
        collection TEXT NOT NULL,
        key TEXT NOT NULL,
        stamp TEXT NOT NULL,
        staged TEXT,
        moved_to TEXT
    )""",
)

_FORMAT_2: Migration = (
    # A random ID for each commit. Copies of a database share positions after they diverge, but
    # not commit IDs. `store` holds the ID at the head, which outlives the trimmed log.
    "ALTER TABLE store ADD COLUMN commit_id INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE changes ADD COLUMN commit_id INTEGER NOT NULL DEFAULT 0",
    PerEngine(
        "UPDATE store SET commit_id = random()",
        "UPDATE store SET commit_id = CAST(random() * 9e18 AS bigint)",
    ),
    """UPDATE changes SET commit_id = (SELECT max(commit_id) FROM store)
        WHERE position = (SELECT max(head) FROM store)""",
    # Not 0 on a deleted document whose file is ignored. No read returns it or its history.
    "ALTER TABLE documents ADD COLUMN is_ignored INTEGER NOT NULL DEFAULT 0",
    # 1 on a document that an ignore rule deleted, until it is next written.
    "ALTER TABLE documents ADD COLUMN is_deleted_by_rule INTEGER NOT NULL DEFAULT 0",
    # While the text is empty or its front matter is invalid, the meta of the last valid text.
    "ALTER TABLE documents ADD COLUMN last_front_meta TEXT",
    # The tags that a revision's meta does not reveal (`TextTags`), if it has any.
    "ALTER TABLE revisions ADD COLUMN text_tags TEXT",
    # The packed `DocumentModel` of each live document's current text. A document without one of
    # the current version is stale: see `storage.write.rederive`.
    """CREATE TABLE models (
        document INTEGER PRIMARY KEY,
        body INTEGER NOT NULL,
        version INTEGER NOT NULL,
        packed BLOB NOT NULL
    )""",
    "CREATE INDEX models_by_version ON models (version, document)",
    # A job does not expire until it has ended.
    "UPDATE tasks SET expires_at = 1e18 WHERE id IN (SELECT task_id FROM job_orders)",
    "ALTER TABLE embedding_configs ADD COLUMN query_prefix TEXT",
    "ALTER TABLE embedding_configs ADD COLUMN document_prefix TEXT",
    # The API key that created this key, if any. Deleting that key deletes this one.
    "ALTER TABLE access_keys ADD COLUMN parent_hash TEXT",
    # The folders and suffixes that give a collection's keys their languages (`Marker`).
    """CREATE TABLE language_markers (
        collection TEXT NOT NULL,
        scope TEXT NOT NULL,
        lang TEXT NOT NULL,
        PRIMARY KEY (collection, scope, lang)
    ) WITHOUT ROWID""",
    # 1 if the user gave the folder's language, so that none is detected.
    "ALTER TABLE folders ADD COLUMN is_lang_given INTEGER NOT NULL DEFAULT 0",
    # What each source of `mddbd import` last supplied for a document.
    """CREATE TABLE import_origins (
        document INTEGER NOT NULL,
        source TEXT NOT NULL,
        key TEXT NOT NULL,
        revision INTEGER NOT NULL,
        digest BLOB,
        given_meta TEXT NOT NULL,
        expires_at INTEGER
    )""",
    "CREATE INDEX import_origins_by_document ON import_origins (document)",
    "CREATE INDEX import_origins_by_key ON import_origins (key)",
    # A link's `PathKind`. Its values 0 and 1 are those of `is_wiki`.
    "ALTER TABLE links RENAME COLUMN is_wiki TO kind",
    # The link names of live documents besides `documents.link_name`: those that come from an index
    # page's folder, a slug or an alias.
    """CREATE TABLE link_names (
        document INTEGER NOT NULL,
        collection TEXT NOT NULL,
        name TEXT NOT NULL
    )""",
    "CREATE INDEX link_names_by_document ON link_names (document)",
    _long_text_index("link_names_by_name", "link_names", "collection, name", long="name"),
    # Stored attachments. `source` is the import that supplied one, and NULL for an upload.
    """CREATE TABLE attachments (
        collection TEXT NOT NULL,
        key TEXT NOT NULL,
        link_name TEXT NOT NULL,
        size INTEGER NOT NULL,
        digest BLOB NOT NULL,
        source TEXT,
        PRIMARY KEY (collection, key)
    ) WITHOUT ROWID""",
    _long_text_index(
        "attachments_by_link_name", "attachments", "link_name, collection", long="link_name"
    ),
    "CREATE INDEX attachments_by_digest ON attachments (collection, digest)",
    # Their content, in parts that can be read alone. Equal files of a collection share it.
    """CREATE TABLE attachment_parts (
        collection TEXT NOT NULL,
        digest BLOB NOT NULL,
        place INTEGER NOT NULL,
        content BLOB NOT NULL,
        PRIMARY KEY (collection, digest, place)
    )""",
    # The files of watched folders that could be attachments. Their content stays on disk.
    """CREATE TABLE folder_attachments (
        collection TEXT NOT NULL,
        key TEXT NOT NULL,
        link_name TEXT NOT NULL,
        PRIMARY KEY (collection, key)
    ) WITHOUT ROWID""",
    "CREATE INDEX folder_attachments_by_link_name ON folder_attachments (link_name, collection)",
    # The fraction of the second `at`, so that a time selects exactly the changes after it.
    "ALTER TABLE changes ADD COLUMN microsecond INTEGER NOT NULL DEFAULT 0",
    # 1 if `author` is the name that an unauthenticated client gave itself.
    "ALTER TABLE changes ADD COLUMN is_self_reported INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE revisions ADD COLUMN is_self_reported INTEGER NOT NULL DEFAULT 0",
    # The document before the change (`PriorState`), for undo. `old_revision` is 0 if there was
    # none, and NULL in a change from format 1.
    "ALTER TABLE changes ADD COLUMN old_revision INTEGER",
    "ALTER TABLE changes ADD COLUMN old_lang TEXT",
    "ALTER TABLE changes ADD COLUMN old_expires_at INTEGER",
    # The `FileFormat` of a file that write-back removed, or gave another format.
    "ALTER TABLE changes ADD COLUMN old_file_format TEXT",
    # The attachments that a change of a folder moved (`Rename`), in the order of `place`. They are
    # not in the log itself, since no reader may learn the names of a folder's unlinked files.
    """CREATE TABLE attachment_renames (
        position INTEGER NOT NULL,
        place INTEGER NOT NULL,
        old_key TEXT NOT NULL,
        new_key TEXT NOT NULL,
        old_source TEXT,
        PRIMARY KEY (position, place)
    ) WITHOUT ROWID""",
    # If set, the operation renames the file to `moved_to`, and this is its turn among such renames.
    "ALTER TABLE folder_outbox ADD COLUMN rename_order INTEGER",
    # Change sets, each a range of the log. A change outside every range is a set of its own.
    """CREATE TABLE change_sets (
        last_position INTEGER PRIMARY KEY,
        first_position INTEGER NOT NULL,
        summary TEXT
    )""",
    "ALTER TABLE grants ADD COLUMN may_propose INTEGER NOT NULL DEFAULT 0",
    # Proposals (`Proposal`). `collections` and `folder_moves` are JSON.
    """CREATE TABLE proposals (
        id TEXT PRIMARY KEY,
        proposer TEXT NOT NULL,
        author TEXT NOT NULL,
        transport TEXT NOT NULL,
        is_self_reported INTEGER NOT NULL,
        version TEXT NOT NULL,
        status TEXT NOT NULL,
        created_at INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        reviewer TEXT,
        comment TEXT NOT NULL,
        note TEXT NOT NULL,
        collections TEXT NOT NULL,
        folder_moves TEXT NOT NULL
    )""",
    "CREATE INDEX proposals_by_proposer ON proposals (proposer, status)",
    # Their changes (`ProposedChange`). Only an open one has its texts and meta.
    """CREATE TABLE proposed_changes (
        proposal TEXT NOT NULL,
        item INTEGER NOT NULL,
        status TEXT NOT NULL,
        comment TEXT NOT NULL,
        collection TEXT NOT NULL,
        lang TEXT NOT NULL,
        document INTEGER,
        old_key TEXT,
        new_key TEXT,
        ttl INTEGER,
        old_meta TEXT,
        new_meta TEXT,
        old_text BLOB,
        new_text BLOB,
        PRIMARY KEY (proposal, item)
    )""",
    "CREATE INDEX proposed_changes_by_document ON proposed_changes (document)",
    # Who accepted each change that came from a proposal (`Review`). `revision` is its position.
    """CREATE TABLE reviews (
        revision INTEGER PRIMARY KEY,
        proposal TEXT NOT NULL,
        reviewer TEXT NOT NULL,
        note TEXT NOT NULL
    )""",
    "CREATE INDEX reviews_by_proposal ON reviews (proposal)",
    # Login tokens that were signed out. `id` is a hash of the token's signed part.
    """CREATE TABLE revoked_tokens (
        user_name TEXT NOT NULL,
        id TEXT NOT NULL,
        expires_at INTEGER NOT NULL,
        PRIMARY KEY (user_name, id)
    ) WITHOUT ROWID""",
    # The users who sign in through an identity provider. Their `password_hash` is empty.
    """CREATE TABLE identities (
        issuer TEXT NOT NULL,
        subject TEXT NOT NULL,
        user_name TEXT NOT NULL UNIQUE,
        PRIMARY KEY (issuer, subject)
    ) WITHOUT ROWID""",
    # 1 if only the identity provider's claim gave the membership, so a sign-in may remove it.
    "ALTER TABLE members ADD COLUMN is_claimed INTEGER NOT NULL DEFAULT 0",
    # OAuth authorizations (`Authorization`). `collections` is a JSON array.
    """CREATE TABLE oauth_authorizations (
        id TEXT PRIMARY KEY,
        user_name TEXT NOT NULL,
        token_subject TEXT NOT NULL,
        client_id TEXT NOT NULL,
        client_name TEXT NOT NULL,
        redirect_uri TEXT NOT NULL,
        audience TEXT NOT NULL,
        scope TEXT NOT NULL,
        collections TEXT NOT NULL,
        created_at INTEGER NOT NULL,
        expires_at INTEGER NOT NULL,
        code_hash TEXT NOT NULL UNIQUE,
        code_challenge TEXT NOT NULL,
        generation INTEGER NOT NULL,
        refreshed_at INTEGER NOT NULL,
        family_hash TEXT UNIQUE,
        refresh_hash TEXT,
        rotation_salt TEXT
    )""",
    "CREATE INDEX oauth_authorizations_by_user ON oauth_authorizations (user_name)",
    """CREATE TABLE oauth_access_tokens (
        hash TEXT PRIMARY KEY,
        authorization_id TEXT NOT NULL,
        scope TEXT NOT NULL,
        expires_at INTEGER NOT NULL,
        generation INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX oauth_access_tokens_by_authorization ON oauth_access_tokens (authorization_id)",
    # The git remote that a collection follows (`Remote`), without credentials. `status` is a
    # `RemoteStatus` in JSON.
    """CREATE TABLE git_remotes (
        collection TEXT PRIMARY KEY,
        url TEXT NOT NULL,
        ref TEXT NOT NULL,
        subfolder TEXT NOT NULL,
        push_branch TEXT NOT NULL,
        lang TEXT NOT NULL,
        is_lang_given INTEGER NOT NULL,
        status TEXT NOT NULL,
        sync_requests INTEGER NOT NULL
    )""",
    # The changes that are yet to be pushed (`FileChange`). `place` orders those of one position.
    """CREATE TABLE git_outbox (
        collection TEXT NOT NULL,
        place INTEGER NOT NULL,
        token TEXT NOT NULL,
        author TEXT NOT NULL,
        at INTEGER NOT NULL,
        position INTEGER NOT NULL,
        old_key TEXT,
        key TEXT,
        base BLOB,
        text BLOB,
        PRIMARY KEY (collection, position, place)
    )""",
    # The `GitCommit` of a revision. For a deletion, `revision` is the position of its change.
    """CREATE TABLE git_attributions (
        revision INTEGER PRIMARY KEY,
        hash TEXT NOT NULL,
        author TEXT NOT NULL,
        at INTEGER NOT NULL,
        message TEXT NOT NULL
    )""",
    # The audit log (`AuditEvent`). `at` is in nanoseconds, and `number` counts within `category`.
    """CREATE TABLE audit_events (
        at INTEGER NOT NULL,
        category INTEGER NOT NULL,
        number INTEGER NOT NULL,
        action TEXT NOT NULL,
        actor TEXT NOT NULL,
        client TEXT NOT NULL,
        user_agent TEXT NOT NULL,
        address TEXT NOT NULL,
        transport TEXT NOT NULL,
        error TEXT NOT NULL,
        detail TEXT NOT NULL,
        collection TEXT NOT NULL,
        key TEXT NOT NULL,
        hits TEXT NOT NULL
    )""",
    "CREATE INDEX audit_events_by_time ON audit_events (at, category, number)",
    "CREATE INDEX audit_events_by_number ON audit_events (category, number)",
    # The backups that the database `identity` has made, and the schedule's last failure.
    """CREATE TABLE backup_history (
        number INTEGER PRIMARY KEY,
        identity TEXT NOT NULL,
        kind TEXT NOT NULL,
        at REAL NOT NULL,
        name TEXT NOT NULL,
        size INTEGER NOT NULL,
        modified_at INTEGER NOT NULL
    )""",
    # The schedule that an admin has set, in at most one row.
    """CREATE TABLE backup_schedule (
        interval_seconds REAL NOT NULL,
        keep INTEGER NOT NULL,
        changed_at REAL NOT NULL
    )""",
    # Replaced texts, compressed: see `storage.read.deltas`. A text is here or in `bodies`.
    # `chain_length` counts this delta and those that depended on it when it was made.
    """CREATE TABLE deltas (
        body INTEGER PRIMARY KEY,
        base_body INTEGER,
        chain_length INTEGER NOT NULL,
        delta BLOB NOT NULL
    )""",
    "CREATE INDEX deltas_by_base ON deltas (base_body)",
    # The replaced texts that are still in `bodies`, each with the text that replaced it.
    "CREATE TABLE compaction_queue (body INTEGER PRIMARY KEY, base_body INTEGER)",
    # A move onto a deleted document interleaves two histories, so texts are ordered as they are
    # erased: by their last revisions.
    """INSERT INTO compaction_queue SELECT body, CASE WHEN successor > body THEN successor END
    FROM (
        SELECT body, lead(body) OVER (PARTITION BY document ORDER BY max(revision)) AS successor
        FROM revisions GROUP BY document, body
    ) AS texts WHERE successor IS NOT NULL""",
    # Earlier imports recorded no source, but they alone wrote revisions from the command line.
    # Such a revision's meta is the import's own only if nothing else wrote before it.
    """INSERT INTO import_origins SELECT d.number, '', d.key, r.revision, r.digest,
        CASE WHEN EXISTS (SELECT 1 FROM revisions o WHERE o.document = d.number
            AND o.revision < r.revision AND o.transport != 'cli') THEN '{}' ELSE r.given_meta END,
        d.expires_at
    FROM documents d JOIN revisions r ON r.revision =
        (SELECT max(revision) FROM revisions WHERE document = d.number AND transport = 'cli')""",
    # Format 1 kept an imported document when its watched file was deleted. Listing that file again
    # has the next scan delete the document.
    """INSERT INTO folder_files SELECT d.collection, d.key, '', r.digest, 1, NULL
    FROM folders f JOIN documents d ON d.collection = f.collection AND d.lang = f.lang
    JOIN revisions r ON r.revision = d.revision JOIN import_origins o ON o.document = d.number
    WHERE d.deleted_at IS NULL AND r.transport = 'watch' AND NOT EXISTS
        (SELECT 1 FROM folder_files WHERE collection = d.collection AND key = d.key)""",
)

MIGRATIONS = (_FORMAT_1, _FORMAT_2)
"""All migrations, in order. A database of format N has had the first N."""

_POSTGRES_KEYWORDS = {
    "INTEGER": "BIGINT",
    "REAL": "DOUBLE PRECISION",
    "BLOB": "BYTEA",
    "TEXT": 'TEXT COLLATE "C"',  # Byte order, as in SQLite, whatever the server's locale.
    "WITHOUT ROWID": "",
}
_SQLITE_KEYWORD = re.compile(rf"\b({'|'.join(_POSTGRES_KEYWORDS)})\b")


def for_sqlite(migrations: Iterable[Migration]) -> Iterator[str]:
    """Yield the statements of some migrations for SQLite."""
    for step in chain.from_iterable(migrations):
        if statement := step.sqlite if isinstance(step, PerEngine) else step:
            yield statement


def for_postgres(migrations: Iterable[Migration]) -> Iterator[str]:
    """Yield the statements of some migrations for PostgreSQL, with its type names."""
    for step in chain.from_iterable(migrations):
        if statement := step.postgres if isinstance(step, PerEngine) else step:
            yield _SQLITE_KEYWORD.sub(lambda word: _POSTGRES_KEYWORDS[word[0]], statement)
