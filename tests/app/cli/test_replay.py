import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from kubesnug.app.cli.main import app
from kubesnug.app.replay import compare
from kubesnug.app.replay.files.scenario import write_scenario
from kubesnug.app.replay.generate import generate
from kubesnug.app.replay.policies import POLICIES
from kubesnug.core.errors import InputError
from tests.support.scenarios import three_workloads

COMMAND = [sys.executable, "-m", "kubesnug"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios") / "[red]shop\x1b[2J"
    write_scenario(folder, three_workloads()[0])
    return folder


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "80"})


def test_json_holds_the_figures_and_nothing_else_is_on_standard_output(folder, tmp_path):
    result = run(
        "replay", folder, "-o", "json", "--cpu-risk", "1", "--decisions", tmp_path, "--report", tmp_path / "r.html"
    )
    document = json.loads(result.stdout)
    (pooled,) = document["policies"]
    assert (pooled["policy"], pooled["floor"]) == ("pooled", 5.5)
    assert pooled["waste"] == pooled["cost"] - 5.5
    assert document["budget"]["cpu_overload_pct"] == 1
    assert document["scenario"]["scored_from"] == "2026-01-01T00:05:00Z"
    assert set(pl.read_parquet(tmp_path / "placements.parquet")["workload"]) == {"a", "b", "c"}
    assert result.stderr == f"Decisions written to {tmp_path}\nReport written to {tmp_path / 'r.html'}\n"


def test_several_policies_keep_their_order_and_get_a_folder_each(folder, tmp_path):
    result = run(
        "replay", folder, "--policy", "KRR, declared", "--policy", "krr", "--decisions", tmp_path, "-o", "json"
    )
    assert [each["policy"] for each in json.loads(result.stdout)["policies"]] == ["krr", "declared"]
    assert {path.parent.name for path in tmp_path.rglob("nodes.parquet")} == {"krr", "declared"}


def test_costs_have_the_catalogs_currency_and_each_term_is_explained(tmp_path):
    write_scenario(tmp_path, replace(three_workloads()[0], currency="CNY"))
    given = "replay", tmp_path, "--policy", "pooled,declared"
    text = " ".join(run(*given, "--report", tmp_path / "r.html").stdout.split())
    for shown in (text, (tmp_path / "r.html").read_text()):
        for words in ("Costs are in CNY, for ", "The floor is", "the most that you allow", "keeps the requests that"):
            assert words in shown
    assert json.loads(run(*given, "-o", "json").stdout)["scenario"]["currency"] == "CNY"


def test_the_summary_of_every_policy_fits_80_columns_and_keeps_names_as_text(folder):
    text = run("replay", folder, "--policy", ",".join(POLICIES)).stdout
    assert text.startswith("Replay of [red]shop?[2J\n3 workloads")
    assert max(map(len, text.splitlines())) <= 80
    assert all(text.count(f"\n{policy} ") >= 2 for policy in POLICIES)
    assert "only estimates bursts within 5 minutes" in " ".join(text.split())
    assert "generated" not in text


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--policy", "pooled,vpaa", "'vpaa' is not one of pooled, declared"),
        ("--policy", "", "'' is not one of"),
        ("--cpu-risk", "-1", "--cpu-risk"),
        ("--decisions", "notes.txt", "is a file, not a folder"),
        ("--report", ".", "is a folder"),
        ("--report", "notes.txt/r.html", "is a file, not a folder"),
        ("--report", "notes.txt", "will not replace it"),
    ],
)
def test_a_wrong_option_is_refused_before_the_replay(folder, tmp_path, monkeypatch, option, value, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compare, "drive", lambda *_: pytest.fail("the replay began"))
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=message):
        run("replay", folder, option, value)


def test_a_malformed_trace_ends_with_a_message_and_no_traceback(tmp_path):
    write_scenario(tmp_path, generate(services=1, days=1, history_days=0))
    (tmp_path / "catalog.csv").write_text("instance_type,cpu,memory,pods,on_demand\nbox,4,16Gi,110,free\n")
    result = subprocess.run([*COMMAND, "replay", tmp_path], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"error: {tmp_path}/catalog.csv, line 2, column on_demand: 'free' is not a number\n"


def test_a_terminal_gets_a_progress_bar(folder):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "replay", folder, "--policy", "declared", "-o", "json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends a terminal with an error
            while chunk := terminal.read(4096):
                shown += chunk
        assert json.load(process.stdout)["policies"][0]["policy"] == "declared"
    assert b"100%" in shown


def test_the_demo_is_labelled_as_generated_and_can_be_replayed_from_its_files(tmp_path):
    saved, report = tmp_path / "saved", tmp_path / "demo.html"
    demo = json.loads(
        run("demo", "--services", 20, "--days", 1, "--save", saved, "--report", report, "-o", "json").stdout
    )
    assert [each["policy"] for each in demo["policies"]] == ["pooled", "declared", "vpa", "krr", "thresholds"]
    assert demo["scenario"]["generated"]
    assert "<h1>Replay of a generated cluster</h1>" in report.read_text()
    again = run("replay", saved, "--policy", "declared").stdout
    assert "generated, not measured" in again
    assert f" {demo['policies'][1]['cost']:.2f} " in again
    with pytest.raises(InputError, match="is not empty"):
        run("demo", "--save", saved)


def test_unserved_cpu_is_shown_where_it_breaks_the_budget(tmp_path):
    scenario = three_workloads()[0]
    for name, factor in {"calm": 0.01, "busy": 100}.items():
        write_scenario(tmp_path / name, replace(scenario, usage=scenario.usage * np.float32([factor, 1])))
    shown = [run("replay", tmp_path / name, "--policy", "declared").stdout for name in ("calm", "busy")]
    assert ["Unserved CPU with declared: " in each for each in shown] == [False, True]
