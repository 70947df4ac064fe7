import time
from functools import partial

import pytest

from mddbd.database import local


@pytest.fixture
def clock(monkeypatch):
    """The store's clock, frozen at `clock[0]`."""
    now = [time.time()]
    monkeypatch.setattr(local, "StoreOptions", partial(local.StoreOptions, clock=lambda: now[0]))
    return now
