"""A cache that is bounded in bytes, and may be used from any thread."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_ENTRY_BYTES = 2048
"""What the objects around an entry's arrays take."""


class Cache(Generic[_Value]):
    """Forgets what was used longest ago."""

    def __init__(self, max_bytes: int) -> None:
        self._room = self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        size += _ENTRY_BYTES
        if size > self._max_bytes:
            return
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self._room += replaced[1]
            while self._room < size:
                _, (_, freed) = self._entries.popitem(last=False)
                self._room += freed
            self._entries[key] = value, size
            self._room -= size
