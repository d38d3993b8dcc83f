"""Keeps the history that the controller has gathered itself across restarts, in a file for each hour.

Format 1 is a NumPy archive named after the hour's number since the epoch. It holds `format`, `workloads` (namespace,
kind and name in each row) and `usage` ([workload, resource, 5-minute slot], NaN without a sample).
"""

import asyncio
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kubesnug.cluster.archive import read_archive, write_archive
from kubesnug.cluster.guard import Guard
from kubesnug.cluster.tasks import keep_saving
from kubesnug.core.clock import Clock
from kubesnug.core.errors import InputError
from kubesnug.core.objects import Workload
from kubesnug.core.readings import Backfill
from kubesnug.core.units import HOUR, STEP, STEPS_PER_HOUR
from kubesnug.core.usage import LASTING_KINDS, MOST_PAST_RUNS, Workloads

log = logging.getLogger(__name__)
FORMAT = 1


class StoredHistory:
    def __init__(self, folder: Path, history: Workloads, clock: Clock) -> None:
        self._folder, self._history, self._clock = folder, history, clock
        self._span = history.length * STEP
        self._saved_at = self._clock.now()

    def load(self) -> None:
        now, history, room, guard = self._clock.now(), self._history, MOST_PAST_RUNS, Guard("history")
        for hour in load_hours(self._folder, now - self._span, now):
            with guard.over(f"the hour from {hour.start}"):
                for workload in (each for each in hour.keys if each not in history.rows):
                    if workload.kind in LASTING_KINDS or (room := room - 1) >= 0:
                        history.row(workload)
                # The rest of the present hour has not happened yet.
                so_far = hour.usage[:, :, : int((now - hour.start) // STEP) + 1]
                Backfill(hour.keys, hour.start, so_far).record_in(history, add_keys=False)

    async def keep_saving(self) -> None:
        await keep_saving(self.save, STEP)

    async def save(self) -> None:
        now = self._clock.now()
        # A sample can arrive a few minutes after its time.
        hours = [self._hour(number) for number in range(int((self._saved_at - STEP) // HOUR), int(now // HOUR) + 1)]
        try:
            for hour in hours:
                if hour.keys:
                    await asyncio.to_thread(save_hour, self._folder, hour)
            drop_hours(self._folder, now - self._span)
            self._saved_at = now
        except OSError as error:
            log.warning("the history is not saved, and a restart would lose what is new: %s", error)

    def _hour(self, number: int) -> Backfill[Workload]:
        history = self._history
        slots = number * STEPS_PER_HOUR + np.arange(STEPS_PER_HOUR)
        usage = history.samples[:, :, slots % history.length]
        usage[:, :, (slots > history.newest) | (slots <= history.newest - history.length)] = np.nan
        rows = np.flatnonzero(np.isfinite(usage).any(axis=(1, 2)))
        return Backfill([history[row] for row in rows], number * HOUR, usage[rows])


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
