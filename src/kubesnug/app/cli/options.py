"""Options that several commands share. Give `Output` the default `Format.TABLE`, and the others None."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from kubesnug.app.settings import AllSettings
from kubesnug.core.errors import InputError
from kubesnug.core.notation import format_duration, parse_duration, quote
from kubesnug.core.scoring import POLICY_NAMES

Command = Callable[..., object]
T = TypeVar("T")


def option_group(
    name: str, build: Callable[..., object], options: Iterable[inspect.Parameter] | None = None
) -> Callable[[Command], Command]:
    """A decorator that swaps the parameter `name` for `options`, which are by default the parameters of `build`.

    The command may be a coroutine function.
    """
    given = inspect.signature(build).parameters.values() if options is None else options
    added = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in given]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**arguments: Any) -> None:
            built = build(**{each.name: arguments.pop(each.name) for each in added})
            if inspect.iscoroutine(work := command(**{name: built}, **arguments)):
                import asyncio

                asyncio.run(work)

        parameters = [each for each in inspect.signature(command).parameters.values() if each.name != name] + added
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathered

    return decorate


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


_DEFAULTS = AllSettings()

SettingsFile = Annotated[
    Path | None, typer.Option("--settings", metavar="FILE", envvar="KUBESNUG_SETTINGS", help="A YAML settings file.")
]
SchedulerConfig = Annotated[
    Path | None,
    typer.Option("--scheduler-config", metavar="FILE", help="Take the scoring from a KubeSchedulerConfiguration."),
]
SchedulerProfile = Annotated[
    str | None, typer.Option("--scheduler-profile", metavar="NAME", help="Which of its profiles, when it has several.")
]
Scores = Annotated[
    list[str] | None,
    typer.Option(
        "--score",
        metavar="NAME[=WEIGHT]",
        help=f"Rank nodes by this policy; repeat it to combine several. One of {', '.join(POLICY_NAMES)}.",
        autocompletion=lambda: list(POLICY_NAMES),
    ),
]
CpuRisk = Annotated[
    str | None,
    typer.Option(
        "--cpu-risk",
        metavar="PCT",
        help="The percentage of pod time that may be spent on a node short of CPU.",
        show_default=f"{_DEFAULTS.cpu_risk:g}",
    ),
]
MemoryRisk = Annotated[
    str | None,
    typer.Option(
        "--memory-risk", metavar="PCT", help="The same for memory.", show_default=f"{_DEFAULTS.memory_risk:g}"
    ),
]
CpuContention = Annotated[
    str | None,
    typer.Option(
        "--cpu-contention",
        metavar="PCT",
        help="The same for CPU, counted second by second.",
        show_default=f"{_DEFAULTS.cpu_contention:g}",
    ),
]
Output = Annotated[Format, typer.Option("-o", "--output", case_sensitive=False, help="How to print the result.")]


def load_settings(
    settings_file: SettingsFile = None,
    scheduler_config: SchedulerConfig = None,
    scheduler_profile: SchedulerProfile = None,
    scores: Scores = None,
    cpu_risk: CpuRisk = None,
    memory_risk: MemoryRisk = None,
    cpu_contention: CpuContention = None,
) -> AllSettings:
    """The defaults, then the settings file, then the scheduler's scoring, then the flags."""
    from kubesnug.app.settings_file import read_score, read_settings, with_flag, with_scoring
    from kubesnug.features.placement.scheduler_config import read_scheduler_config

    settings = read_settings(settings_file) if settings_file else _DEFAULTS
    if scheduler_config:
        imported = read_scheduler_config(scheduler_config, scheduler_profile)
        for sentence in imported.ignored:
            typer.echo(f"note: {scheduler_config}: {sentence}", err=True)
        settings = with_scoring(settings, imported.scoring, scheduler_config)
    elif scheduler_profile:
        raise InputError("--scheduler-profile", "needs --scheduler-config")
    if scores:
        configured = {policy.name: policy for policy in settings.scoring}
        settings = with_scoring(settings, [read_score(text, "--score", configured) for text in scores], "--score")
    for flag, text in {
        "--cpu-risk": cpu_risk,
        "--memory-risk": memory_risk,
        "--cpu-contention": cpu_contention,
    }.items():
        if text is not None:
            settings = with_flag(settings, flag, text)
    return settings


def salvaged_settings(settings_file: Path | None) -> AllSettings:
    """For the commands that must work when a mistake in the settings keeps the controller from starting."""
    from kubesnug.app.settings_file import salvage_settings

    settings, faults = salvage_settings(settings_file) if settings_file else (_DEFAULTS, [])
    for fault in faults:
        typer.echo(f"warning: ignoring {fault}", err=True)
    return settings


with_settings = option_group("settings", load_settings)


def show(output: Format, result: T, as_json: Callable[[T], str], as_text: Callable[[T], object]) -> None:
    from rich.console import Console

    if output is Format.JSON:
        typer.echo(as_json(result))
    else:
        Console(highlight=False).print(as_text(result))


def written(**files: Path | None) -> None:
    for what, path in files.items():
        if path:
            typer.echo(f"{what.capitalize()} written to {path}", err=True)


@contextmanager
def progress(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, with a second one while kernels are compiled. It yields the first bar's `update`."""
    from rich.console import Console
    from rich.progress import Progress

    from kubesnug.core.kernel import watching_compiler

    def show(compiled: int, busy: bool) -> None:
        bar.update(compiling, description=f"Compiling kernel {compiled + 1}, on first use only", visible=busy)

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        own, compiling = bar.add_task(title, total=total), bar.add_task("", total=None, visible=False)
        with watching_compiler(show):
            yield functools.partial(bar.update, own)


def split(texts: list[str] | None) -> tuple[str, ...]:
    """The names in a repeated option, which commas may also separate."""
    names = (name.strip().lower() for text in texts or () for name in text.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def policies(given: list[str] | None, known: Collection[str]) -> list[str]:
    names = split(given)
    for name in names or given or ():
        if name not in known:
            raise InputError("--policy", f"{quote(name)} is not one of {', '.join(known)}")
    return list(names)


def parsed(flag: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(flag, str(error)) from None


def unscored(text: str | None, length: float, *, usually: float) -> float:
    """The seconds at the start of a backtest that its figures leave out."""
    seconds = min(usually, length / 2) if text is None else parsed("--unscored", text, parse_duration)
    if seconds >= length:
        raise InputError("--unscored", f"leaves nothing of a load that lasts {format_duration(length)}")
    return seconds


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "kubesnug"
