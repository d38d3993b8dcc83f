import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from kubesnug.app.cli.main import app
from kubesnug.core.errors import InputError
from kubesnug.core.units import DAY
from kubesnug.features.replicas.files import read_load
from tests.support.browser import chromium, cut_off_on_paper, offline_page
from tests.support.replicas import MONDAY, generated_load

EXAMPLES = sorted((Path(__file__).parents[3] / "examples" / "replicas").glob("*.yaml"))
RANGE = "--per-replica", "1", "--min", "2", "--max", "30", "--startup", "5m"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    load, path = generated_load(8)[0], tmp_path_factory.mktemp("loads") / "<b>clinic.csv"
    pl.DataFrame({"time": np.arange(load.start, load.end, 60), "value": load.values}).write_csv(path)
    return path


def run(*arguments):
    words = ["replicas", "backtest", *map(str, arguments)]
    return CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "80"})


def written(tmp_path, text, name="load.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_the_figures_can_be_worked_out_from_the_decisions_file(load, tmp_path):
    report = json.loads(run(load, *RANGE, "--decisions", tmp_path / "out.csv", "-o", "json").stdout)
    decisions = pl.read_csv(tmp_path / "out.csv")
    assert decisions.row(0, named=True) == {"time": "2026-01-05T00:00:00Z", "replicas": 2}
    asked, values = decisions["replicas"], pl.read_csv(load)["value"]
    own, plain, fixed = report["policies"].values()
    assert own["replica_hours"] == pytest.approx(asked[4 * 1440 :].sum() / 60)
    assert own["overloaded_minutes"] == (values > asked.rolling_min(6))[4 * 1440 :].sum()
    assert own["overloaded_minutes"] < plain["overloaded_minutes"] / 2
    assert (fixed["overloaded_minutes"], fixed["scaling_events"]) == (0, 0)
    assert (report["scored_from"], report["forecast"]["reason"]) == ("2026-01-09T00:00:00Z", "BeatsHPA")


def test_the_terminal_and_the_page_show_the_three_with_a_chart(load, tmp_path):
    text = run(load, *RANGE, "--fixed", "18", "--report", tmp_path / "report.html").stdout
    assert all(text.count(name) >= 2 for name in ("kubesnug", "HPA at 70%", "fixed 18"))
    with chromium() as browser, offline_page(browser, tmp_path / "report.html") as page:
        assert page.inner_text("h1") == "Replica backtest of <b>clinic.csv"
        legend = page.locator(".chart").first.locator(".legendtext").all_text_contents()
        assert sorted(legend) == ["HPA at 70%", "fixed 18", "kubesnug", "needed"]
        drawn = "chart => Object.fromEntries(chart.data.map(line => [line.name, line.y]))"
        worst, minutes, busy, _ = (chart.evaluate(drawn) for chart in page.locator(".chart").all())
        assert max(np.subtract(worst["needed"], worst["HPA at 70%"])) > 10
        for row in page.locator("#policies tbody tr").all():
            name, _, overloaded, _ = row.locator("> *").all_inner_texts()
            assert minutes[name][-1] == int(overloaded) > 0
            assert max(busy[name]) > 100
        assert cut_off_on_paper(page) == []
    assert "!" in next(line for line in text.splitlines() if line.startswith("HPA at 70%") and "▂" in line)


def wave(tmp_path, step, days=8):
    times = np.arange(0, days * DAY, step)
    path = tmp_path / f"wave-{step}-{days}.csv"
    pl.DataFrame({"time": MONDAY + times, "value": 10 + 8 * np.sin(2 * np.pi * times / DAY)}).write_csv(path)
    return path


@pytest.mark.parametrize("step", [90, 300, 900, 3600])
def test_a_smooth_load_gets_the_same_verdict_at_any_step(tmp_path, step):
    fine, coarse = (json.loads(run(wave(tmp_path, each), *RANGE, "-o", "json").stdout) for each in (60, step))
    assert (coarse["step_seconds"], coarse["forecast"]["reason"]) == (step, fine["forecast"]["reason"])
    for name, figures in fine["policies"].items():
        assert coarse["policies"][name] == pytest.approx(figures, rel=0.03)


def test_an_hourly_files_counts_come_from_earlier_rows_alone_and_its_gaps_and_zeros_stay(tmp_path):
    def hourly(*values):
        rows = "".join(f"{MONDAY + 3600 * at},{value}\n" for at, value in enumerate(values))
        return written(tmp_path, f"time,value\n{rows}")

    run(hourly(1, 1, 14, 14), *RANGE, "--decisions", tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["replicas"].to_list() == [2, 2, 2, pytest.approx(20, abs=2)]
    by_hour = read_load(hourly(6, 0, 6, "", 3)).load.values.reshape(5, 60)
    np.testing.assert_allclose(by_hour[:, [0, -1]], [[6, 6], [0, 0], [0.1, 6], [np.nan] * 2, [3, 3]], rtol=1e-4)


def test_rows_may_be_unordered_repeated_uneven_empty_or_missing(tmp_path):
    rows = ["00:02:01,7", "00:00:00,1", "00:01:00,7", "00:01:00,7", "00:03:00,", "00:04:00,7", "00:30:00,1"]
    file = written(tmp_path, "time,value\n" + "".join(f"2026-01-05T{row}\n" for row in rows))
    run(file, *RANGE, "--decisions", tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["replicas"].to_list() == [2, 2, 10, 10, 10, 10]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_can_be_replayed(load, example):
    report = json.loads(run(load, "--per-replica", "1", "--policy", example, "-o", "json").stdout)
    assert report["policies"]["kubesnug"] != report["policies"]["hpa"]


def test_a_policys_behavior_is_replayed(load, tmp_path):
    rules = "{stabilizationWindowSeconds: 3600, policies: [{type: Pods, value: 9, periodSeconds: 15}]}"
    policy = written(tmp_path, f"kind: ReplicaPolicy\nspec:\n  behavior: {{scaleDown: {rules}}}\n", "policy.yaml")
    usual, slow = (json.loads(run(load, *RANGE, *more, "-o", "json").stdout) for more in ([], ["--policy", policy]))
    assert slow["policies"]["hpa"]["replica_hours"] > 1.05 * usual["policies"]["hpa"]["replica_hours"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("2026-01-05T00:00,1\n2026-01-05T00:00,2\n", "line 3, column time: .* twice"),
        ("2026-01-05T00:00,1\n2026-01-05T00:01,-2\n", "line 3, column value: .* negative"),
        ("2026-01-05T00:00,1\n", "two times"),
        ("2026-01-05,1\n2026-01-06,1\n", "1d apart"),
        ("2026-01-05T00:00,1\n2026-01-05T00:01,1\n2926-01-05T00:02,1\n", "the limit is"),
    ],
)
def test_a_bad_load_is_refused_with_its_cause(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        run(written(tmp_path, "time,value\n" + rows), *RANGE)


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--per-replica", "0"),
        ("--min", "31"),
        ("--startup", "5"),
        ("--startup", "3h"),
        ("--target", "0.7"),
        ("--unscored", "9d"),
        ("--time-zone", "Mars/Olympus"),
    ],
)
def test_a_bad_option_is_named(load, flag, text):
    with pytest.raises(InputError, match=flag):
        run(load, *RANGE, flag, text)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("shedule: {}", "line 3.*did you mean schedule"), ("schedule: {timeZone: CEST}", "timeZone: 'CEST' is not")],
)
def test_a_bad_policy_is_refused_with_its_cause(load, tmp_path, spec, cause):
    with pytest.raises(InputError, match=cause):
        run(load, *RANGE, "--policy", written(tmp_path, f"kind: ReplicaPolicy\nspec:\n  {spec}\n", "policy.yaml"))


def test_decisions_never_replace_the_load(load):
    with pytest.raises(InputError, match="would replace"):
        run(load, *RANGE, "--decisions", load)


def test_a_range_that_lets_it_sleep_is_shown_from_zero(load):
    assert "0 to 30 replicas" in " ".join(run(load, *RANGE, "--min", "0").stdout.split())
