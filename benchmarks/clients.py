"""Clients that load and search each kind of server, so that all do the same work."""

import time
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPSConnection
from typing import Any, Protocol
from urllib.parse import urlsplit

import orjson

from benchmarks.workloads import Document

_BATCH_DOCUMENTS = 1000
_HITS = 10


class SearchClient(Protocol):
    def batches(self, collection: str, documents: Sequence[Document]) -> list[bytes]: ...

    def load(self, collection: str, batches: Sequence[bytes]) -> None:
        """Load documents, and return once every one is durable and searchable."""

    def search(self, collection: str, query: str) -> list[str]:
        """Return the keys of the top ten hits. Each hit is requested with one snippet."""

    def reconnect(self) -> None:
        """Reconnect after a pause, during which the server may have closed the connection."""


class _HttpClient:
    def __init__(self, url: str) -> None:
        self.url = url
        parts = urlsplit(url)
        connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection = connection_class(parts.netloc)

    def call(self, path: str, body: bytes | None = None, method: str = "POST") -> Any:
        self._connection.request(method, path, body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        content = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{self.url}{path} answered {response.status}: {content[:300]!r}")
        return orjson.loads(content)

    def reconnect(self) -> None:
        self._connection.close()


def _in_batches(documents: Sequence[Document]) -> list[Sequence[Document]]:
    return [
        documents[start : start + _BATCH_DOCUMENTS]
        for start in range(0, len(documents), _BATCH_DOCUMENTS)
    ]


class MddbClient(_HttpClient):
    """A client of any server that has MDDB's REST API."""

    def batches(self, collection: str, documents: Sequence[Document]) -> list[bytes]:
        return [
            orjson.dumps(
                {
                    "collection": collection,
                    "documents": [
                        {"key": key, "lang": "en", "contentMd": text} for key, text in batch
                    ],
                }
            )
            for batch in _in_batches(documents)
        ]

    def load(self, collection: str, batches: Sequence[bytes]) -> None:
        for batch in batches:
            if (result := self.call("/v1/add-batch", batch))["failed"]:
                raise RuntimeError(f"documents were refused: {result}")
        self.search(collection, "ready")  # In case the server leaves work to its first search.

    def search(self, collection: str, query: str) -> list[str]:
        snippets = {"highlight": True, "maxHighlights": 1, "includeContent": False}
        request = {"collection": collection, "query": query, "limit": _HITS, **snippets}
        hits = self.call("/v1/fts", orjson.dumps(request))["results"] or []
        return [hit["document"]["key"] for hit in hits]


class MeilisearchClient(_HttpClient):
    def batches(self, collection: str, documents: Sequence[Document]) -> list[bytes]:
        # Meilisearch allows few characters in an ID.
        return [
            orjson.dumps(
                [{"id": key.encode().hex(), "key": key, "content": text} for key, text in batch]
            )
            for batch in _in_batches(documents)
        ]

    def load(self, collection: str, batches: Sequence[bytes]) -> None:
        index = f"/indexes/{collection}"
        self.call(f"{index}/settings", b'{"searchableAttributes": ["content"]}', "PATCH")
        # All are queued before any is awaited, which lets Meilisearch index them together.
        tasks = [
            self.call(f"{index}/documents?primaryKey=id", batch)["taskUid"] for batch in batches
        ]
        for uid in tasks:
            while not (task := self.call(f"/tasks/{uid}", method="GET"))["finishedAt"]:
                time.sleep(0.05)
            if task["status"] != "succeeded":
                raise RuntimeError(f"documents were refused: {task}")

    def search(self, collection: str, query: str) -> list[str]:
        request = {
            "q": query,
            "limit": _HITS,
            "attributesToRetrieve": ["key"],
            "attributesToCrop": ["content"],
            "attributesToHighlight": ["content"],
            "cropLength": 22,  # words, which is about the 150 bytes of our snippets
        }
        hits = self.call(f"/indexes/{collection}/search", orjson.dumps(request))["hits"]
        return [hit["key"] for hit in hits]
