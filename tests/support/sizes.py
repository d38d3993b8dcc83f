"""Pods' sizes, as tests read them."""

from kubesnug.core.notation import parse_quantity
from tests.support.processes import wait_for

SHORT_PROBATION = {"probation": "1s", "probationWhenWaiting": "1s"}


def size(pod, container="app", side="requests"):
    """Cores and bytes."""
    (found,) = (
        each
        for each in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
        if each["name"] == container
    )
    return tuple(parse_quantity(found["resources"][side][resource]) for resource in ("cpu", "memory"))


def pods_of(api, namespace, app):
    found = api.list("Pod", namespace, labelSelector=f"app={app}")
    return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]


def running(api, namespace, app, count, check=lambda pod: True, timeout=30):
    """Wait until this many of its pods run and pass the check."""

    def enough():
        pods = [pod for pod in pods_of(api, namespace, app) if pod["status"]["phase"] == "Running" and check(pod)]
        return pods if len(pods) >= count else None

    return wait_for(enough, f"{count} running pods of {app}", every=0.1, timeout=timeout)


def wait_for_polls(metrics_api, count):
    polls = metrics_api.node_lists
    wait_for(lambda: metrics_api.node_lists >= polls + count, "more rounds")
