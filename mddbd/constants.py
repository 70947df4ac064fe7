"""Values that operations share with the commands that start without importing any operation."""

from enum import StrEnum

HEALTH_TIMEOUT_SECONDS = 5
"""The timeout of a health check. A slower database counts as unreadable."""

READ_MORE_HINT = "read more with get_document"


class ResultFormat(StrEnum):
    """The shape of a search's result."""

    DOCUMENTS = "documents"
    PASSAGES = "passages"
