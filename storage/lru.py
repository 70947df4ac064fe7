"""A least recently used cache that is bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_ENTRY_OVERHEAD_BYTES = 2048


class LruCache(Generic[_Value]):
    """A thread-safe LRU cache that is bounded in bytes."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        size += _ENTRY_OVERHEAD_BYTES
        if size > self._max_bytes:
            return
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self._free_bytes += replaced[1]
            while self._free_bytes < size:
                _, (_, freed) = self._entries.popitem(last=False)
                self._free_bytes += freed
            self._entries[key] = value, size
            self._free_bytes -= size
