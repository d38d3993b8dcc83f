"""Writes a demand file."""

from datetime import UTC, datetime
from pathlib import Path

from kubesnug.core.arrays import Floats
from kubesnug.core.units import STEP
from kubesnug.formats.output import writing


def write_demand(path: Path, start: float, nodes: Floats) -> None:
    """`nodes` holds a count for each step from `start` on."""
    times = (datetime.fromtimestamp(start + step * STEP, UTC) for step in range(len(nodes)))
    rows = (
        f"{time:%Y-%m-%dT%H:%M:%SZ},{round(count, 3):g}\n" for time, count in zip(times, nodes.tolist(), strict=True)
    )
    with writing(path.parent):
        path.write_text("time,nodes\n" + "".join(rows))
