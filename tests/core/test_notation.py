import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as official_quantity

from kubesnug.core.notation import format_duration, parse_duration, parse_percent, parse_quantity

SUFFIXES = ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "E-2", "e+1"]


@given(st.from_regex(r"[+-]?([0-9]{1,12}(\.[0-9]{0,6})?|\.[0-9]{1,6})", fullmatch=True), st.sampled_from(SUFFIXES))
def test_quantities_agree_with_the_official_client(number, suffix):
    assert parse_quantity(number + suffix) == float(official_quantity(number + suffix))


@pytest.mark.parametrize(
    "text", ["", "m", "1K", "1ki", "1MB", "1 Gi", "1e", "1e3Ki", "1_0", "nan", "1e999", "1,5", "٣"]
)
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("90s", 90), ("1h30m", 5400), ("1h 30m", 5400), ("1.5h", 5400), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-3m", "3M", "1h30", "h", "9" * 400 + "s", "1s" * 50_000 + "x"], ids=len)
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


@given(st.integers(0, 10**8))
def test_a_written_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


def test_the_percent_sign_is_optional():
    assert {parse_percent(text) for text in ("0.25", "0.25%", "0.25 %", ".25", "2.5e-1")} == {0.25}
