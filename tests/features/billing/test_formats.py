"""Statements as people and programs get them, and the files that they give."""

import csv
import io
import re
import time
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.app.cli.options import default_state_dir
from kubesnug.core.errors import InputError
from kubesnug.core.units import DAY, GIB, HOUR
from kubesnug.features.billing.ledger.statements import this_month
from kubesnug.features.billing.ledger.writing import record_hours
from kubesnug.features.billing.settings import BillingSettings
from kubesnug.features.billing.tariff_file import read_tariff
from tests.support.billing import (
    EXAMPLES,
    MARCH,
    bill,
    bill_json,
    consumer,
    invoke,
    lasting_month,
    ledger_at,
    metered,
    repeated,
)

HOSTILE = ["=cmd|' /C calc'!A0", " +1", "@x", "-1", "a;=1", "\t=1", "[red]x\x1b[2J"]
FOCUS_MANDATORY = {
    *("BilledCost", "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodEnd"),
    *("BillingPeriodStart", "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargePeriodEnd"),
    *("ChargePeriodStart", "ContractedCost", "EffectiveCost", "InvoiceIssuerName", "ListCost", "PricingQuantity"),
    *("PricingUnit", "ProviderName", "PublisherName", "ServiceCategory", "ServiceName"),
}


@pytest.fixture
def march(file):
    web = consumer("shop", cpu=1 / 3, memory=GIB / 7, volume=50 * GIB, sent=1e5, received=1e5)
    hour = metered(MARCH.start, [web, *(consumer("data", name, cpu=1e-6) for name in HOSTILE)])
    record_hours(ledger_at(file, "production"), repeated(hour, range(MARCH.start, MARCH.start + 2 * DAY, HOUR)))
    return "2025-03", "--ledger", file, "--tariff", EXAMPLES / "tariff.yaml"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_with_no_arguments_it_is_this_months_statement_with_guesses_marked():
    month = lasting_month()
    record_hours(ledger_at(default_state_dir() / "ledger.sqlite"), [metered(month.start, [consumer("shop", cpu=2.0)])])
    shown = bill()
    assert re.search(r"shop +2\.00 +0\.00 +0\.08 +0\.33 +0\.08\n", shown)
    assert re.search(r"\(idle\) .* 0\.67 ", shown)
    assert "The rates are guessed" in shown
    assert "Nothing was metered" in bill("last")
    assert "Nothing was metered for the tenant 'shpo'." in bill("--tenant", "shpo")


def test_the_dashboard_gets_its_own_clusters_bill_from_a_shared_ledger(file, tmp_path):
    def charges(uid):
        shown = this_month(BillingSettings(), tmp_path, uid, time.time())
        return shown and shown.lines.select("namespace", "charge").rows()

    start = lasting_month().start
    for uid, namespace in (("one", "shop"), ("two", "data")):
        assert charges(uid) is None
        record_hours(ledger_at(file, uid=uid), [metered(start, [consumer(namespace, cpu=2.0)])])
        assert charges(uid) == [("(idle)", 0), (namespace, Decimal("0.08"))]


@pytest.mark.parametrize("view", [(), ("--per", "day", "--by", "workload"), ("--per", "hour")])
def test_all_formats_agree(march, view):
    total = bill_json(*march, *view)["total"]
    assert (total["charge"], total["node_cost"]) == ("1.17", "48.00")
    for name in ("charge", "node_cost"):
        assert sum(Decimal(row[name]) for row in rows(bill(*march, *view, "-o", "csv"))) == Decimal(total[name])
    assert sum(Decimal(row["BilledCost"]) for row in rows(bill(*march, *view, "-o", "focus"))) == Decimal("1.17")
    assert re.search(r"Total .* 1\.17 +48\.00 ", bill(*march, *view))


def test_a_days_hours_sum_to_its_line_in_the_month(march):
    second = bill_json(*march, "--per", "day", "--tenant", "namespace/shop")["lines"][1]
    hours = bill_json(*march, "--per", "hour", "--day", "2025-03-02", "--tenant", "namespace/shop")
    assert len(hours["lines"]) == 24
    assert (hours["total"]["charge"], hours["total"]["node_cost"]) == (second["charge"], second["node_cost"])


@pytest.mark.parametrize("output", ["table", "json", "csv", "focus"])
def test_an_empty_month_has_a_statement(march, output):
    assert bill("2025-04", *march[1:], "-o", output)


def test_focus_rows_follow_the_specification(march):
    result = invoke(*march, "-o", "focus")
    assert "Not metered" in result.stderr
    found = rows(result.stdout)
    assert set(found[0]) >= FOCUS_MANDATORY | {"SkuId", "SkuMeter", "SkuPriceDetails", "SkuPriceId"}
    assert {(row["BillingAccountId"], row["SubAccountName"]) for row in found} == {
        *(("namespace/shop", "shop"), ("namespace/data", "data"))
    }
    assert {(row["ServiceCategory"], row["PricingUnit"]) for row in found} == {
        *(("Compute", "Core-Hours"), ("Compute", "GiB-Hours"), ("Storage", "GiB-Hours"), ("Networking", "GiB"))
    }
    for row in found:
        assert all(row[name] for name in FOCUS_MANDATORY - {"ChargeClass"})
        assert (row["ChargeCategory"], row["ChargeClass"], row["ChargeFrequency"]) == ("Usage", "", "Usage-Based")
        assert (row["BillingPeriodStart"], row["BillingPeriodEnd"]) == ("2025-03-01T00:00:00Z", "2025-04-01T00:00:00Z")
        assert Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"]) == Decimal(row["ListCost"])
        assert all(re.fullmatch(r"\d+(\.\d+)?", row[name]) for name in ("ListCost", "BilledCost", "PricingQuantity"))
        assert row["InvoiceId"] == f"production/2025-03/{row['BillingAccountId']}"


