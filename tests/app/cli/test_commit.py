import json

import numpy as np
import pytest
from typer.testing import CliRunner

from kubesnug.app.cli.main import app
from kubesnug.app.replay.files.scenario import write_scenario
from kubesnug.app.replay.files.schedule import write_schedule
from kubesnug.core.errors import InputError
from kubesnug.features.commitments.demand import write_demand
from tests.support.browser import PHONE, chromium, cut_off_on_paper, offline_page, wait_for_charts
from tests.support.scenarios import BOX, three_workloads

PRICES = ["--on-demand", "1", "--monthly", "0.7", "--yearly", "0.6"]
NAME = "<i>[red]shop\x1b[2J.csv"
JANUARY = 1_767_225_600


@pytest.fixture(scope="module")
def demand(tmp_path_factory):
    """4 nodes in January and February, 10 in March, and 2 more in one hour of every four."""
    path = tmp_path_factory.mktemp("commit") / NAME
    rows = (f"{JANUARY + 3600 * hour},{(4 if hour < 1416 else 10) + 2 * (hour % 4 == 0)}\n" for hour in range(2160))
    path.write_text("time,nodes\n" + "".join(rows))
    path.with_name("catalog.csv").write_text("instance_type,cpu,memory,on_demand,yearly\nbox,4,16Gi,1,0.6\n")
    return path


def run(*arguments):
    return (
        CliRunner().invoke(app, ["commit", *map(str, arguments)], catch_exceptions=False, env={"COLUMNS": "80"}).stdout
    )


def advice(*arguments):
    return json.loads(run(*arguments, "-o", "json"))


def test_json_leads_with_the_optimum(demand):
    document = advice(demand, *PRICES)
    assert (document["yearly"], document["monthly"]) == (4, {"2026-01": 0, "2026-02": 0, "2026-03": 6})
    assert document["cost"] == pytest.approx(4 * 0.6 * 2160 + 6 * 0.7 * 744 + 2 * 540)
    assert document["uncommitted"]["cost"] == 4 * 1416 + 10 * 744 + 2 * 540
    assert (document["backtest"]["from"], document["prices"]["guessed"]) == ("2026-02", [])
    assert document["buy_now"] == {"three_year": 0, "yearly": 4, "monthly": 6, "committed": 730 * (4 * 7.2 + 6 * 0.7)}
    assert "They cost 15,768.00 USD more" in " ".join(document["notes"])


def test_spot_takes_only_its_share(demand):
    layers = advice(demand, *PRICES, "--spot", "0.9", "--spot-share", "10%")["cost_by_layer"]
    on_spot = 0.6 * 354 + 1.2 * 186
    assert (layers["spot"], layers["on_demand"]) == pytest.approx((0.9 * on_spot, 2 * 540 - on_spot))


def test_owned_commitments_count_until_they_end(demand):
    document = advice(
        demand, *PRICES, "--owned", "4,until=2026-03-01,price=0.5", "--owned", "1,from=2026-03-01,price=0"
    )
    assert (document["yearly"], document["monthly"]["2026-03"], document["cost_by_layer"]["owned"]) == (0, 9, 2 * 1416)
    assert document["prices"]["guessed"] == []


def test_a_catalog_gives_the_prices_that_are_not_typed_and_guesses_are_marked(demand):
    flags = [demand, "--catalog", demand.with_name("catalog.csv"), "--instance-type", "box"]
    assert advice(*flags, "--monthly", "0.7")["cost"] == advice(demand, *PRICES)["cost"]
    assert set(advice(*flags)["monthly"].values()) == {0}
    guessing = [*flags, "--spot-share", "20", "--owned", "2"]
    assert advice(*guessing)["prices"]["guessed"] == ["spot", "owned"]
    assert all(words in run(*guessing) for words in ("Spot (guessed)", "Owned (guessed)", "The spot price is a guess"))


def test_a_type_and_region_are_enough_and_the_discount_and_the_saving_count(demand, tmp_path):
    flags = [demand, "--instance-type", "n2-standard-4", "--region", "us-central1"]
    (tmp_path / "settings.yaml").write_text("billing: {discount: 10%}")
    prices = advice(*flags, "--settings", tmp_path / "settings.yaml")["prices"]
    assert (prices["on_demand"], prices["yearly"]) == pytest.approx((0.9 * 0.194, 0.9 * 0.63 * 0.194), rel=0.005)
    assert (prices["currency"], prices["source"]) == ("USD", "Google Cloud list prices of 2026, less 10%")
    assert (advice(*flags)["buy_now"]["yearly"], advice(*flags, "--saving", "50%")["buy_now"]["yearly"]) == (4, 2)
    assert "--saving" in run(*flags)
    assert "--saving" not in run(*flags, "--saving", "50")
    assert advice(*flags, "--on-demand", "1", "--monthly", "0.7")["prices"]["yearly"] is None


