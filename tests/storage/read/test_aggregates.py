from datetime import datetime

import pytest

from storage.read.aggregates import HistogramInterval, TimestampField
from storage.read.selection import Selection
from tests.support.fulltext import IndexedStore, put


def unix_seconds(iso_time):
    return int(datetime.fromisoformat(f"{iso_time}+00:00").timestamp())


@pytest.mark.parametrize(
    ("interval", "counts", "start", "end"),
    [
        (
            HistogramInterval.DAY,
            {"2026-12-31": 1, "2027-01-01": 1, "2027-01-04": 1},
            "12-31",
            "01-01",
        ),
        (HistogramInterval.WEEK, {"2026-W53": 2, "2027-W01": 1}, "12-28", "01-04"),
        (HistogramInterval.MONTH, {"2026-12": 1, "2027-01": 2}, "12-01", "01-01"),
        (HistogramInterval.YEAR, {"2026": 1, "2027": 2}, "01-01", "01-01"),
    ],
)
async def test_a_histogram_across_a_year_boundary(tmp_path, interval, counts, start, end):
    async with IndexedStore(tmp_path) as indexed:
        for iso_time in ("2026-12-31T23:59:59", "2027-01-01T00:00", "2027-01-04T00:00"):
            indexed.now = unix_seconds(iso_time)
            await indexed.commit(put(iso_time, "text"))
        buckets = await indexed.store.aggregates.histogram(
            Selection(), TimestampField.ADDED_AT, interval
        )
    assert {period.key: count for period, count in buckets} == counts
    first, _ = buckets[0]
    assert (first.start, first.end) == (
        unix_seconds(f"2026-{start}T00:00"),
        unix_seconds(f"2027-{end}T00:00"),
    )
