import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from kubesnug.app.cli.options import load_settings
from kubesnug.app.manual.settings import table
from kubesnug.app.settings import AllSettings
from kubesnug.app.settings_file import salvage_settings
from kubesnug.core.errors import InputError
from kubesnug.core.fields import Bytes, Duration, Percents, about
from kubesnug.core.scoring import (
    HotValue,
    LoadAware,
    MultiWindow,
    Pooled,
    SmallestNodeFirst,
    TargetLoadPacking,
    WeightedWindow,
)
from kubesnug.core.units import GIB, Amount
from kubesnug.formats.yaml.convert import convert
from kubesnug.formats.yaml.document import Value, embedded_documents

MANUAL = Path(__file__).parents[2] / "docs/reference/settings.md"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, **flags):
        Path("s.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(Path("s.yaml"), **flags)

    return load


def parsed(text):
    return embedded_documents(Value("text", text))


def test_the_settings_that_the_manual_shows_first_have_their_real_defaults():
    rows = re.findall(r"^\| `[\w.]+` \| `[^`]+`", MANUAL.read_text("utf-8").partition("## The file")[0], re.MULTILINE)
    assert rows
    assert [row for row in rows if row not in table(AllSettings)] == []


def test_the_manuals_example(load):
    assert load(re.search(r"```yaml\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]) == AllSettings(
        cpu_risk=0.5,
        release_after=300,
        assumed_size=Amount(0.5, AllSettings().assumed_size.memory),
        scoring=(Pooled(weight=3), LoadAware(usage_thresholds=Percents(70, 95)), SmallestNodeFirst()),
    )


def test_the_defaults_in_the_manual_read_back_as_the_defaults():
    for key, text in re.findall(r"^\| `([\w.]+)` \| `([^`]+)`", table(AllSettings), re.MULTILINE):
        for name in reversed(key.split(".")):
            text = f"{{{name}: {text}}}"
        assert convert(parsed(text)[0], AllSettings) == AllSettings(), text


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "scoring:\n  # - pooled\n"])
def test_an_empty_file_gives_the_defaults(load, content):
    assert load(content) == AllSettings()


@pytest.mark.parametrize(
    "content",
    [
        "cpuRisk: 1\nprobation: 90m",
        "---\r\ncpu_risk: '1%'\r\n\r\nProbation: 1h30m  # comment\r\n---\r\n",
        '{"cpuRisk": 1.0, "probation": "1.5h"}',
        "\ufeffcpu-risk: 1 %\nprobation: 5400s",
        "cpuRisk: 1\nprobation: 90m".encode("utf-16"),
        "cpuRisk: 1\n# one\n\nprobation: # two\n  # three\n  |\n  90m\n# four\n",
        "<<: {cpuRisk: 2, probation: 90m}\ncpuRisk: 1",
    ],
)
def test_other_spellings_give_the_same_settings(load, content):
    assert load(content) == AllSettings(cpu_risk=1, probation=5400)


