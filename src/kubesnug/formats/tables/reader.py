"""The one way in which tabular files are read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote
from kubesnug.formats.tables.csv_file import NOT_UTF8, find_header, read_cells
from kubesnug.formats.tables.numbers import parse_bytes, parse_cores, with_decimal_points
from kubesnug.formats.tables.sheet import ROW, Sheet, find_columns, plain
from kubesnug.formats.tables.times import read_times

SUFFIXES = (".parquet", ".csv")
MOST_ROWS = 100_000_000
MOST_CSV_BYTES = 4 * 2**30
LARGEST_NUMBER = 1e18
SUMMARY = r"(?i)^((grand |sub)?totals?|sum|average):?$"
TEXTS = (pl.String, pl.Categorical, pl.Enum, pl.Null)
NO_VALUE = ["nan", "null", "none", "na", "n/a", "#n/a", "-"]


class ColumnType(Enum):
    """Each value says what a cell must be. Times come out in UTC, and all numbers as finite floats, zero or more."""

    TEXT = "text"
    TIME = "a time"
    NUMBER = "a number"
    COUNT = "a whole number"
    CORES = "a number of cores, such as 0.5 or 500m"
    BYTES = "a number of bytes, such as 1073741824, 512Mi or 2Gi"


UNIT_PARSERS = {ColumnType.CORES: parse_cores, ColumnType.BYTES: parse_bytes}


@dataclass(frozen=True)
class Column:
    kind: ColumnType
    may_be_empty: bool = False  # an empty cell then comes out as null


def find_table(folder: Path, name: str) -> Path:
    """The folder's file of this name, in whichever format it has."""
    names = [name + suffix for suffix in SUFFIXES]
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if not found:
        raise InputError(folder, f"has no {' or '.join(names)}")
    if len(found) > 1:
        raise InputError(folder, f"has both {found[0].name} and {found[1].name}; keep one")
    return found[0]


def read_table(
    path: Path, columns: Mapping[str, Column], keep: pl.Expr | None = None, optional: Collection[str] = ()
) -> Sheet:
    """These columns of a Parquet or CSV file, typed and checked, without its empty rows. There is at least one row.

    `keep` chooses rows by their cells as they are stored, and the others take no memory. An `optional` column that
    the file lacks comes out empty.
    """
    absent = set(optional).difference(columns_in(path, columns) if optional else ())
    empty = [
        pl.lit(None, pl.String if columns[name].kind is ColumnType.TEXT else pl.Float64).alias(name) for name in absent
    ]
    columns = {name: column for name, column in columns.items() if name not in absent}
    sheet = _tidied(_read_raw(path, columns, pl.lit(True) if keep is None else keep), columns)
    if sheet.frame.is_empty():
        raise InputError(path, "has no rows")
    _refuse_summaries(sheet, columns)
    numeric = [name for name, column in columns.items() if column.kind not in (ColumnType.TEXT, ColumnType.TIME)]
    sheet = with_decimal_points(sheet, [name for name in numeric if sheet.frame[name].dtype == pl.String])
    typed = [_typed(sheet, name, column) for name, column in columns.items()]
    return replace(sheet, frame=sheet.frame.with_columns(*typed, *empty))


def columns_in(path: Path, possible: Collection[str]) -> dict[str, pl.DataType]:
    """With the type that each is stored as. An unreadable file has none, and `read_table` then says why."""
    try:
        if _is_parquet(path):
            stored = dict(pl.scan_parquet(path, glob=False, hive_partitioning=False).collect_schema())
        else:
            stored = dict.fromkeys(find_header(path, possible).names, pl.String())
    except (OSError, InputError, pl.exceptions.PolarsError):
        return {}
    types = {plain(header): dtype for header, dtype in stored.items()}
    return {name: types[plain(name)] for name in possible if plain(name) in types}


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"


