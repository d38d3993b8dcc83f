"""Times as people and spreadsheets write them. One without an offset is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.formats.tables.sheet import Sheet

INSTANT = pl.Datetime("us", "UTC")
USUAL_SPELLING = "%Y-%m-%dT%H:%M:%SZ"
# Such as 202601311405. Only a whole column of valid dates tells these from Unix times.
COMPACT = r"^(199[0-9]|20[0-9]{2})([0-9]{2}){3,5}$"
NOT_A_TIME = "{} is not a time; write it like 2026-01-31T14:05:00Z"

CLOCK = re.compile(
    r"(?P<date>.+?)(?:(?:,? +|T)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[AP]M)? ?(?P<utc>Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?: [A-Z]{3,5})?)?)?",
    re.IGNORECASE,
)
LONGEST_TIME = 64
CERTAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
# Unix times from 1973 to 2286. Smaller numbers could be offsets or a spreadsheet's count of days.
UNIX_SECONDS = (1e8, 1e10)


def read_times(sheet: Sheet, column: str) -> pl.Series:
    cells = sheet.frame[column]
    if isinstance(cells.dtype, pl.Datetime | pl.Date):
        return cells.cast(INSTANT)
    # These spellings need no parsing in Python.
    if (usual := _all_spelled(cells.cast(pl.String))) is not None:
        return usual
    # A trace repeats each time for every workload.
    texts = cells.drop_nulls().unique().cast(pl.String)
    cells = cells.cast(pl.String)
    readings = [{text: parse_time(text, day_first) for text in texts} for day_first in (True, False)]
    times, others = sorted(readings, key=lambda reading: sum(value is None for value in reading.values()))
    sheet.refuse(column, cells.is_in([text for text, value in times.items() if value is None]), NOT_A_TIME)
    if all(others.values()):
        cause = "{} could have the day or the month first; write dates like 2026-01-31"
        sheet.refuse(column, cells.is_in([text for text in times if times[text] != others[text]]), cause)
    if any(value and value.utcoffset() for value in times.values()):
        bare = [text for text, value in times.items() if value and not value.tzinfo]
        sheet.refuse(column, cells.is_in(bare), "{} has no offset from UTC, while other times here have one")
    instants = pl.Series([value and in_utc(value) for value in times.values()], dtype=INSTANT)
    return cells.replace_strict(texts, instants, default=None, return_dtype=INSTANT)


def _all_spelled(texts: pl.Series) -> pl.Series | None:
    spelling = USUAL_SPELLING
    if texts.str.contains(COMPACT).all():
        texts, spelling = texts.str.pad_end(14, "0"), "%Y%m%d%H%M%S"
    times = texts.str.to_datetime(spelling, time_unit="us", time_zone="UTC", strict=False)
    return times if times.null_count() == texts.null_count() and times.dt.year().is_between(1900, 2999).all() else None


def in_utc(value: datetime) -> datetime:
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def read_instant(text: str, flag: str, zone: tzinfo = UTC) -> int:
    """An option's value, in Unix seconds."""
    readings = {parse_time(text.strip(), day_first) for day_first in (True, False)}
    if not (times := [each for each in readings if each]):
        raise InputError(flag, f"{quote(text)} is not a date such as 2026-01-31 or 2026-01-31T14:00Z")
    if len(times) > 1:
        raise InputError(flag, f"{quote(text)} could have the day or the month first; write it like 2026-01-31")
    return int(times[0].replace(tzinfo=times[0].tzinfo or zone).timestamp())


def parse_time(text: str, day_first: bool) -> datetime | None:
    if len(text) > LONGEST_TIME:
        return None
    if re.fullmatch(r"[0-9]{9,}(\.[0-9]*)?", text):
        return _from_unix(float(text))
    for parse in (datetime.fromisoformat, lambda text: _from_parts(text, day_first)):
        with suppress(ValueError):
            value = parse(text)
            return value if 1900 <= value.year < 3000 else None
    return None


def _from_unix(number: float) -> datetime | None:
    for per_second in (1, 1e3, 1e6, 1e9):
        if UNIX_SECONDS[0] <= number / per_second < UNIX_SECONDS[1]:
            return datetime.fromtimestamp(number / per_second, UTC)
    return None


def _from_parts(text: str, day_first: bool) -> datetime:
    if not (parts := CLOCK.fullmatch(" ".join(text.split()))):
        raise ValueError(text)
    hour, minute, second, hours, minutes = (
        int(parts[name] or 0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    offset = timedelta(hours=hours, minutes=minutes) * (-1 if parts["sign"] == "-" else 1)
    zone = timezone(offset) if parts["utc"] or parts["sign"] else None
    micro = int((parts["fraction"] or "").ljust(6, "0")[:6])
    return datetime.combine(_parse_date(parts["date"], day_first), time(hour, minute, second, micro), zone)


@lru_cache(maxsize=4096)
def _parse_date(text: str, day_first: bool) -> date:
    # Nobody puts the month first in a date with full stops.
    order = "%d %m" if day_first or "." in text else "%m %d"
    words = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ", "", re.sub(r"[-/., ]+", " ", text).lower())
    for spelling in (*CERTAIN_DATES, f"{order} %Y", f"{order} %y"):
        with suppress(ValueError):
            return datetime.strptime(words, spelling).replace(tzinfo=UTC).date()
    raise ValueError(text)
