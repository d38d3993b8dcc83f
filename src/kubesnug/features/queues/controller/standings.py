"""How the queues stand, from their statuses, which every replica can read."""

from contextlib import suppress
from http import HTTPStatus

from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.kube.watch import list_items
from kubesnug.core.notation import parse_quantity
from kubesnug.features.queues.decisions.tree import Tree
from kubesnug.features.queues.kube.objects import QUEUES, to_queue
from kubesnug.features.queues.model import QueueStanding


async def read_standings(kube: Kube) -> list[QueueStanding]:
    try:
        items, _ = await list_items(kube, QUEUES)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return []
        raise
    found = {}
    for item in items:
        with suppress(ValueError):  # the Queue's own status says what cannot be read
            amounts = {
                figure: {name: parse_quantity(text) for name, text in getattr(item.status, figure).items()}
                for figure in ("deserved", "used", "borrowed", "waiting")
            }
            found[item.metadata.name] = to_queue(item), amounts, item.status
    depths, standings = {"": -1}, []
    for queue in Tree(each[0] for each in found.values()).accepted():
        depth = depths[queue.name] = depths[queue.parent] + 1
        _, amounts, status = found[queue.name]
        jobs = {"running_jobs": status.running_jobs, "waiting_jobs": status.waiting_jobs}
        standings.append(QueueStanding(queue=queue, depth=depth, **amounts, **jobs))  # type: ignore[arg-type]
    return standings
