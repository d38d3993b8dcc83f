"""What a workload's whole history says: how high it goes, how it jumps, and when the cluster jumped together."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.forecast.jumps import learn_jumps
from kubesnug.core.kernel import kernel_part, lean_kernel
from kubesnug.core.units import GIB, MEMORY
from kubesnug.core.usage import Workloads

# A burst is measured over this many steps: one to see it, and one for the moves that answer it.
BURST_STEPS = 2
# As a share of the level. Memory is far steadier than CPU.
USUAL_RISE = (0.33, 0.06)
# The share of the rises seen that goes into the variance. CPU's are counted as jumps too.
RISES_COUNTED = (0.17, 1.0)


def learn_usage_stats(history: Workloads, rows: Ints) -> Floats:
    """Update these workloads' statistics. Returns the sum of their rises, [resource, steps ago]."""
    rises = np.zeros((2, history.length), np.float32)
    stats = history.ceiling, history.usual, history.rise_variance, history.rise_size
    _scan(history.samples, history.newest, rows, BURST_STEPS, *stats, rises, np.empty(history.length, np.float32))
    learn_jumps(history, rows)
    return rises[:, ::-1]


@lean_kernel
def _scan(
    samples: Floats,
    newest: int,
    rows: Ints,
    burst_steps: int,
    ceiling: Floats,
    usual: Floats,
    rise_variance: Floats,
    rise_size: Floats,
    rises: Floats,
    series: Floats,
) -> None:
    length = samples.shape[2]
    oldest = (newest + 1) % length
    zero = np.float32(0)
    for row in rows:
        for resource in range(2):
            # Oldest first, and in a unit that keeps fourth powers of bytes within float32.
            unit = np.float32(GIB if resource == MEMORY else 1)
            _scale(samples[row, resource, oldest:], float(1 / unit), series[: length - oldest])
            _scale(samples[row, resource, :oldest], float(1 / unit), series[length - oldest :])
            count = total = squares = second = fourth = zero
            for slot in range(length):
                sampled = series[slot] == series[slot]
                value = series[slot] if sampled else zero
                count += np.float32(sampled)
                total += value
                squares += value * value
            earlier, later, summed = series[:-burst_steps], series[burst_steps:], rises[resource, burst_steps:]
            for slot in range(length - burst_steps):
                change = later[slot] - earlier[slot]
                rise = change if change > 0 else zero
                summed[slot] += rise
                second += rise * rise
                fourth += (rise * rise) * (rise * rise)
            top = zero
            for value in series:
                if value > top:
                    top = value
            mean = total / count
            ceiling[row, resource] = unit * top if count else np.nan
            usual[row, resource] = unit * min(mean + 2 * np.sqrt(max(squares / count - mean * mean, zero)), top)
            # A short history has shown little, so it is blended with two rises of a usual size.
            blended = RISES_COUNTED[resource] * second + 2 * (USUAL_RISE[resource] * mean) ** 2
            rise_variance[row, resource] = blended / (count + 2) * unit * unit
            rise_size[row, resource] = unit * np.sqrt(fourth / second) if second > 0 else 0.0


@kernel_part
def _scale(values: Floats, factor: float, out: Floats) -> None:
    for index in range(len(values)):
        out[index] = values[index] * np.float32(factor)
