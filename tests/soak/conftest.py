"""Each test here runs briefly under `make test-system`, and at length under `make soak`."""

import pytest


@pytest.fixture
def length(request):
    """`length(quick=3, full=200)` is how many rounds or seconds this run asks for."""
    share = request.config.getoption("--soak")
    return lambda *, quick, full: max(quick, round(full * share))


@pytest.fixture
def figures(record_property):
    """`figures(kills=200)` prints those figures at the end of a soak."""

    def record(**values):
        for name, value in values.items():
            record_property(name, value)

    return record
