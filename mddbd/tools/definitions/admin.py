"""The toolset `admin`: collections' configs and history, and backups."""

from typing import Any

from mddbd.operations.collections import configs, deleting, truncating
from mddbd.operations.documents import (
    describing,
    writing,
)
from mddbd.operations.server import backups
from mddbd.tools import losses
from mddbd.tools.definition import Definition
from mddbd.tools.results import collections as collection_results
from mddbd.tools.results import documents as document_results
from mddbd.tools.results import plain

ADMIN_TOOLS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="delete_collection",
        description="Erase a collection for good, with every revision of its documents.",
        operation=deleting.delete_collection,
        present=plain.whole,
        destructive=True,
        is_long=True,
        loss=losses.of_a_collection,
    ),
    Definition(
        name="set_ttl",
        description="Set or clear a document's expiry, without making a revision.",
        operation=writing.set_ttl,
        present=document_results.written,
        destructive=True,
        required=("ttl",),
    ),
    Definition(
        name="get_checksum",
        description="Sum up a collection's contents in 8 hex digits, to tell whether they changed.",
        operation=describing.get_checksum,
        present=plain.whole,
    ),
    Definition(
        name="truncate_revisions",
        description=(
            "Erase the older revisions in a collection for good. Every current state stays."
        ),
        operation=truncating.truncate_revisions,
        present=plain.whole,
        destructive=True,
        idempotent=False,
        is_long=True,
        loss=losses.of_a_truncation,
        required=("keep_revs",),
        unlisted=("drop_cache",),
    ),
    Definition(
        name="get_collection_config",
        description="Show how a collection is described, and how much history it keeps.",
        operation=configs.get_collection_config,
        present=collection_results.config,
    ),
    Definition(
        name="set_collection_config",
        description=(
            "Change a collection's config. What is left out stays; an empty value or 0 clears."
        ),
        operation=configs.set_collection_config,
        present=plain.whole,
        destructive=True,
        loss=losses.of_a_config,
        defaults={"merge": True},
        hidden=[name for name in configs.UNSUPPORTED if name != "wordpress"],
        unlisted=("quantization", "wordpress"),
    ),
    Definition(
        name="list_collection_configs",
        description="List the collections that have a config, each with it.",
        operation=configs.list_collection_configs,
        present=collection_results.configs,
    ),
    Definition(
        name="create_backup",
        description="Make a checked copy of the whole database, while writes go on.",
        operation=backups.create_backup,
        present=plain.whole,
        idempotent=False,
        is_long=True,
    ),
    Definition(
        name="list_backups",
        description="List the backups, newest first.",
        operation=backups.list_backups,
        present=plain.paged("backups"),
    ),
    Definition(
        name="restore_backup",
        description="Replace every collection with a backup's. What it replaces is kept as one.",
        operation=backups.restore_backup,
        present=plain.whole,
        destructive=True,
        idempotent=False,
        is_long=True,
        loss=losses.of_a_restore,
    ),
)
