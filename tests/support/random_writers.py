"""Clients that make random writes, and keep a model of what the daemon must then hold."""

import http.client
import itertools
import json
import random
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.waiting import eventually_sync

KEYS = 300
"""Keys per writer: few enough that every document can be compared after each injected fault."""


class ErrorResponse(Exception):
    """The daemon responded with an error."""

    def __init__(self, error):
        with error:
            self.status, self.body = error.code, json.load(error)
        super().__init__(self.status, self.body)


class NoResponse(Exception):
    """The daemon did not respond, so a write may or may not have been committed."""


def ask(daemon, route, **body):
    try:
        return daemon.rest(route, **body)
    except urllib.error.HTTPError as error:
        if error.headers.get_content_type() != "application/json":  # The proxy sent it.
            with error:
                raise NoResponse(repr(error)) from None
        raise ErrorResponse(error) from None
    except (OSError, http.client.HTTPException) as error:
        raise NoResponse(repr(error)) from None


class Writer:
    """A client with its own collection, whose writes are sequential and never repeat a state."""

    def __init__(self, name, seed):
        self.name = name
        self.texts = {}
        """The text of each key, according to the acknowledged writes."""
        self.in_doubt = None
        """What `texts` would be if the write that got no response was committed."""
        self.states = [fingerprint({})]
        """The fingerprint of `texts` after each write."""
        self._random = random.Random(f"{seed} {name}")
        self._unique_words = (f"{name}x{n}x" for n in itertools.count())

    def write(self, daemon):
        route, body, self.in_doubt = self._next_write()
        try:
            response = ask(daemon, route, collection=self.name, **body)
        except ErrorResponse as refused:
            if "whole or not at all" in refused.body["error"]:
                raise NoResponse(refused) from None
            self.in_doubt = None
            raise
        assert not response.get("failed"), response
        self._accept()

    def reconcile(self, daemon):
        """Compare the stored texts with the model. Return whether an in-doubt write committed."""
        documents = ask(daemon, "search", collection=self.name, limit=KEYS)
        stored = {document["key"]: document["contentMd"] for document in documents}
        if was_committed := stored == self.in_doubt:
            self._accept()
        self.in_doubt = None
        assert stored == self.texts
        return was_committed

    def check_search(self, daemon):
        hits = search(daemon, self.name, "common")
        assert {hit["key"]: hit["contentMd"] for hit in hits} == self.texts
        for key in self._random.sample(sorted(self.texts), min(3, len(self.texts))):
            [hit] = search(daemon, self.name, self.texts[key].split()[-1])
            assert hit["key"] == key

    def _accept(self):
        self.texts, self.in_doubt = self.in_doubt, None
        self.states.append(fingerprint(self.texts))

    def _next_write(self):
        rng, texts = self._random, self.texts
        kinds = ["add", "add-batch", "edit", "move", "delete", "delete-batch"]
        [kind] = rng.choices(kinds, [6, 2, 5, 3, 3, 1]) if texts else ["add"]
        keys = [f"{n}.md" for n in rng.sample(range(KEYS), KEYS)]
        used = [key for key in keys if key in texts]
        free = [key for key in keys if key not in texts]
        if kind == "add":
            text = self._text()
            return kind, {"key": keys[0], "contentMd": text}, texts | {keys[0]: text}
        if kind == "add-batch":  # The larger ones are indexed by the child process.
            new = {key: self._text() for key in keys[: rng.choice([2, 20, 20, 150])]}
            documents = [{"key": key, "contentMd": text} for key, text in new.items()]
            return kind, {"documents": documents}, texts | new
        if kind == "edit":
            key, line = used[0], f"{next(self._unique_words)}\n"
            body = {"key": key, "edits": [{"action": "append", "text": line}]}
            return kind, body, texts | {key: texts[key] + line}
        if kind == "move" and free:
            moved = _without(texts, used[:1]) | {free[0]: texts[used[0]]}
            return kind, {"key": used[0], "newKey": free[0]}, moved
        if kind == "delete-batch":
            return kind, {"documents": [{"key": k} for k in used[:20]]}, _without(texts, used[:20])
        return "delete", {"key": used[0]}, _without(texts, used[:1])

    def _text(self):
        words = (f"word{self._random.randrange(500)}" for _ in range(self._random.randrange(200)))
        return f"common {' '.join(words)} {next(self._unique_words)}\n"


def _without(texts, keys):
    return {key: text for key, text in texts.items() if key not in keys}


def fingerprint(texts):
    return hash(frozenset(texts.items()))


def make_writers(seed, size=4):
    return [Writer(f"writer{n}", seed) for n in range(size)]


def acknowledged(writers):
    return sum(len(writer.states) - 1 for writer in writers)


@contextmanager
def writing(daemon, writers, *, until=()):
    """Run the writers until the block ends, or until each raises an exception in `until`."""
    is_over = threading.Event()

    def keep_writing(writer):
        try:
            while not is_over.is_set():
                writer.write(daemon)
        except until:
            return

    with ThreadPoolExecutor(len(writers)) as pool:
        running = [pool.submit(keep_writing, writer) for writer in writers]
        try:
            yield
        finally:
            is_over.set()
            for future in running:
                future.result()


def wait_for_writes(writers, count):
    wanted = acknowledged(writers) + count
    eventually_sync(lambda: acknowledged(writers) >= wanted)


def search(daemon, collection, query):
    """Search, and retry while the index is being built, as a client would."""

    def attempt():
        try:
            return ask(daemon, "fts", collection=collection, query=query, limit=KEYS)
        except ErrorResponse as refused:
            if refused.status != 503 or "text index" not in refused.body["error"]:
                raise
        return None

    return [hit["document"] for hit in eventually_sync(attempt)["results"]]


def check_everything(workspace, daemon, writers, **variables):
    """Check texts, search and integrity. Return how many in-doubt writes were committed."""
    committed = sum(writer.reconcile(daemon) for writer in writers)
    for writer in writers:
        writer.check_search(daemon)
    assert workspace.json("check", **variables) == {"faults": []}
    return committed
