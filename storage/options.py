"""How a store behaves."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_DAY = 24 * 60 * 60


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreOptions:
    default_language: str = "en"
    max_document_bytes: int = 16 * 1024 * 1024
    max_front_matter_bytes: int = 256 * 1024
    """Bounds explicit meta too."""
    max_queued_writes: int = 50_000
    max_queued_bytes: int = 256 * 1024 * 1024
    max_stored_tasks: int = 10_000
    deleted_retention: float = 30 * _DAY
    """The seconds for which a deleted document keeps its history."""
    change_retention: float = 30 * _DAY
    sweep_interval: float = 30
    rescan_interval: float = 30
    """The seconds between scans of a watched folder, for changes of which no event told."""
    backup_folder: Path | None = None
    """None is `backups`, beside the database."""
    clock: Callable[[], float] = time.time
