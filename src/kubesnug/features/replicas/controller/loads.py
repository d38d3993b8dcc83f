"""Each steered workload's total CPU use, minute by minute: what has been seen, on top of what Prometheus remembers."""

import asyncio
import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from kubesnug.cluster.archive import read_archive, write_archive
from kubesnug.cluster.guard import Guard
from kubesnug.cluster.metrics.owners import Live
from kubesnug.cluster.metrics.reader import Prometheus
from kubesnug.cluster.tasks import keep_saving
from kubesnug.core.arrays import Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import Workload
from kubesnug.core.units import CPU, DAY, MINUTE, STEP
from kubesnug.features.context import Context
from kubesnug.features.replicas.decisions.advice import total_cpu
from kubesnug.features.replicas.model import HISTORY, Load

log = logging.getLogger(__name__)

RETRY_AFTER = 2 * MINUTE
SUFFIX = ".v1.npz"


class Track:
    """It starts at a midnight, so that a restart lays the same slots over the same minutes."""

    def __init__(self, now: float) -> None:
        self.load = Load(_start(now), MINUTE, np.full((HISTORY + DAY) // MINUTE, np.nan, np.float32))
        self.backfilled = False
        self.awaited = False  # Prometheus has yet to be asked
        self.fillings = 0  # rises when the past changes

    def record(self, now: float, cores: float) -> None:
        if self.load.start != _start(now):
            earlier, self.load = self.load, Track(now).load
            self.fill(earlier)
        place = int(now - self.load.start) // MINUTE
        self.load.values[place] = np.fmax(self.load.values[place], cores)

    def fill(self, past: Load) -> None:
        """Only the minutes without a sample."""
        gaps = np.flatnonzero(np.isnan(self.load.values))
        places = (self.load.start + gaps * MINUTE - past.start) // past.step
        known = (places >= 0) & (places < len(past.values))
        self.load.values[gaps[known]] = past.values[places[known]]
        self.fillings += 1

    def before(self, now: float) -> Load:
        """A copy of the whole minutes."""
        return self.load._replace(values=self.load.values[: int(now - self.load.start) // MINUTE].copy())


class Loads:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._folder = context.state_dir / "loads" / context.cluster_id
        self._tracks: dict[Workload, Track] = {}
        self._newcomer = asyncio.Event()
        self._guard = Guard("replicas", unless=(KubesnugError,))

    async def observe(self, workload: Workload, rows: Ints, now: float) -> Track:
        """`rows` are the workload's pods."""
        pods = self._context.cache.cluster.pods
        fresh = rows[pods.measured_at[rows] >= now - self._context.settings.metrics_max_age]
        # Pods that have just started have no sample, and little load. With most unmeasured, the sum means nothing.
        measured = len(fresh) and 2 * len(fresh) >= np.count_nonzero(pods.measured_at[rows] > 0)
        cores = float(pods.usage[fresh, CPU].sum()) if measured else np.nan
        if (track := self._tracks.get(workload)) is None:
            track = self._tracks[workload] = Track(now)
            with self._guard.over(f"the saved load of {'/'.join(workload)}"):
                if saved := await asyncio.to_thread(saved_load, self._folder, workload):
                    track.fill(saved)
            track.awaited = self._context.prometheus is not None
            self._newcomer.set()
        track.record(now, cores)
        return track

    def keep_only(self, workloads: Collection[Workload]) -> None:
        self._tracks = {workload: track for workload, track in self._tracks.items() if workload in workloads}

    async def keep_saving(self) -> None:
        await keep_saving(self._save, STEP)

    async def keep_backfilling(self) -> None:
        if not self._context.prometheus:
            return
        async with Prometheus(self._context.prometheus) as prometheus:
            while True:
                self._newcomer.clear()
                for namespace in {each.namespace for each, track in self._tracks.items() if not track.backfilled}:
                    try:
                        with self._guard.over(f"the past load in {namespace}"):
                            await self._backfill(prometheus, namespace)
                    except KubesnugError as error:
                        log.warning("no past load for the replica policies in %s: %s", namespace, error)
                if self._newcomer.is_set() or all(track.backfilled for track in self._tracks.values()):
                    await self._newcomer.wait()
                else:
                    await asyncio.sleep(RETRY_AFTER)

    async def _backfill(self, prometheus: Prometheus, namespace: str) -> None:
        cache = self._context.cache
        waiting = {each: track for each, track in self._tracks.items() if each.namespace == namespace}
        pods = [pod for _, pod in cache.cluster.pods if pod.namespace == namespace]
        live = Live(pods, set(waiting), cache.listers.parents())
        try:
            evidence = await prometheus.evidence(live, self._context.clock.now(), HISTORY, [namespace])
        finally:
            for track in waiting.values():
                track.awaited = False
        containers = defaultdict(list)
        for (workload, _), history in evidence.containers.items():
            containers[workload].append(history)
        for workload, track in waiting.items():
            if containers[workload]:
                track.fill(total_cpu(evidence.start, containers[workload]))
            track.backfilled = True

    async def _save(self) -> None:
        for workload, track in list(self._tracks.items()):
            with self._guard.over(f"the saved load of {'/'.join(workload)}"):
                await asyncio.to_thread(save_load, self._folder, workload, track.before(self._context.clock.now()))
        await asyncio.to_thread(drop_loads, self._folder, self._context.clock.now() - HISTORY)


def pods_of(cluster: Cluster, workload: Workload) -> Ints:
    row = cluster.usage.workloads.rows.get(workload, -1)
    return np.flatnonzero(cluster.pods.live & (cluster.pods.workload == row))


def _start(now: float) -> int:
    return int(now - HISTORY) // DAY * DAY


def save_load(folder: Path, workload: Workload, load: Load) -> None:
    try:
        write_archive(_path(folder, workload), start=load.start, step=load.step, values=load.values)
    except OSError as error:
        log.warning("the load of %s is not saved, and a restart would lose what is new: %s", workload.name, error)


def saved_load(folder: Path, workload: Workload) -> Load | None:
    saved = read_archive(_path(folder, workload), "start", "step", "values")
    return Load(int(saved[0]), int(saved[1]), saved[2]) if saved else None


def drop_loads(folder: Path, before: float) -> None:
    """Those that have not been written since this time."""
    try:
        for path in folder.glob(f"*{SUFFIX}"):
            if path.stat().st_mtime < before:
                path.unlink()
    except OSError as error:
        log.warning("old loads are not removed: %s", error)


def _path(folder: Path, workload: Workload) -> Path:
    # A policy may name anything as its target, so the name does not go into the path.
    return folder / (hashlib.sha256("/".join(workload).encode()).hexdigest()[:32] + SUFFIX)
