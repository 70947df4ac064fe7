"""Scanning the documents of a scope for a pattern."""

import asyncio
from collections.abc import AsyncGenerator

from storage.db.engine import Reader
from storage.documents import Document
from storage.grep.pattern import Pattern
from storage.grep.scope import Scope
from storage.read.documents import DocumentReader


class Scanner:
    """Finds the documents that match a pattern."""

    def __init__(self, database: Reader, documents: DocumentReader) -> None:
        self._database = database
        self._documents = documents

    async def matching_documents(
        self, scope: Scope, pattern: Pattern, seconds: float
    ) -> AsyncGenerator[Document, None]:
        """Yield the documents that have a match, with their bodies, in key order."""
        await self._documents.wait_for_meta(scope.selection)
        condition, parameters = self._documents.where_clause(scope.selection)
        for number, key in await self._database.fetch(
            f"SELECT d.number, d.key FROM documents d WHERE {condition} "
            "ORDER BY d.collection, d.key, d.lang",
            parameters,
        ):
            if scope.glob is None or scope.glob.matches(key):
                for document in await self._documents.by_number([number]):
                    if await asyncio.to_thread(any, pattern.find_all(document.body or b"")):
                        yield document
