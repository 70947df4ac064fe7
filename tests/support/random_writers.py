"""Clients that write at random, and know what the daemon must then hold."""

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
"""Each writer stays within so many, so that all of them can be compared after every fault."""


class Refused(Exception):
    def __init__(self, error):
        with error:
            self.status, self.body = error.code, json.load(error)
        super().__init__(self.status, self.body)


class Unanswered(Exception):
    pass


def ask(daemon, route, **body):
    try:
        return daemon.rest(route, **body)
    except urllib.error.HTTPError as error:
        if error.headers.get_content_type() != "application/json":  # A proxy's.
            with error:
                raise Unanswered(repr(error)) from None
        raise Refused(error) from None
    except (OSError, http.client.HTTPException) as error:
        raise Unanswered(repr(error)) from None


class Writer:
    """Has a collection to itself, and sends one write at a time. No two leave the same state."""

    def __init__(self, name, seed):
        self.name = name
        self.texts = {}
        """As acknowledged."""
        self.in_doubt = None
        """The texts, if the write that got no answer was made."""
        self.states = [fingerprint({})]
        """After each write."""
        self._chance = random.Random(f"{seed} {name}")
        self._marks = (f"{name}x{n}x" for n in itertools.count())

    def write(self, daemon):
        route, body, self.in_doubt = self._next_write()
        try:
            answer = ask(daemon, route, collection=self.name, **body)
        except Refused as refused:
            if "whole or not at all" in refused.body["error"]:
                raise Unanswered(refused) from None
            self.in_doubt = None
            raise
        assert not answer.get("failed"), answer
        self._accept()

    def settle(self, daemon):
        """Compares all that is stored and found. True if a write in doubt turns out to be made."""
        documents = ask(daemon, "search", collection=self.name, limit=KEYS)
        stored = {each["key"]: each["contentMd"] for each in documents}
        if was_made := stored == self.in_doubt:
            self._accept()
        self.in_doubt = None
        assert stored == self.texts
        return was_made

    def check_search(self, daemon):
        hits = search(daemon, self.name, "common")
        assert {each["key"]: each["contentMd"] for each in hits} == self.texts
        for key in self._chance.sample(sorted(self.texts), min(3, len(self.texts))):
            [hit] = search(daemon, self.name, self.texts[key].split()[-1])
            assert hit["key"] == key

    def _accept(self):
        self.texts, self.in_doubt = self.in_doubt, None
        self.states.append(fingerprint(self.texts))

    def _next_write(self):
        chance, texts = self._chance, self.texts
        kinds = ["add", "add-batch", "edit", "move", "delete", "delete-batch"]
        [kind] = chance.choices(kinds, [6, 2, 5, 3, 3, 1]) if texts else ["add"]
        keys = [f"{n}.md" for n in chance.sample(range(KEYS), KEYS)]
        held = [key for key in keys if key in texts]
        free = [key for key in keys if key not in texts]
        if kind == "add":
            text = self._text()
            return kind, {"key": keys[0], "contentMd": text}, texts | {keys[0]: text}
        if kind == "add-batch":  # The larger ones are indexed by the child process.
            new = {key: self._text() for key in keys[: chance.choice([2, 20, 20, 150])]}
            documents = [{"key": key, "contentMd": text} for key, text in new.items()]
            return kind, {"documents": documents}, texts | new
        if kind == "edit":
            key, line = held[0], f"{next(self._marks)}\n"
            body = {"key": key, "edits": [{"action": "append", "text": line}]}
            return kind, body, texts | {key: texts[key] + line}
        if kind == "move" and free:
            moved = _without(texts, held[:1]) | {free[0]: texts[held[0]]}
            return kind, {"key": held[0], "newKey": free[0]}, moved
        if kind == "delete-batch":
            return kind, {"documents": [{"key": k} for k in held[:20]]}, _without(texts, held[:20])
        return "delete", {"key": held[0]}, _without(texts, held[:1])

    def _text(self):
        words = (f"word{self._chance.randrange(500)}" for _ in range(self._chance.randrange(200)))
        return f"common {' '.join(words)} {next(self._marks)}\n"


def _without(texts, keys):
    return {key: text for key, text in texts.items() if key not in keys}


def fingerprint(texts):
    return hash(frozenset(texts.items()))


def team(seed, size=4):
    return [Writer(f"writer{n}", seed) for n in range(size)]


def acknowledged(writers):
    return sum(len(each.states) - 1 for each in writers)


@contextmanager
def writing(daemon, writers, *, until=()):
    """They write until the block ends, or until each meets one of those exceptions."""
    is_over = threading.Event()

    def keep_writing(writer):
        try:
            while not is_over.is_set():
                writer.write(daemon)
        except until:
            return

    with ThreadPoolExecutor(len(writers)) as pool:
        running = [pool.submit(keep_writing, each) for each in writers]
        try:
            yield
        finally:
            is_over.set()
            for each in running:
                each.result()


def wait_for_writes(writers, count):
    wanted = acknowledged(writers) + count
    eventually_sync(lambda: acknowledged(writers) >= wanted)


def search(daemon, collection, query):
    """Asks again while it is told that the index is being built, as a client would."""

    def attempt():
        try:
            return ask(daemon, "fts", collection=collection, query=query, limit=KEYS)
        except Refused as refused:
            if refused.status != 503 or "the text index" not in refused.body["error"]:
                raise
        return None

    return [hit["document"] for hit in eventually_sync(attempt)["results"]]


def check_everything(workspace, daemon, writers, **variables):
    """Returns how many of the writes in doubt were made."""
    made = sum(each.settle(daemon) for each in writers)
    for each in writers:
        each.check_search(daemon)
    assert workspace.json("check", **variables) == {"faults": []}
    return made
