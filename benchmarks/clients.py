"""Clients that load and search each kind of server, so that all do the same work."""

import time
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPSConnection
from typing import Any, Protocol
from urllib.parse import urlsplit

import orjson

from benchmarks.datasets import Document

_BATCH_DOCUMENTS = 1000
_HITS = 10
_STATELESS_REVISION = "2026-07-28"

PASSAGES: Mapping[str, object] = {"format": "passages"}
SNIPPETS: Mapping[str, object] = {"highlight": True, "maxHighlights": 1, "includeContent": False}
"""The options of a search for passages, and of one for a highlighted snippet of each hit."""


class SearchClient(Protocol):
    def batches(self, collection: str, documents: Sequence[Document]) -> list[bytes]: ...

    def load(self, collection: str, batches: Sequence[bytes]) -> None:
        """Load documents, and return once every one is durable and searchable."""

    def search(self, collection: str, query: str) -> list[str]:
        """Return the keys of the top ten hits. Some of their text is requested too."""

    def reconnect(self) -> None:
        """Reconnect after a pause, during which the server may have closed the connection."""


class _HttpClient:
    def __init__(self, url: str) -> None:
        self.url = url
        parts = urlsplit(url)
        connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection = connection_class(parts.netloc)

    def call(
        self,
        path: str,
        body: bytes | None = None,
        method: str = "POST",
        headers: Mapping[str, str] = {},
    ) -> Any:
        headers = {"Content-Type": "application/json", **headers}
        self._connection.request(method, path, body, headers)
        response = self._connection.getresponse()
        content = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{self.url}{path} answered {response.status}: {content[:300]!r}")
        return orjson.loads(content)

    def download(self, path: str, body: bytes | None) -> int:
        """Send a POST, or a GET if there is no body. Discard the response, and return its size."""
        headers = {"Content-Type": "application/json"}
        self._connection.request("GET" if body is None else "POST", path, body, headers)
        response = self._connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(
                f"{self.url}{path} answered {response.status}: {response.read(300)!r}"
            )
        return sum(map(len, iter(lambda: response.read(1 << 20), b"")))

    def reconnect(self) -> None:
        self._connection.close()


def _in_batches(documents: Sequence[Document]) -> list[Sequence[Document]]:
    return [
        documents[start : start + _BATCH_DOCUMENTS]
        for start in range(0, len(documents), _BATCH_DOCUMENTS)
    ]


class MddbClient(_HttpClient):
    """A client of any server that has MDDB's REST API."""

    def __init__(self, url: str, search_options: Mapping[str, object] = SNIPPETS) -> None:
        super().__init__(url)
        self._search_options = search_options

    def batches(self, collection: str, documents: Sequence[Document]) -> list[bytes]:
        return [
            orjson.dumps(
                {
                    "collection": collection,
                    "documents": [
                        {"key": key, "lang": lang, "contentMd": text} for key, text, lang in batch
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
        request = {"collection": collection, "query": query, "limit": _HITS}
        result = self.call("/v1/fts", orjson.dumps({**request, **self._search_options}))
        return [hit["document"]["key"] for hit in result["results"] or []]

    def wait_for_embeddings(self, collection: str) -> int:
        """Wait until every document is embedded, and return the number of chunks."""
        result = self.call("/v1/vector-reindex", orjson.dumps({"collection": collection}))
        if result["failed"]:
            raise RuntimeError(f"documents were not embedded: {result}")
        return int(result["totalChunks"])


class ToolClient(_HttpClient):
    """An MCP client that sends stateless requests."""

    def call_tool(self, name: str, **arguments: object) -> str:
        """Return the result's text block, which is what a model reads."""
        reply = self.call("/mcp", tool_call_body(name, arguments), headers=tool_call_headers(name))
        if "error" in reply or reply["result"].get("isError"):
            raise RuntimeError(f"{name} failed on {arguments}: {reply}")
        [block] = reply["result"]["content"]
        return str(block["text"])


def tool_call_headers(name: str) -> dict[str, str]:
    return {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": _STATELESS_REVISION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": name,
    }


def tool_call_body(name: str, arguments: Mapping[str, object], request_id: int = 1) -> bytes:
    meta = {
        "io.modelcontextprotocol/protocolVersion": _STATELESS_REVISION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": name, "arguments": arguments, "_meta": meta}
    return orjson.dumps(
        {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}
    )


class MeilisearchClient(_HttpClient):
    def batches(self, collection: str, documents: Sequence[Document]) -> list[bytes]:
        # Meilisearch allows few characters in an ID.
        return [
            orjson.dumps(
                [{"id": key.encode().hex(), "key": key, "content": text} for key, text, _ in batch]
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
                time.sleep(0.02)
            if task["status"] != "succeeded":
                raise RuntimeError(f"documents were refused: {task}")

    def search(self, collection: str, query: str) -> list[str]:
        request = {
            "q": query,
            "limit": _HITS,
            "attributesToRetrieve": ["key"],
            "attributesToCrop": ["content"],
            "attributesToHighlight": ["content"],
            "cropLength": 22,  # words, which is about the 150 bytes of mddbd's snippets
        }
        hits = self.call(f"/indexes/{collection}/search", orjson.dumps(request))["hits"]
        return [hit["key"] for hit in hits]
