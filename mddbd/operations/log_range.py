"""The request fields that select a part of the change log, and turning a time into a position."""

import re
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field

from mddbd.operations.base import FieldMark
from mddbd.operations.fields import MAX_INTEGER, NumberAsString
from storage.errors import Invalid

if TYPE_CHECKING:
    from storage.store import Store

LogPoint = Annotated[Annotated[str, Field(max_length=100)] | None, NumberAsString]
"""A revision number, a Unix time, an ISO 8601 time, or an age such as `10m`."""
ChangeSetId = Annotated[int | None, FieldMark.BLANK_IS_ABSENT, Field(ge=1, le=MAX_INTEGER)]
"""The position of any change of a change set. Responses give the first."""
AuthorName = Annotated[
    str | None,
    FieldMark.BLANK_IS_ABSENT,
    Field(max_length=1000, pattern=r"^[^\x00]*$", description="Only this author's changes."),
]

_UNIX_TIMES = (1e9, 1e11)
"""The numbers that are read as Unix times, unless the log has that position."""
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AGE_PART = re.compile(
    rf"({_NUMBER.pattern}) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?"
    r"|w(?:eeks?)?) ?"
)
_AGE = re.compile(rf"-?(?:{_AGE_PART.pattern})+(?:ago)?")
_OFFSET_WITHOUT_PLUS = re.compile(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d\Z)")
"""A query string turns the unescaped plus of a UTC offset into a space."""


class LogPosition(NamedTuple):
    position: int
    is_kept: bool
    """Whether the log still has every change after the point that was asked for."""


async def find_position(field: str, point: str, store: "Store") -> LogPosition:
    """Return the last position at or before a point. It is never inside a change set."""
    log, now, point = store.log, store.options.clock(), point.strip()
    oldest = await log.first_position() - 1
    is_number = _NUMBER.fullmatch(point)
    if (time := float(point) if is_number else parse_time(point, now)) is None:
        raise Invalid(
            f"{field} should be a revision number, an age such as 10m, a Unix time, or a time such "
            f"as 2026-03-01T14:30:00Z, and is {point!r}"
        )
    is_unix_time = _UNIX_TIMES[0] <= time < _UNIX_TIMES[1] and not oldest <= time <= log.head
    if is_number and not is_unix_time:
        if time > log.head or not time.is_integer():
            raise Invalid(
                f"{field} is {point}, which is no Unix time in seconds and no revision: the "
                f"latest is {log.head}"
            )
        change_set, _ = await log.change_set_at(int(time))
        return LogPosition(change_set[-1], change_set[-1] >= oldest)
    if (position := await log.position_before(max(time, 0))) is None:
        return LogPosition(oldest, not oldest or time >= now - store.options.change_retention)
    return LogPosition((await log.change_set_at(position))[0][-1], True)


def narrow(span: range, other: range) -> range:
    """Return the positions that two spans share."""
    return range(max(span.start, other.start), min(span.stop, other.stop))


def parse_time(text: str, now: float) -> float | None:
    """Return the Unix time of an ISO 8601 time or of an age, or None for any other text."""
    if _AGE.fullmatch(text):
        parts = _AGE_PART.findall(text)
        return now - sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in parts)
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(_OFFSET_WITHOUT_PLUS.sub(r"\1+", text.upper())).timestamp()
    return None
