"""The commands and their flags as Markdown, from the same text as `--help`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import typer

from kubesnug.app.cli.main import SECTIONS, app

_COMMON_FROM = 3  # commands; a flag that fewer take is easier to find beside each of them


def sections() -> Iterator[str]:
    root: Any = typer.main.get_command(app)
    groups = {
        title: dict(each for name in names for each in _leaves(f"kubesnug {name}", root.commands[name]))
        for title, names in SECTIONS.items()
    }
    links = {title: ", ".join(_link(name) for name in commands) for title, commands in groups.items()}
    yield "\n".join(["| To | Commands |", "|---|---|", *(f"| {title} | {each} |" for title, each in links.items())])

    commands = {name: command for group in groups.values() for name, command in group.items()}
    common = _common_rows(commands.values())
    panels: dict[str, list[str]] = {"Common": list(common.values())}  # the others are panels of the help
    for name, command in commands.items():
        own: list[str] = []
        named: list[str] = []
        in_panels: dict[str, list[str]] = {}
        for parameter in command.params:
            row = _row(command, parameter)
            if parameter.rich_help_panel:
                in_panels.setdefault(parameter.rich_help_panel, []).append(row)
            elif common.get(_flag(parameter)) == row:
                named.append(f"`{_flag(parameter)}`")
            else:
                own.append(row)
        panels |= in_panels
        yield f"## {name}"
        yield re.sub(r"(?<!\n)\n(?!\n)", " ", command.help)
        if own:
            yield _table(own)
        if shared := [*named, *(f"the {_link(f'{panel} flags')}" for panel in in_panels)]:
            yield f"It {'also takes' if own else 'takes'} {_listed(shared)}."
    for panel, rows in panels.items():
        yield from (f"## {panel} flags", _table(rows))


def _common_rows(commands: Iterable[Any]) -> dict[str, str]:
    """By flag, the row that enough commands have word for word. A command whose row differs keeps its own."""
    counts = Counter(
        (_flag(parameter), _row(command, parameter))
        for command in commands
        for parameter in command.params
        if not parameter.rich_help_panel
    )
    rows: dict[str, str] = {}
    for (flag, row), count in counts.items():  # in the help's order, since one meaning may refer to the one before
        if count >= _COMMON_FROM:
            rows.setdefault(flag, row)
    return rows


def _flag(parameter: Any) -> str:
    return str(max(parameter.opts, key=len))


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from _leaves(f"{name} {word}", below)


def _link(heading: str) -> str:
    return f"[{heading.removeprefix('kubesnug ')}](#{heading.lower().replace(' ', '-')})"


def _row(command: Any, parameter: Any) -> str:
    usage, text = parameter.get_help_record(typer.Context(command))
    usage = re.sub(r" <(path|str|list\[str\])>", "", usage).replace("<int range>", "N")
    meaning, _, extras = text.partition("  [")
    default = re.search(r"default: \(?(.*?)\)?(; [^;]*x[<>]=.*)?\]$", extras)
    meaning += f" Variable: `{parameter.envvar}`." * bool(parameter.envvar)
    cells = f"`{usage}`", "required" if parameter.required else default[1] if default else "", meaning
    return "| " + " | ".join(each.replace("|", r"\|") for each in cells) + " |"


def _table(rows: list[str]) -> str:
    return "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows])
