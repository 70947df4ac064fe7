"""Fixed-window counters for rate limiting, of failed logins and of HTTP requests alike."""

import ipaddress
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass


@dataclass(slots=True)
class _RateWindow:
    ends_at: float
    count: int = 0


class FixedWindowCounter:
    """Counts events by key. A key's window starts with its first event and lasts `seconds`.

    Memory is bounded: when `max_keys` windows are open, a new one evicts the oldest.
    """

    def __init__(
        self, seconds: float, max_keys: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._seconds = seconds
        self._max_keys = max_keys
        self._clock = clock
        self._windows: OrderedDict[Hashable, _RateWindow] = OrderedDict()  # The first ends first.

    def __len__(self) -> int:
        return len(self._windows)

    def get(self, key: Hashable) -> tuple[int, float]:
        """Return a key's count and the seconds left in its window, or zeros if it has none."""
        now = self._clock()
        window = self._windows.get(key)
        if window is None or window.ends_at <= now:
            return 0, 0
        return window.count, window.ends_at - now

    def increment(self, key: Hashable) -> tuple[int, float]:
        """Count one event. Return the new count and the seconds left in the window."""
        now = self._clock()
        window = self._windows.get(key)
        if window is None or window.ends_at <= now:
            self._windows.pop(key, None)
            # Each new window evicts at most one, so that no call pays for many expiries at once.
            oldest = next(iter(self._windows.values()), None)
            if oldest and (oldest.ends_at <= now or len(self._windows) >= self._max_keys):
                self._windows.popitem(last=False)
            window = self._windows[key] = _RateWindow(now + self._seconds)
        window.count += 1
        return window.count, window.ends_at - now

    def decrement(self, key: Hashable) -> None:
        """Take back one event. A window with no events left is closed."""
        if window := self._windows.get(key):
            window.count -= 1
            if not window.count:
                del self._windows[key]


def client_network(address: str | None) -> str:
    """Return the rate limit key of an address: for IPv6 its /64, all of which one host may use."""
    if address and ":" in address:
        return ipaddress.IPv6Address(address).packed[:8].hex()
    return address or ""
