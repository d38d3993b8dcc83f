"""Memory slack against overruns for each sizing rule, each day sized from the 14 days before it.

Usage: python benchmarks/sizing.py DATA      where DATA is a scenario, or holds scenarios at any depth
       python benchmarks/sizing.py --speed   times the sizing of generated containers instead
"""

import argparse
import time
from pathlib import Path

import numpy as np

from kubesnug.app.replay.files.scenario import read_scenario
from kubesnug.app.settings import AllSettings
from kubesnug.core.evidence import ContainerEvidence, Evidence
from kubesnug.core.objects import Container, Workload
from kubesnug.core.units import GIB, MEMORY, STEP, STEPS_PER_DAY
from kubesnug.features.sizing.decisions.containers.workloads import size_workloads
from kubesnug.features.sizing.decisions.rules import by_name, series
from kubesnug.features.sizing.model.workloads import WorkloadSpec
from kubesnug.features.sizing.settings import Rule, SizingSettings

WINDOW = int(SizingSettings().window // STEP)


def workload_days(scenario, rule):
    """The size, mean use and peak use of each whole scored day of a workload that has a day of history."""
    usage = np.ascontiguousarray(scenario.usage.transpose(1, 2, 0), np.float32)
    days = []
    for start in range(scenario.first_scored, usage.shape[2] - STEPS_PER_DAY + 1, STEPS_PER_DAY):
        history, day = usage[:, :, max(0, start - WINDOW) : start], usage[:, MEMORY, start : start + STEPS_PER_DAY]
        rows = (series.count(history[:, MEMORY]) >= STEPS_PER_DAY) & (series.count(day) > 0)
        sizes = by_name.recommend(rule, history[rows])[:, MEMORY]
        days.append([sizes, series.mean(day[rows]), series.peak(day[rows])])
    return np.concatenate(days, axis=1)


def print_slack(folders, rules):
    print("| Trace | Rule | Relative slack % | Slack, GiB a workload | Days with an overrun | Of days |")
    print("|---|---|--:|--:|--:|--:|")
    for scenario in map(read_scenario, folders):
        for rule in rules:
            size, mean, peak = workload_days(scenario, rule)
            slack = np.maximum(size - mean, 0)
            relative, overruns = np.mean(slack / size.clip(1)), (peak > size).sum()
            cells = f"{100 * relative:.1f} | {slack.mean() / GIB:.2f} | {overruns:,} | {len(size):,}"
            print(f"| `{scenario.name}` | `{rule}` | {cells} |", flush=True)


def generated(count):
    random, specs, histories = np.random.default_rng(0), [], {}
    app = Container("app", requests={"cpu": 1, "memory": GIB}, limits={"cpu": 2, "memory": 2 * GIB})
    for number in range(count):
        workload = Workload("shop", "Deployment", f"service-{number}")
        cpu, memory, throttled = (random.lognormal(0, 0.3, (3, WINDOW)) * [[0.1], [GIB / 8], [0.01]]).astype("f4")
        cpus = {"cpu_mean": cpu, "cpu_max": cpu, "steady_cpu": cpu, "throttled": throttled}
        histories[workload, "app"] = ContainerEvidence(**cpus, memory=memory, replicas=np.ones_like(cpu))
        specs.append(WorkloadSpec(workload=workload, template=(app,), running=(app,)))
    return specs, Evidence(start=0, steps=WINDOW, containers=histories, interval=60, covered=WINDOW * STEP)


def print_speed(rules):
    for count in (300, 3000):
        specs, evidence = generated(count)
        for rule in rules:
            began = time.process_time()
            size_workloads(specs, evidence, AllSettings(sizing=SizingSettings(rule=rule)))
            print(f"{count} containers, {rule}: {time.process_time() - began:.2f} s of CPU", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("data", type=Path, nargs="?")
    task.add_argument("--speed", action="store_true")
    parser.add_argument("--rule", type=Rule, choices=list(Rule), action="append", help="default: all")
    options = parser.parse_args()
    if options.speed:
        print_speed(options.rule or Rule)
    elif manifests := sorted(options.data.rglob("scenario.json")):
        print_slack([manifest.parent for manifest in manifests], options.rule or Rule)
    else:
        parser.error(f"no scenario.json under {options.data}")


if __name__ == "__main__":
    main()
