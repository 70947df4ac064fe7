"""Readers of the third-party data sets. docs/performance.md gives their layout and sources."""

import gzip
import lzma
import tarfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import orjson

RELEVANCE_COLLECTIONS = ("cranfield", "cisi", "cacm", "medline")


class Unavailable(Exception):
    """A benchmark lacks a data set or a program. The message says which."""


class Document(NamedTuple):
    key: str
    text: str
    lang: str = "en"


class Question(NamedTuple):
    query: str
    gains: Mapping[str, int]
    """The relevance grade of each relevant document, by key."""
    answer: str = ""


class JudgedCollection(NamedTuple):
    """A test collection: documents, and questions with relevance judgments."""

    documents: list[Document]
    questions: list[Question]


class DataSets:
    """The folder of test data. Every reader raises `Unavailable` if a file is missing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def opensearch(self) -> list[Document]:
        return self._read_pages("corpus/opensearch-docs.tar.xz")

    def aws(self) -> JudgedCollection:
        questions = [
            Question(row["query"], {row["key"]: 1}, row["answer"])
            for row in self._read_rows("questions/aws-docs/questions.jsonl")
        ]
        return JudgedCollection(self._read_pages("questions/aws-docs/corpus.tar.xz"), questions)

    def xquad(self) -> dict[str, JudgedCollection]:
        """Return a collection for each language."""
        collections: dict[str, JudgedCollection] = {}
        for article in self._read_rows("questions/xquad/articles.jsonl.xz"):
            key, lang = article["key"], article["lang"]
            documents, questions = collections.setdefault(lang, JudgedCollection([], []))
            documents.append(Document(key, article["text"], lang))
            questions += [
                Question(row["query"], {key: 1}, row["answer"]) for row in article["questions"]
            ]
        return collections

    def relevance(self, name: str) -> JudgedCollection:
        """Read a collection in the BEIR layout. Each title becomes a heading."""
        gains: dict[str, dict[str, int]] = defaultdict(dict)
        for line in self._find(f"relevance/{name}/qrels.tsv").read_text().splitlines()[1:]:
            query_id, key, gain = line.split("\t")
            gains[query_id][key] = int(gain)
        documents = [
            Document(row["_id"], f"# {row['title']}\n\n{row['text']}")
            for row in self._read_rows(f"relevance/{name}/corpus.jsonl.gz")
        ]
        questions = [
            Question(row["text"], gains[row["_id"]])
            for row in self._read_rows(f"relevance/{name}/queries.jsonl")
        ]
        return JudgedCollection(documents, questions)

    def _read_pages(self, name: str) -> list[Document]:
        """Read an archive's Markdown files. A key is a path below the archive's top folder."""
        with tarfile.open(self._find(name)) as archive:
            return [
                Document(member.name.partition("/")[2], file.read().decode(errors="replace"))
                for member in archive
                if member.name.endswith(".md") and (file := archive.extractfile(member))
            ]

    def _read_rows(self, name: str) -> list[Any]:
        content = self._find(name).read_bytes()
        if name.endswith(".gz"):
            content = gzip.decompress(content)
        elif name.endswith(".xz"):
            content = lzma.decompress(content)
        return list(map(orjson.loads, content.splitlines()))

    def _find(self, name: str) -> Path:
        if self._folder is None:
            raise Unavailable("MDDBD_TEST_DATA is not set")
        if not (path := self._folder / name).is_file():
            raise Unavailable(f"there is no file {path}")
        return path
