"""From a workload's futures to a pod's: its own use, its limits, its probation and its surprises."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.cluster import Cluster
from kubesnug.core.forecast.contention import second_variance
from kubesnug.core.forecast.futures import Moments, draw_running, draw_stopped, fetch_ahead, moments_of, present_level
from kubesnug.core.forecast.growth import extend_growth
from kubesnug.core.forecast.jumps import draw_jumps, draw_memory_jumps
from kubesnug.core.kernel import lean_kernel
from kubesnug.core.units import CPU, MEMORY

# The part of an assumed size that even the pod's owner did not declare is taken to vary by this share of itself.
GUESS_DEVIATION = 0.2
# The same for memory that was declared and is not in use: the owner may know of a need that history has not shown.
UNUSED_DEVIATION = 0.015


def draw_pods(cluster: Cluster, rows: Ints, usage: Floats, least: Floats, room: Floats) -> None:
    """`usage` and `least` are for these rows: the pods' recent samples, and the levels under which no future falls."""
    pods, history = cluster.pods, cluster.usage.workloads
    _draw(
        rows,
        (pods.workload, pods.declared, pods.limits, pods.futures, pods.surprise, pods.jumps),
        (history.samples, history.ceiling, history.usual, history.rise_variance, history.rise_size, history.jumps),
        (history.burst_rises, history.burst_tops),
        moments_of(history),
        usage,
        least,
        room,
    )
    # A size that is only assumed is generous already.
    workloads = pods.workload[rows]
    measured = np.fmax(np.minimum(pods.futures[rows, CPU, 0], history.ceiling[workloads, CPU]), 0)
    pods.variance[rows] = second_variance(history.burstiness[workloads], measured)
    extend_growth(pods, rows)
    pods.forecast[rows] = True


@lean_kernel
def _draw(
    rows: Ints,
    pods: tuple[Ints, Floats, Floats, Floats, Floats, Floats],
    history: tuple[Floats, Floats, Floats, Floats, Floats, Floats],
    bursts: tuple[Floats, Floats],
    moments: Moments,
    usage: Floats,
    least: Floats,
    room: Floats,
) -> None:
    workloads, declared, limits, futures, surprise, jumps = pods
    samples, ceiling, usual, rise_variance, rise_size, known_jumps = history
    for index, pod in enumerate(rows):
        workload, coming = workloads[pod], workloads[rows[min(index + 2, len(rows) - 1)]]
        jumps[pod] = 0
        for resource in range(2):
            fetch_ahead(samples[coming, resource], moments, bursts[0][coming, resource], bursts[1][coming, resource])
            out, used = futures[pod, resource], usage[index, resource]
            floor, limit, highest = least[index, resource], limits[pod, resource], ceiling[workload, resource]
            if np.isnan(highest):
                out.fill(used if used > floor else floor)
                guessed = min(floor - declared[pod, resource], limit - floor)
                surprise[pod, resource] = (GUESS_DEVIATION * max(guessed, 0.0)) ** 2
                continue
            ring, tops = samples[workload, resource], bursts[1][workload, resource]
            level = present_level(ring, moments)
            top = level if level > highest else highest
            if np.isnan(level):
                draw_stopped(ring, moments, tops, usual[workload, resource], out)
            else:
                draw_running(ring, moments, bursts[0][workload, resource], tops, level, out)
            # A replica that is busier than its siblings stays so.
            own = used - level if used > level else 0.0
            most = np.float32(min(max(top + own, floor), limit))
            for future in range(len(out)):
                out[future] = min(max(out[future] + np.float32(own), np.float32(floor)), most)
            # Near the top of its range, it has no room for its usual rises.
            left, size = max(min(top + own, limit) - out[0], 0.0), rise_size[workload, resource]
            surprise[pod, resource] = rise_variance[workload, resource] * (1.0 if left >= size else (left / size) ** 2)
            if resource == MEMORY:
                unused = max(min(declared[pod, resource], room[resource]) - out[0], 0.0)
                surprise[pod, resource] += (UNUSED_DEVIATION * unused) ** 2
                draw_memory_jumps(min(unused, limit - out[0]), min(highest, limit) - out[0], jumps[pod])
            else:
                draw_jumps(known_jumps[workload], left, jumps[pod])