def test_a_plans_demand_names_its_type_and_three_days_of_it_buy_nothing_by_the_year(tmp_path):
    write_demand(tmp_path / "demand.csv", JANUARY, np.full(72 * 12, 12.0), "m6i.2xlarge", "us-east-1")
    text = " ".join(run(tmp_path / "demand.csv").split())
    assert "This is too little demand to commit to. The demand costs 331.78 USD. To buy now: nothing." in text
    assert "Yearly terms are left out: they need 90 days of demand, and there are 3." in text
    assert advice(tmp_path / "demand.csv", "--instance-type", "m6i.large")["cost"] == pytest.approx(331.776)


def test_amounts_have_the_currency_of_the_prices(demand):
    assert "9,388.80 EUR" in run(demand, "--on-demand", "€1", *PRICES[2:]).replace("\n", " ")
    assert advice(demand, *PRICES, "--currency", "chf")["prices"]["currency"] == "CHF"


def test_a_replays_decisions_are_demand(tmp_path):
    scenario, schedule = three_workloads()
    write_scenario(tmp_path, scenario)
    write_schedule(tmp_path / "out" / "pooled", scenario, schedule)
    document = advice(tmp_path / "out" / "pooled", "--catalog", tmp_path / "catalog.csv", "--yearly", 0.6 * BOX.price)
    assert (document["withheld"], document["uncommitted"]["cost"]) == (["yearly"], pytest.approx(0.5 * BOX.price))
    with pytest.raises(InputError, match="a folder for each policy; name one"):
        run(tmp_path / "out", *PRICES)


def test_the_table_shows_both_rules_and_keeps_names_as_text(demand):
    text = run(demand, *PRICES)
    assert "4 by the year and 0 to 6 by the month" in " ".join(text.split())
    assert all(words in text for words in ("Simple rule", "Hindsight", "9,388.80", "<i>[red]shop?[2J.csv"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--on-demand: is needed"),
        (["--on-demand", "1"], "--monthly or --yearly: is needed"),
        *(([*PRICES, "--yearly", text], "--yearly: .* is not a number") for text in ("nan", "-1", "inf", "0,6")),
        ([*PRICES, "--monthly", "0"], "must be above zero"),
        ([*PRICES, "--spot-share", "0.3"], "is a percentage; write 30"),
        ([*PRICES, "--spot-share", "101"], "not between 0 and 100"),
        ([*PRICES, "--owned", "4,ends=2026-03-01"], "is not understood"),
        ([*PRICES, "--owned", "4,until=03/04/2026"], "day or the month first"),
        ([*PRICES, "--owned", "4,until=July"], "is not a date"),
        ([*PRICES, "--owned", "4,from=2026-03-01,until=2026-02-01"], "is not after"),
        ([*PRICES, "--timezone", "Mars"], "is not a time zone"),
        ([*PRICES, "--region", "west"], "needs --instance-type"),
        ([*PRICES, "--saving", "0.5"], "is a percentage; write 50"),
        (["--instance-type", "mystery"], "'mystery' has no built-in price"),
        (["--instance-type", "m5.large", "--currency", "eur"], "in both 'EUR' and 'USD'"),
    ],
)
def test_a_wrong_option_is_named(demand, flags, message):
    with pytest.raises(InputError, match=message):
        run(demand, *flags)


def test_the_report_draws_the_layers_under_the_demand_offline(demand, tmp_path):
    run(demand, *PRICES, "--report", tmp_path / "report.html")
    with chromium() as browser, offline_page(browser, tmp_path / "report.html") as page:
        drawn = "chart => Object.fromEntries(chart.data.map(line => [line.name, line.y]))"
        ranked, in_time = (chart.evaluate(drawn) for chart in page.locator(".chart:visible").all())
        assert {name: values[1416] for name, values in in_time.items()} == {
            "Yearly": 4,
            "Monthly": 6,
            "On demand": 2,
            "Demand": 12,
        }
        assert ranked["Demand"] == [12] * 50 + [10] * 151  # of March, in steps of half a percent
        assert "100%" in page.locator(".chart:visible").first.text_content()
        assert cut_off_on_paper(page) == []
        assert "9,388.80" in page.locator("#ways").inner_text()
        assert page.locator("i").count() == 0
        page.set_viewport_size(PHONE)
        wait_for_charts(page)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_what_the_terms_cost_after_the_demand_stands_beside_the_saving(demand):
    given = demand, "--on-demand", "1", "--yearly", "0.6"
    headline = next(each for each in run(*given).split("\n\n") if each.startswith("Cheapest plan"))
    assert "outlast the demand" in " ".join(headline.split())
    assert "outlast the demand" in advice(*given)["notes"][-1]
