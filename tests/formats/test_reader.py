from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.errors import InputError
from kubesnug.core.units import GIB, MIB
from kubesnug.formats.tables import reader
from kubesnug.formats.tables.reader import Column, ColumnType, find_table, read_table

COLUMNS = {"name": Column(ColumnType.TEXT), "cpu_request": Column(ColumnType.CORES)}
WHEN = datetime(2026, 1, 31, 14, 5, tzinfo=UTC)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table[1].csv"

    def read(content, columns=COLUMNS):
        if isinstance(content, pl.DataFrame):
            content.write_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns).frame.select(list(columns)).rows()

    return read


@pytest.fixture(scope="module")
def cells(read):
    def cells(kind, *texts, separator=",", **options):
        lines = [f"name{separator}value", *(f'x{separator}"{text}"' for text in texts)]
        return [
            value
            for _, value in read("\n".join(lines), {"name": Column(ColumnType.TEXT), "value": Column(kind, **options)})
        ]

    return cells


@pytest.mark.parametrize(
    "text",
    [
        "name,cpu_request\n007,0.5\nb,2\n",
        "name;cpu_request\n007;0,5\nb;2\n",
        "name;cpu_request\n007;0.5\nb;2",
        "name\tcpu_request\r\n007\t0.5\r\nb\t2\r\n",
        "name|cpu_request\r007|.5\rb|2.\r",
        "\ufeff Name , CPU Request \n 007 , 500m \nb,2\n",
        '"cpuRequest","note","NAME"\n"0,5","x, ""y""\nz","007"\n2e0,,b\n',
        'name, cpu_request\n007, "0.5"\nb, "2"\n',
        "Requests, by name\n\n,,\nname,cpu_request\n\n007,0.5\n,\n  \nb,2\n\n\n",
        '\ufeffThe 5" report\nname,cpu_request\n007,0.5\nb,2\n',
        "sep=;\nname;cpu_request;;\n007;0,5;;\nb;2;;\n",
        "name,cpu_request\n007,0.5,\nb,2,\n",
        'name,cpu_request,note\n007,0.5,a 5" disk\nb,2\n',
        "name,cpu_request\n007,0.5,,,,,,,,,\nb,2, ,\n",
        '"a, b",name,cpu_request\n,007,0.5\n5" or 7",b,2\n',
        ",name,cpu_request\n0,007,0.5\n1,b,2\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == [("007", 0.5), ("b", 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty; it needs the columns name, cpu_request"),
        ("name,cpu_request\n\n", "has no rows"),
        ("Title\nname,cpu\na,1\n", "line 2: no column cpu_request; the columns are 'name', 'cpu'"),
        ("name,Name,cpu_request\na,b,1\n", "line 1: more than one column is named name"),
        ('Title\n\nname,cpu_request\n"a\nb",1\n\nc,lots\n', "line 7, column cpu_request: 'lots' is not a number of"),
        ("name,cpu_request\na,1\nb\n", "line 3, column cpu_request: is empty"),
        ("name,cpu_request\n,1\n", "line 2, column name: is empty"),
        ("name,cpu_request\na,1\nb,0,5\n", "line 3: more values than the 2 headers"),
        ('name,cpu_request\n"a\nb",1\n5" disk,0,,5\n', "line 4: more values than the 2 headers"),
        ('name,cpu_request\n5" né,1\n'.encode("cp1252"), "is not UTF-8"),
        ('name,cpu_request\na,1\n"b,2\nc,3\n', "line 3: a quote is misplaced or open"),
        ("name,cpu_request\na,-1\n", "line 2, column cpu_request: '-1' is negative"),
        ("name,cpu_request\na,NaN\n", "'NaN' is not a number"),
        ("name,cpu_request\na,inf\n", "'inf' is not a number"),
        ("name,cpu_request\na,1e300\n", "'1e300' is too large"),
        ("name,cpu_request\na,\x1b[2J\n", r"'\x1b[2J' is not a number"),
        ("name,cpu_request\na,1\nné,1\n".encode("cp1252"), "is not UTF-8"),
        ("name,cpu_request\na,1\n".encode("utf-16"), "is not UTF-8"),
        (b"PAR1 cut short", "is not valid Parquet"),
        (pl.DataFrame({"name": ["a", "b"], "cpu_request": [1, None]}), "row 2, column cpu_request: is empty"),
        (pl.DataFrame({"name": ["a"], "cpu_request": [float("nan")]}), "row 1, column cpu_request: nan is not"),
        (pl.DataFrame({"name": ["a"], "cpu_request": [[1]]}), "column cpu_request: holds List(Int64)"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=r"table\[1\]\.csv") as error:
        read(content)
    assert message in str(error.value)


def test_parquet_columns_may_have_any_fitting_type(read):
    frame = pl.DataFrame({"Name": pl.Series(["a"], dtype=pl.Categorical), "CPU request": ["250m"]})
    assert read(frame) == [("a", 0.25)]
    assert read(pl.DataFrame({"name": [7], "cpu_request": pl.Series([2], dtype=pl.UInt8)})) == [("7", 2)]


@pytest.mark.parametrize(
    ("kind", "texts", "separator", "values"),
    [
        (ColumnType.NUMBER, ["1,234.5", "1,234", "1 000", "1'000"], ",", [1234.5, 1234, 1000, 1000]),
        (ColumnType.NUMBER, ["1.234,5", "1.234", "1,234", "1,5E+3"], ";", [1234.5, 1234, 1.234, 1500]),
        (ColumnType.NUMBER, ["1.234"], ",", [1.234]),
        (ColumnType.NUMBER, ["1.234", "0.125"], ";", [1.234, 0.125]),
        (
            ColumnType.BYTES,
            ["2Gi", "512 Mi", "1,5Gi", "1G", "1.073.741.824"],
            ";",
            [2 * GIB, 512 * MIB, 1.5 * GIB, 1e9, GIB],
        ),
        (ColumnType.BYTES, ["2GiB", "1288490188800m"], ",", [2 * GIB, 1288490188.8]),
        (ColumnType.CORES, ["1500m", "250000000n", "3"], ",", [1.5, 0.25, 3]),
        (ColumnType.COUNT, ["110", "58.0"], ",", [110, 58]),
    ],
)
def test_numbers_are_read_as_they_were_meant(cells, kind, texts, separator, values):
    assert cells(kind, *texts, separator=separator) == values


@pytest.mark.parametrize(
    ("kind", "texts", "separator", "message"),
    [
        (
            ColumnType.NUMBER,
            ["2", "1,234"],
            ",",
            "line 3, column value: '1,234' could hold a decimal mark or a thousands",
        ),
        (ColumnType.NUMBER, ["1.234"], ";", "could hold a decimal mark or a thousands"),
        (
            ColumnType.NUMBER,
            ["0,5", "0.5", "2,5"],
            ";",
            "line 3, column value: '0.5' does not fit the file's decimal mark",
        ),
        (ColumnType.NUMBER, ["1 2"], ",", "'1 2' is not a number"),
        (ColumnType.NUMBER, ["5m"], ",", "'5m' is not a number"),
        (ColumnType.BYTES, ["512m"], ",", "'512m' is not a number of bytes"),
        (ColumnType.BYTES, ["2GB"], ",", "'2GB' is not a number of bytes"),
        (ColumnType.CORES, ["500M"], ",", "'500M' is not a number of cores"),
        (ColumnType.COUNT, ["1.5"], ",", "'1.5' is not a whole number"),
        (ColumnType.TIME, ["01/02/2026 10:00"], ",", "'01/02/2026 10:00' could have the day or the month first"),
        (
            ColumnType.TIME,
            ["13/01/2026", "14/01/2026", "01/15/2026"],
            ",",
            "line 4, column value: '01/15/2026' is not a time",
        ),
        (
            ColumnType.TIME,
            ["2026-01-31 10:00+01:00", "2026-01-31 10:05"],
            ",",
            "line 3, column value: .* has no offset",
        ),
        (ColumnType.TIME, ["2026-01-31 10:00 CST"], ",", "is not a time"),
        (ColumnType.TIME, ["2026-02-30"], ",", "is not a time"),
        (ColumnType.TIME, ["46053.5"], ",", "is not a time"),
    ],
)
def test_a_doubtful_value_is_never_guessed(cells, kind, texts, separator, message):
    with pytest.raises(InputError, match=message):
        cells(kind, *texts, separator=separator)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31T14:05:00Z",
        "2026-01-31T14:05:00.000000000+0000",
        "2026-01-31 14:05",
        "2026-01-31 14:05:00 UTC",
        "2026-01-31 15:05:00 +0100 CET",
        "2026/1/31 19:35 GMT+5:30",
        "31.01.2026 14:05",
        "31/01/26 14:05:00",
        "1/31/2026 2:05:00 PM",
        "Sat, 31 Jan 2026 09:05:00 -0500",
        "January 31, 2026, 2:05 pm",
        "31-Jan-26 14:05",
        "1769868300",
        "1769868300000",
    ],
)
def test_a_time_may_be_spelled_in_many_ways(cells, text):
    assert cells(ColumnType.TIME, text) == [WHEN]


