"""The limits, retention periods and other options of a `Store`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_DAY = 24 * 60 * 60


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreOptions:
    """A store's configuration. Durations are in seconds."""

    default_language: str = "en"
    max_document_bytes: int = 16 * 1024 * 1024
    max_front_matter_bytes: int = 256 * 1024
    """The limit on front matter, and separately on explicit meta as JSON."""
    parse_seconds: float = 60
    parse_memory_bytes: int = 1024**3
    """A text whose parsing exceeds either of these limits is read as plain text."""
    max_queued_writes: int = 50_000
    max_queued_bytes: int = 256 * 1024 * 1024
    max_change_set_documents: int = 20_000
    max_proposals: int = 1000
    """The limit on open proposals, and separately on the closed ones that are kept."""
    max_proposal_documents: int = 2000
    max_proposal_bytes: int = 64 * 1024 * 1024
    proposal_retention: float = 30 * _DAY
    """How long an untouched proposal stays open, and how long a closed one is kept."""
    max_stored_tasks: int = 10_000
    deleted_retention: float = 30 * _DAY
    """How long a deleted document keeps its history."""
    change_retention: float = 30 * _DAY
    """How long a change stays in the change log."""
    sweep_interval: float = 30
    rescan_interval: float = 30
    """The time between full scans of a watched folder, which find changes that sent no event."""
    git_interval: float = 60
    """The time between fetches of a git remote."""
    git_timeout: float = 600
    git_max_bytes: int = 4 * 1024**3
    """The limit on a git remote's clone, and separately on its checkout."""
    backup_folder: Path | None = None
    """Where backups are kept. The default is `backups`, beside the database."""
    backup_interval: float | None = None
    """The time between scheduled backups, or 0 for none. None leaves it to the stored schedule."""
    backup_keep: int | None = None
    """How many scheduled backups to keep. None leaves it to the stored schedule."""
    backup_before_migration: bool = True
    enables_auto_vacuum: bool = True
    """Whether an SQLite file that cannot shrink is rewritten once, so that it can."""
    audit_is_allowed: bool = True
    """If false, the audit log discards every event."""
    audit_retention: float | None = None
    audit_max_events: int | None = None
    """The cap of each category of audit events. Refusals get a tenth of it."""
    clock: Callable[[], float] = time.time
