"""Times the commands that have no benchmark of their own, from start to exit, on generated inputs.

Usage, from the checkout: python -m benchmarks.commands [--scale N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import plan, queues
from benchmarks.replay import print_row
from kubesnug.app.replay.files.scenario import write_scenario
from kubesnug.app.replay.generate import generate
from tests.support.series import pod_name

SEED = 77


def timed(name, size, *arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "kubesnug", *name.split(), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"kubesnug {name} failed: {done.stdout}{done.stderr}")
    print_row(f"`{name}`", size, f"{time.perf_counter() - began:.2f}")


def on_files(folder, scale):
    timed("--help", "")
    timed("demo", "400 services, 5 policies")
    scenario = generate(seed=SEED, services=300 * scale)
    write_scenario(folder / "scenario", scenario)
    steps = np.isfinite(scenario.usage[scenario.first_scored :, :, 0]).sum()
    timed("replay", f"{steps:,} workload-steps", folder / "scenario")

    minutes, start = np.arange(14 * 1440 * scale), datetime(2026, 1, 1, tzinfo=UTC)
    load = (60 + 50 * np.sin(2 * np.pi * minutes / 1440)) * np.random.default_rng(SEED).normal(1, 0.05, len(minutes))
    times = pl.datetime_range(start, start + timedelta(minutes=len(minutes) - 1), "1m", eager=True)
    pl.DataFrame({"time": times, "value": load}).write_csv(folder / "load.csv")
    timed("replicas backtest", f"{14 * scale} days", folder / "load.csv", "--per-replica", 6, "--min", 2, "--max", 40)

    jobs, cores = queues.generated(SEED, bursts=150 * scale, days=6 * scale)
    jobs.write_parquet(folder / "jobs.parquet")
    timed("queues replay", f"{len(jobs):,} jobs", folder / "jobs.parquet", "--cores", cores)


def on_a_cluster(folder, pods):
    with plan.cluster(folder, pods) as (plane, server):
        plane.kubectl("apply", "-f", "charts/kubesnug/crds")
        plane.kubectl("label", "namespace", "team-0", "kubesnug.io/enabled=true")
        access, size = ("--kubeconfig", plane.kubeconfig), f"{pods:,} pods"
        metrics = *access, "--prometheus", server.url
        timed("doctor", size, *metrics)
        timed("explain", size, pod_name("service-0"), "-n", "team-0", *metrics)
        timed("export", size, folder / "exported", *metrics)
        for name in ("queues status", "oversell status", "sweep", "pause", "restore", "resume"):
            timed(name, size, *access)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1)
    scale = parser.parse_args().scale
    print_row("Command", "Input", "Seconds")
    print_row("---", "---", "--:")
    with tempfile.TemporaryDirectory() as folder:
        on_files(Path(folder), scale)
        on_a_cluster(Path(folder), 100 * scale)


if __name__ == "__main__":
    main()
