"""A lock for each of any number of names."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

_Name = TypeVar("_Name", bound=Hashable)


class Locks(Generic[_Name]):
    """A lock lasts only while somebody holds it or waits for it."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[_Name, asyncio.Lock]()

    def of(self, name: _Name) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())
