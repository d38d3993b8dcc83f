"""Workload history on disk: a file for each hour, so that a save writes only what is new.

Format 1 is a NumPy archive named after the hour's number since the epoch. It holds `format`, `workloads` (namespace,
kind and name in each row) and `usage` ([workload, resource, 5-minute slot], NaN without a sample).
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kubesnug.cluster.store.archive import read_archive, write_archive
from kubesnug.core.errors import InputError
from kubesnug.core.objects import Workload
from kubesnug.core.readings import Backfill
from kubesnug.core.units import HOUR

FORMAT = 1


def save_hour(folder: Path, hour: Backfill[Workload]) -> None:
    file = folder / f"{int(hour.start // HOUR)}.npz"
    write_archive(file, format=FORMAT, workloads=np.array(hour.keys, np.str_), usage=hour.usage)


def load_hours(folder: Path, since: float, until: float) -> Iterator[Backfill[Workload]]:
    """The newest first."""
    for start, file in reversed(_hours(folder)):
        if since - HOUR < start <= until and (version := read_archive(file, "format")):
            if version != [FORMAT]:
                raise InputError(file, f"has format {version[0]}, from a newer kubesnug; upgrade to read it")
            if arrays := read_archive(file, "workloads", "usage"):
                yield Backfill([Workload(*key) for key in arrays[0].tolist()], start, arrays[1])


def drop_hours(folder: Path, before: float) -> None:
    for start, file in _hours(folder):
        if start + HOUR <= before:
            file.unlink(missing_ok=True)


def _hours(folder: Path) -> list[tuple[int, Path]]:
    return sorted((int(file.stem) * HOUR, file) for file in folder.glob("*.npz") if file.stem.isdecimal())
