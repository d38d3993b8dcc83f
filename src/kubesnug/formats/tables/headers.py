"""Matching a file's column names to the declared ones."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote

MOST_NAMES_SHOWN = 12


def plain(header: str) -> str:
    """`CPU Request`, `cpu-request` and `cpuRequest` all name the column `cpu_request`."""
    return re.sub(r"[\s_\-\"]+", "", header).casefold()


def find_columns(path: Path, headers: Sequence[str], wanted: Collection[str], place: str = "") -> dict[str, int]:
    """The position of each wanted column."""
    found = {name: [at for at, header in enumerate(headers) if plain(header) == plain(name)] for name in wanted}
    if missing := [name for name, places in found.items() if not places]:
        present = ", ".join(quote(header) for header in headers[:MOST_NAMES_SHOWN])
        raise InputError(path, f"no column {' or '.join(missing)}; the columns are {present}", place)
    if twice := [name for name, places in found.items() if len(places) > 1]:
        raise InputError(path, f"more than one column is named {twice[0]}", place)
    return {name: places[0] for name, places in found.items()}