def test_closing_gives_the_same_focus_rows_as_showing(march):
    assert bill("close", *march, "--accept-gaps", "-o", "focus") == bill(*march, "-o", "focus")


@pytest.mark.parametrize("view", [(), ("--by", "workload"), ("--by", "workload", "--per", "hour")])
def test_a_narrow_terminal_keeps_names_whole_and_every_figure(file, view):
    busy = consumer("search-index", "worker", cpu=30_000.0, memory=90_000 * GIB, volume=1e6 * GIB, sent=1e11)
    record_hours(ledger_at(file), [metered(MARCH.start, [busy])])
    shown = invoke("2025-03", "--ledger", file, "--tariff", EXAMPLES / "tariff.yaml", *view, columns=80).stdout
    name = "search-index/Deployment/worker" if view else "namespace/search-index"
    figures = {cell for line in shown.splitlines() if line.startswith(name) for cell in line.split()}
    assert figures >= {"30,000", "90,000", "1,000,000", "335,276", "5,142.76", "1.00", "1,615.50"}


def test_a_catalog_in_another_currency_needs_a_tariff_in_it(march, tmp_path):
    (prices := tmp_path / "prices.csv").write_text("instance_type,cpu,memory,on_demand,currency\nbox,4,16Gi,1,CNY\n")
    for chosen, cause in ((march, "the tariff is in USD"), (march[:3], "no tariff in that currency")):
        with pytest.raises(InputError, match=f"is in CNY, but {cause}"):
            bill(*chosen, "--prices", prices)


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(march):
    for output in ("csv", "focus"):
        cells = [cell for row in rows(bill(*march, "--by", "workload", "-o", output)) for cell in row.values()]
        assert "'=cmd|' /C calc'!A0" in cells
        assert not [part for cell in cells for part in cell.split(";") if part.strip().startswith(tuple("=+-@"))]
    assert "[red]x?[2J" in bill(*march, "--by", "workload")
    assert {line["workload"] for line in bill_json(*march, "--by", "workload")["lines"]} >= set(HOSTILE)


def test_the_examples_work_together(march, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parents[1])
    shown = bill_json(*march[:3], "--settings", EXAMPLES / "settings.yaml")
    assert (shown["cluster"], shown["rates_guessed"], shown["rates"]["sent_gib"]) == ("production", False, "0.01")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["March"], "is not a month such as"),
        (["--day", "03/04/2025"], "day or the month first"),
        (["2025-03", "--day", "2025-04-01"], "is not in that month"),
        (["--by", "namespace", "-o", "focus"], "does not go with -o focus"),
        (["ingest"], "give the URL"),
        (["ingest", "2999-01", "--prometheus", "http://127.0.0.1:1"], "must hold a finished hour"),
        (["ingest", "--from", "1999-01-01", "--prometheus", "http://127.0.0.1:1"], "at most 366d"),
    ],
)
def test_bad_arguments_are_explained(arguments, cause):
    with pytest.raises(InputError, match=cause):
        bill(*arguments)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("rates:\n  coreHour: 0,04\n  gibHour: 1", "line 3, rates.coreHour: '0,04' is not a price"),
        ("rates: {coreHour: $1, gibHour: 1}", "is not a price"),
        ("rates: {coreHour: -1, gibHour: 1}", "is not a price"),
        ("rates: {coreHour: .nan, gibHour: 1}", "is not a price"),
        ("rates: {coreHour: 1e99, gibHour: 1}", "at most 10,000,000"),
        ("rates: {coreHour: 1e-99, gibHour: 1}", "at most 12 decimals"),
        ("rates: {coreHour: 1}", "gibHour is missing"),
        ("rates: {coreHours: 1, gibHour: 1}", "did you mean coreHour"),
        ("rates: {coreHour: 1, core_hour: 2, gibHour: 1}", "given twice"),
        ("tenants: {a: [shop], b: shop}", "shop already belongs to 'a'"),
        ("tenants:\n  a: shop, data", "list several as"),
    ],
)
def test_a_bad_tariff_names_the_place_and_the_cause(tmp_path, more, cause):
    (path := tmp_path / "tariff.yaml").write_text(f"currency: usd\n{more}\n")
    with pytest.raises(InputError, match=cause):
        read_tariff(path)


@given(price=st.decimals(0, 10**7, places=12))
def test_a_price_is_read_exactly(tmp_path_factory, price):
    path = Path(tmp_path_factory.getbasetemp(), "exact.yaml")
    path.write_text(f"Currency: eur\nrates: {{core_hour: {price}, GiB-hour: '{price:f}'}}")
    rates = read_tariff(path).rates
    assert rates.core_hour == rates.gib_hour == price
