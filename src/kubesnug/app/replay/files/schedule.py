"""A replay's decisions as nodes.parquet and placements.parquet."""

from pathlib import Path

import polars as pl

from kubesnug.app.replay.files.scenario import step_times
from kubesnug.app.replay.scenario import Scenario, Schedule
from kubesnug.formats.output import writing

METADATA = {"kubesnug.io/format-version": "1"}
SPAN = {"start": pl.Int64, "end": pl.Int64}
NODES = {"node": pl.String, "instance_type": pl.String, **SPAN}
PLACEMENTS = {"workload": pl.String, "node": pl.String, **SPAN, "cpu_request": pl.Float64, "memory_request": pl.Float64}


def write_schedule(folder: Path, scenario: Scenario, schedule: Schedule) -> None:
    nodes = [(lease.node, lease.shape.name, lease.start, lease.end) for lease in schedule.leases]
    placements = [(scenario.workloads[stay.workload], *stay[1:]) for stay in schedule.stays]
    with writing(folder):
        for name, rows, schema in (("nodes", nodes, NODES), ("placements", placements, PLACEMENTS)):
            frame = pl.DataFrame(rows, schema, orient="row")
            frame = frame.with_columns(**{column: step_times(scenario, frame[column]) for column in SPAN})
            frame.write_parquet(folder / f"{name}.parquet", metadata=METADATA)
