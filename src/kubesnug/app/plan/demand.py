"""The part of a proposal that commitments can pay for: neither spot nodes nor what is paid for by the pod."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kubesnug.app.plan.model import CommittableDemand
from kubesnug.app.replay.scenario import Schedule
from kubesnug.core.objects import InstanceType
from kubesnug.core.prices import REGION_LABEL
from kubesnug.core.units import NOTHING
from kubesnug.features.nodes.decisions.pools import Machine


def committable(
    schedule: Schedule, machines: Sequence[Machine], spare: list[InstanceType], steps: range
) -> CommittableDemand:
    always = [*spare, *(each.shape for each in machines if each.fixed and not each.price.per_pod)]
    spans = [(each.shape, max(each.start, steps.start), each.end) for each in schedule.leases if each.end > steps.start]
    hourly, spent = np.zeros(steps.stop), Counter[InstanceType]()
    for shape, start, end in (*spans, *((shape, steps.start, steps.stop) for shape in always)):
        if not shape.name.endswith("-spot"):
            hourly[start:end] += shape.price
            spent[shape] += end - start
    unit = max(spent, key=spent.__getitem__, default=InstanceType("", NOTHING, 0, 1.0))
    region = Counter(each.node.labels.get(REGION_LABEL, "") for each in machines).most_common(1)[0][0]
    return CommittableDemand(hourly[steps.start :] / unit.price, unit.name, region)
