"""How many texts to send at once, to a provider whose allowance of tokens is not known."""

import time

RENEWAL_SECONDS = 65
"""Allowances are by the minute, so a batch that is refused for longer may never fit."""


class BatchSize:
    """It shrinks no sooner, since under an allowance of requests small batches only do harm."""

    def __init__(self, most: int) -> None:
        self.value = self._most = most
        self._refused_since: float | None = None
        self._refused_count = 0

    def note_refused(self, count: int) -> None:
        if self._refused_since is None:
            self._refused_since = time.monotonic()
        elif time.monotonic() - self._refused_since >= RENEWAL_SECONDS:
            self.value = max(1, min(self.value, count) // 2)
        self._refused_count = count

    def note_taken(self, count: int) -> None:
        # A few new writes that get through say nothing of a full batch.
        if count >= min(self._refused_count, self.value):
            self._refused_since = None
        if count >= self.value:
            self.value = min(self._most, self.value + self.value // 8 + 1)
