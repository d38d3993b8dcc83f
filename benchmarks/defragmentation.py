"""Waiting pods placed with and without defragmentation, on the pod and node shapes of Alibaba's GPU trace of 2023.

Pods arrive in the trace's order and stay. The trace has no usage, so they are judged by requests.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl

from kubesnug.app.settings import AllSettings
from kubesnug.core.actions import Move
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import Container, Node, Pod, Workload
from kubesnug.core.scoring import LeastAllocated, MostAllocated
from kubesnug.core.units import Amount
from kubesnug.features.moves.decisions.defragmentation import defragment
from tests.support.planning import Planner

PLACING = {"spread": LeastAllocated(), "packed": MostAllocated()}
NOW = 1e9


def cases(folder):
    """In each, the pods ask for as much of the scarcest resource as the nodes have."""
    nodes, pods = (pl.read_parquet(folder / f"alibaba-openb-{name}.parquet") for name in ("nodes", "pods"))
    pods = pods.sort("created_s", maintain_order=True)
    yield "with whole GPUs", nodes, pods.filter(pl.col("gpus").cum_sum() <= nodes["gpus"].sum())
    some = nodes.sample(fraction=1, shuffle=True, seed=0).filter(pl.col("cpu").cum_sum() <= pods["cpu"].sum())
    yield "CPU and memory only", some, pods.with_columns(gpus=0)


def run(nodes, pods, policy, defragmenting):
    cluster = Cluster()
    for each in nodes.iter_rows(named=True):
        room = Amount(each["cpu"], each["memory"])
        cluster.put_node(Node(name=each["node"], allocatable=room, extended={"gpu": each["gpus"]}))
    rows = [cluster.put_pod(as_pod(each), NOW) for each in pods.iter_rows(named=True)]
    planner = Planner(cluster, AllSettings(scoring=(policy,)))
    planner.observe(NOW)
    placer, waited, housed, moves, times = planner.placer(NOW), 0, 0, 0, [0.0]
    for row in rows:
        if (node := placer.choose(row)) != NOWHERE:
            placer.book(row, node)
            continue
        waited += 1
        if defragmenting:
            began = time.perf_counter()
            actions = defragment(placer, [row])
            times.append(time.perf_counter() - began)
            housed += bool(actions)
            moves += sum(isinstance(action, Move) for action in actions)
    placed = pods.filter(cluster.pods.node[rows] != NOWHERE)
    left, cores, gpus = len(pods) - len(placed), placed["cpu"].sum() / pods["cpu"].sum(), placed["gpus"].sum()
    return f"{waited} | {housed} | {moves} | {left} | {cores:.1%} | {gpus} | {1000 * np.median(times):.0f}"


def as_pod(each):
    containers = (Container("app", requests={"cpu": each["cpu"], "memory": each["memory"], "gpu": each["gpus"]}),)
    return Pod(uid=each["pod"], name=each["pod"], workload=Workload("a", "Job", each["pod"]), containers=containers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds alibaba-openb-nodes.parquet and alibaba-openb-pods.parquet")
    for name, nodes, pods in cases(parser.parse_args().folder):
        print(f"\n{name}: {len(nodes)} nodes, {len(pods)} pods\n")
        print("| Placing | Defragmentation | Had to wait | Placed by moves | Moves | Left | Cores placed | GPUs | ms |")
        print("|---" * 9 + "|")
        for placing, policy in PLACING.items():
            for on in (False, True):
                print(f"| {placing} | {'on' if on else 'off'} | {run(nodes, pods, policy, on)} |", flush=True)


if __name__ == "__main__":
    main()
