"""The total load of each workload that has a ReplicaPolicy, as a file each."""

import hashlib
import logging
from pathlib import Path

from kubesnug.cluster.store.archive import read_archive, write_archive
from kubesnug.core.objects import Workload
from kubesnug.features.replicas.model import Load

log = logging.getLogger(__name__)

SUFFIX = ".v1.npz"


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
