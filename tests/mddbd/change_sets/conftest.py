from contextlib import AsyncExitStack

import pytest

from tests.support.change_sets import open_notes


@pytest.fixture
async def notes_of(tmp_path):
    async with AsyncExitStack() as stack:
        yield lambda *files, **options: stack.enter_async_context(
            open_notes(tmp_path, *files, **options)
        )


@pytest.fixture(
    params=[
        pytest.param(False, id="stored"),
        pytest.param(True, id="folder", marks=pytest.mark.sqlite_only("only SQLite has folders")),
    ]
)
def write_back(request):
    return request.param