def test_one_date_settles_the_order_of_day_and_month_for_its_column(cells):
    assert cells(ColumnType.TIME, "01/02/2026", "13/02/2026")[0].month == 2
    assert cells(ColumnType.TIME, "01/02/2026", "01/13/2026")[0].month == 1


def test_parquet_times_come_out_in_utc(read):
    columns = {"time": Column(ColumnType.TIME)}
    times = pl.DataFrame({"time": [WHEN]})
    for column in (
        pl.all().dt.convert_time_zone("Asia/Tokyo"),
        pl.all().dt.replace_time_zone(None),
        pl.all().dt.epoch("s"),
    ):
        assert read(times.select(column), columns) == [(WHEN,)]
    assert read(pl.DataFrame({"time": [date(2026, 1, 31)]}), columns) == [(WHEN.replace(hour=0, minute=0),)]


def test_a_column_that_may_be_empty_holds_nulls(cells):
    assert cells(ColumnType.NUMBER, "1", "", "N/A", "NaN", may_be_empty=True) == [1, None, None, None]
    assert cells(ColumnType.TIME, "", "2026-01-31 14:05", may_be_empty=True) == [None, WHEN]
    assert cells(ColumnType.TIME, "", may_be_empty=True) == [None]


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_locale(cells, hundredths, marks):
    texts = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in hundredths]
    assert cells(ColumnType.NUMBER, *texts, separator=";") == [each / 100 for each in hundredths]