def _read_raw(path: Path, wanted: Collection[str], keep: pl.Expr) -> Sheet:
    try:
        if is_parquet := _is_parquet(path):
            return _read_parquet(path, wanted, keep)
        if path.stat().st_size > MOST_CSV_BYTES:
            raise InputError(path, f"is larger than {MOST_CSV_BYTES >> 30} GiB; save it as Parquet")
        return read_cells(path, wanted, keep)
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror or error}") from None
    except pl.exceptions.PolarsError as error:
        if not is_parquet and "invalid utf" in str(error).lower():
            raise InputError(path, NOT_UTF8) from None
        cause = quote(str(error).partition("\n")[0])
        raise InputError(path, f"is not valid {'Parquet' if is_parquet else 'CSV'}: {cause}") from None


def _read_parquet(path: Path, wanted: Collection[str], keep: pl.Expr) -> Sheet:
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    positions = find_columns(path, scan.collect_schema().names(), wanted)
    if (rows := scan.select(pl.len()).collect().item()) > MOST_ROWS:
        raise InputError(path, f"has {rows:,} rows; the limit is {MOST_ROWS:,}")
    frame = scan.select(pl.nth(at).alias(name) for name, at in positions.items())
    return Sheet(path, frame.with_row_index(ROW).filter(keep).collect(), lambda row: f"row {row + 1}")


def _tidied(sheet: Sheet, columns: Mapping[str, Column]) -> Sheet:
    """Trim text, make empty cells null and drop empty rows."""
    cleaned = []
    for name, column in columns.items():
        cell, dtype = pl.col(name), sheet.frame[name].dtype
        if dtype in TEXTS or (dtype == pl.Boolean and column.kind is ColumnType.TEXT):
            cell = cell.cast(pl.String).str.strip_chars()
            # Polars keeps the quotes of a value that follows a space.
            if sheet.separator and sheet.frame[name].str.starts_with(' "').any():
                cell = cell.str.replace(r'^"(.*)"$', "$1")
            blank = cell == ""
            if column.may_be_empty and column.kind is not ColumnType.TEXT:
                blank |= cell.str.to_lowercase().is_in(NO_VALUE)
            cell = pl.when(~blank).then(cell)
        elif not (dtype.is_numeric() or (column.kind is ColumnType.TIME and dtype in (pl.Datetime, pl.Date))):
            raise InputError(sheet.path, f"holds {dtype}, but must be {column.kind.value}", f"column {name}")
        elif dtype.is_float() and column.may_be_empty:
            cell = cell.fill_nan(None)
        cleaned.append(cell.alias(name))
    frame = sheet.frame.lazy().with_columns(cleaned).filter(pl.any_horizontal(pl.col(list(columns)).is_not_null()))
    return replace(sheet, frame=frame.collect())


def _refuse_summaries(sheet: Sheet, columns: Mapping[str, Column]) -> None:
    """A row that has such a word, and no other name or time that a row needs."""
    if not sheet.separator:
        return
    labels = [name for name, column in columns.items() if column.kind in (ColumnType.TEXT, ColumnType.TIME)]
    for name in labels:
        others = [sheet.frame[each].is_null() for each in labels if each != name and not columns[each].may_be_empty]
        if all(empty.any() for empty in others):
            summary = pl.all_horizontal(pl.col(name).str.contains(SUMMARY), *others)
            sheet.refuse(name, summary, "{} is a spreadsheet's summary; delete the row")


def _typed(sheet: Sheet, name: str, column: Column) -> pl.Series:
    cells, kind = sheet.frame[name], column.kind
    if not column.may_be_empty:
        sheet.refuse(name, cells.is_null(), f"is empty, and must be {kind.value}")
    if kind is ColumnType.TEXT:
        return cells.cast(pl.String)
    if kind is ColumnType.TIME:
        return read_times(sheet, name)
    values = cells.cast(pl.Float64, strict=False)
    if kind in UNIT_PARSERS and len(texts := cells.filter(values.is_null()).drop_nulls().unique()):
        parsed = pl.Series([UNIT_PARSERS[kind](text) for text in texts], dtype=pl.Float64)
        values = values.fill_null(cells.replace_strict(texts, parsed, default=None))
    wrong = cells.is_not_null() & ~values.is_finite().fill_null(False)
    sheet.refuse(name, wrong | (values % 1 != 0) if kind is ColumnType.COUNT else wrong, f"{{}} is not {kind.value}")
    sheet.refuse(name, values < 0, "{} is negative")
    sheet.refuse(name, values > LARGEST_NUMBER, "{} is too large")
    return values