def test_nested_arguments_keep_the_defaults_that_they_leave_out(load):
    settings = load("scoring:\n- policy: MultiWindow\n  hour: {threshold: 80}\n  hotValues: [{within: 2m, count: 3}]")
    assert settings.scoring == (MultiWindow(hour=WeightedWindow(0.3, 80), hot_values=(HotValue(120, 3),)),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\nreleaseAftr: 1m", "line 2, releaseAftr: unknown key 'releaseAftr'; did you mean releaseAfter?"),
        ("cpuRisk: 100", "line 1, cpuRisk: must be above 0 and below 100%, not '100'"),
        ("cpuRisk: .nan", "line 1, cpuRisk: '.nan' is not a percentage"),
        ("cpuRisk: 0,25", "line 1, cpuRisk: '0,25' is not a percentage"),
        ("cpuRisk: [1]", "line 1, cpuRisk: expected a single value, found a list"),
        ("probation: 30", "line 1, probation: '30' is not a duration"),
        ("assumedSize:\n  memory: 512m", "line 2, assumedSize.memory: '512m' means thousandths of a byte"),
        ("assumedSize:\n  cpu: -1", "line 2, assumedSize.cpu: must be at least 0"),
        ("cpuRisk: 1\ncpuRisk: 2", 'line 2: not valid YAML: found duplicate key "cpuRisk"'),
        ("cpuRisk: 1\ncpu_risk: 2", "line 2, cpu_risk: cpuRisk is given twice"),
        ("cpuRisk:1", "line 1: expected keys with values, written as 'key: value', found 'cpuRisk:1'"),
        ("scoring:\n- poold", "line 2, scoring[0]: unknown policy 'poold'; did you mean pooled?"),
        ("scoring:\n- weight: 2", "line 2, scoring[0]: policy is missing"),
        ("scoring:\n- policy: pooled\n  weight: nan", "line 3, scoring[0].weight: 'nan' is not a number"),
        ("scoring: [{policy: low-risk-overcommitment, smoothingWindowSize: 1.5}]", "must be a whole number"),
        ("scoring: [{policy: most-allocated, resourceWeights: {cpu: 0, memory: 0}}]", "needs a weight above 0"),
        ("scoring: [{policy: multi-window, hotValues: [{count: 1}]}]", "hotValues[0]: within is missing"),
        ("scoring: [pooled, pooled]", "scoring names pooled twice"),
        ("scoring: []", "scoring needs a policy"),
        ("assumedSize:\n\tcpu: 1", "line 2: not valid YAML"),
        ("cpuRisk: 1\n---\ncpuRisk: 2", "line 3: a second YAML document"),
        ("%YAML 1.7\n---\ncpuRisk: 1", "not valid YAML"),
        ('cpuRisk: "\\UFFFFFFFF"', "not valid YAML"),
        (b"cpuRisk: \xe9", "not valid YAML in UTF-8"),
        ('"\\e[31m": 1', r"unknown key '\x1b[31m'"),
        ("cpuRisk: &a [*a]", "more than 50,000 values"),
        pytest.param("[" * 100_000, "nested more than 50 levels", id="deep"),
        pytest.param("#" * 2**20 + "\n", "larger than 1 MiB", id="large"),
        pytest.param(
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 50,000 values",
            id="aliases",
        ),
    ],
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(load, content, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load(content)
    assert str(caught.value).startswith("s.yaml")
    assert str(caught.value).isprintable()


def test_a_repeated_key_is_refused_without_showing_its_values(load):
    with pytest.raises(InputError, match=r"line 3.*duplicate key") as caught:
        load("<<: {probation: 1h}\ncpuRisk: hunter2\ncpuRisk: hunter3")
    assert "hunter" not in str(caught.value)


def test_values_stay_as_they_were_written_whatever_their_tags():
    [document] = parsed("a: 0.10\non: 007\nb: !!float 1\nc: !!python/name:os.system x\nd: 2026-01-31\ne: '~'")
    assert convert(document, dict[str, str]) == {
        "a": "0.10",
        "on": "007",
        "b": "1",
        "c": "x",
        "d": "2026-01-31",
        "e": "~",
    }


def test_salvaging_keeps_all_but_the_mistakes(load, tmp_path):
    expected = load("releaseAfter: 1h\nqueues: {enabled: false}\novercommit: {oversell: {interval: 5s}}")
    (file := tmp_path / "wrong.yaml").write_text(
        "releaseAfter: 1h\ncpuRisk: many\nqueus: {}\nqueues: {enabled: false, grase: 1s}\n"
        "overcommit: {oversell: {interval: 5s, enabled: [1]}}"
    )
    settings, faults = salvage_settings(file)
    assert settings == expected
    places = ["cpuRisk", "queus", "queues.grase", "overcommit.oversell.enabled"]
    assert [fault.split(", ")[2].partition(":")[0] for fault in faults] == places


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"none\.yaml: No such file"):
        load_settings(tmp_path / "none.yaml")


PIECES = [
    "scoring",
    "policy",
    "pooled",
    "cpuRisk",
    "assumedSize",
    "cpu",
    "1",
    ": ",
    "- ",
    "\n",
    "  ",
    "<<",
    "&a ",
    "*a ",
]


@given(st.lists(st.sampled_from([*PIECES, *"[]{},?!|'\"%~"]), max_size=14).map("".join))
def test_any_text_gives_settings_or_an_input_error(text):
    with suppress(InputError):
        assert all(isinstance(convert(document, AllSettings), AllSettings) for document in parsed(text))


def test_flags_override_the_file_and_keep_its_arguments(load):
    content = "cpuRisk: 1\nmemoryRisk: 1\nscoring: [{policy: target-load-packing, targetUtilization: 70}, load-aware]"
    assert load(content, cpu_risk="2%", scores=["TargetLoadPacking=3", "pooled"]) == AllSettings(
        cpu_risk=2, memory_risk=1, scoring=(TargetLoadPacking(weight=3, target_utilization=70), Pooled())
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"cpu_risk": "nan"}, "--cpu-risk: 'nan' is not a percentage"),
        ({"memory_risk": "0"}, "--memory-risk: must be above 0"),
        ({"scores": ["load-awar"]}, "--score: unknown policy 'load-awar'; did you mean load-aware?"),
        ({"scores": ["pooled=-1"]}, "--score, pooled: must be at least 0"),
        ({"scores": ["pooled", "pooled=2"]}, "--score: scoring names pooled twice"),
        ({"scheduler_profile": "any"}, "--scheduler-profile: needs --scheduler-config"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    with pytest.raises(InputError, match="^" + re.escape(message)):
        load_settings(**flags)


def test_a_new_group_of_settings_needs_only_its_annotations():
    class Cache(Struct, frozen=True, rename="camel"):
        most_size: Annotated[Bytes, about("Size.")] = GIB
        keep_for: Annotated[Duration | None, about("Time.")] = None
        mode: Annotated[Literal["fast", "safe"], about("Mode.")] = "safe"
        names: Annotated[tuple[str, ...], about("Names.")] = ()

    class Outer(Struct):
        cache: Cache = Cache()

    [document] = parsed("cache: {mostSize: 2Gi, keepFor: 1m, mode: Fast, names: [a, 1]}")
    assert convert(document, Outer) == Outer(Cache(2 * GIB, 60, "fast", ("a", "1")))
    assert "| `cache.mostSize` | `1Gi` | bytes | Size. |" in table(Outer)


def test_the_shared_options_load_no_heavy_library():
    code = "import sys, kubesnug.app.cli.options; sys.exit(bool({'numpy', 'ruamel.yaml'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