@given(st.integers(0, 10**7), st.integers(-48, 56), st.sampled_from(["%d.%m.%Y %H:%M %z", "%b %d, %Y %I:%M %p %z"]))
def test_times_survive_any_offset(cells, minutes, quarters, spelling):
    when = (WHEN + timedelta(minutes=minutes)).astimezone(timezone(timedelta(minutes=15 * quarters)))
    assert cells(ColumnType.TIME, when.strftime(spelling)) == [when]


@given(st.lists(st.text('ab,;"\n ', max_size=6).map("x{}x".format), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_any_name_survives_with_the_least_quoting(read, names, separator):
    cells = ['"' + name.replace('"', '""') + '"' if {separator, "\n"} & set(name) else name for name in names]
    text = f"name{separator}cpu_request\n" + "".join(f"{cell}{separator}1\n" for cell in cells)
    assert read(text) == [(name, 1) for name in names]


@given(st.text('ab01,;."\n\r\t -m', max_size=30))
def test_any_text_gives_rows_or_a_message(read, text):
    try:
        rows = read("name,cpu_request\n" + text)
    except InputError:
        return
    assert all(name and cores >= 0 for name, cores in rows)


def test_files_past_the_limits_are_refused(read, monkeypatch):
    monkeypatch.setattr(reader, "MOST_ROWS", 1)
    monkeypatch.setattr(reader, "MOST_CSV_BYTES", 10)
    with pytest.raises(InputError, match="has 2 rows; the limit is 1"):
        read(pl.DataFrame({"name": ["a", "b"], "cpu_request": [1, 2]}))
    with pytest.raises(InputError, match="is larger than"):
        read("name,cpu_request\na,1\n")


def test_a_table_must_be_there_in_exactly_one_format(tmp_path):
    with pytest.raises(InputError, match=r"has no usage\.parquet or usage\.csv"):
        find_table(tmp_path, "usage")
    (tmp_path / "Usage.CSV").touch()
    assert find_table(tmp_path, "usage").name == "Usage.CSV"
    (tmp_path / "usage.parquet").touch()
    with pytest.raises(InputError, match="has both"):
        find_table(tmp_path, "usage")


@pytest.mark.parametrize("name", ['"y""', '"y"z', '"y"z"', '"y'])
@pytest.mark.parametrize("after", ["", '\nw,"z"'])
def test_a_misplaced_quote_is_refused_and_never_dropped(read, name, after):
    with pytest.raises(InputError, match="line 3: a quote is misplaced"):
        read(f"cpu_request,name\n1,x\n2,{name}{after}\n")


@pytest.mark.parametrize("separator", ",;\t|")
def test_quotes_that_are_in_order_keep_every_character(read, separator):
    text = 'name,cpu_request\r\n"a ""b""",1\r\n5" disk,2\r\n"c\nd",3\r\n'.replace(",", separator)
    assert read(text) == [('a "b"', 1), ('5" disk', 2), ("c\nd", 3)]


@pytest.mark.parametrize("row", ["Total,,3", ",Grand total:,3", "SUM,,3"])
def test_a_summary_row_is_refused_in_any_table(read, row):
    columns = COLUMNS | {"time": Column(ColumnType.TIME)}
    with pytest.raises(InputError, match=r"line 3.*a spreadsheet's summary"):
        read(f"name,time,cpu_request\nx,2026-01-31,3\n{row}", columns)
    assert read("name,time,cpu_request\ntotal,2026-01-31T14:05:00Z,3", columns) == [("total", 3, WHEN)]


def test_dates_of_digits_alone_are_not_taken_for_unix_times(cells):
    assert cells(ColumnType.TIME, "202601311405") == cells(ColumnType.TIME, "20260131140500") == [WHEN]
    assert cells(ColumnType.TIME, "2026013114") == [WHEN.replace(minute=0)]
    assert [each.timestamp() for each in cells(ColumnType.TIME, "2026013114", "2026016714")] == [2026013114, 2026016714]
