"""Plays the kubelet's part in the API for nodes that have none. No container runs."""

from datetime import UTC, datetime

from tests.support.background import Background


class Kubelet(Background):
    """Call its methods to move pods on by hand, or let it keep up with every bound pod during a `with` block."""

    def __init__(self, api):
        self.resizes = "apply"  # or "Deferred" or "Infeasible", or "ignore" to give no answer
        self.supports_resize = True  # for the pods that it starts from now on
        self._api = api

    def sync(self):
        """Start the pods that were bound, answer resizes, and finish the deletion of those that were told to stop."""
        for pod in self._api.watched_pods(bound=True):
            self.keep_up_with(pod)

    def keep_up_with(self, pod):
        if "deletionTimestamp" in pod["metadata"]:
            self._api.delete(pod)
        elif pod["status"]["phase"] == "Pending":
            self._report(pod, lambda pod: pod["status"]["phase"] == "Pending" and self._running(pod))
        else:
            self._answer_resize(pod)

    def start(self, pod, *, ready=True, at=None):
        self._report(pod, lambda pod: self._running(pod, ready, at))

    def finish(self, pod, phase="Succeeded"):
        self._report(pod, lambda _: {"phase": phase})

    def oom_kill(self, pod, container="app", *, restart=True):
        """Without a restart the pod fails, as a Job's does."""
        killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": _stamp()}}

        def after_the_kill(pod):
            statuses = pod["status"]["containerStatuses"]
            for status in (each for each in statuses if each["name"] == container):
                again = {"lastState": killed, "restartCount": status["restartCount"] + 1}
                status |= again if restart else {"state": killed, "ready": False}
            return {"containerStatuses": statuses, **({} if restart else {"phase": "Failed"})}

        self._report(self._api.get(pod), after_the_kill)

    def _report(self, pod, status_of):
        """A status is stored only on the version that it was made from, so no writer undoes another's work."""
        uid = pod["metadata"]["uid"]
        while pod["status"]["phase"] not in ("Succeeded", "Failed") and (status := status_of(pod)):
            changes = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}
            if self._api.patch(pod, changes, "status", missing_ok=True, conflict_ok=True):
                return
            if not (pod := self._api.get(pod)) or pod["metadata"]["uid"] != uid:
                return

    def _answer_resize(self, pod):
        self._report(pod, self._resize_report)

    def _running(self, pod, ready=True, at=None):
        time = _stamp(at)
        containers = [
            {
                **{key: each[key] for key in ("name", "image")},
                **(_applied(each) if self.supports_resize else {}),
                "ready": ready,
                "state": {"running": {"startedAt": time}},
            }
            for each in pod["spec"]["containers"]
        ]
        conditions = [
            {"type": kind, "status": str(ready), "lastTransitionTime": time} for kind in ("ContainersReady", "Ready")
        ]
        return {"phase": "Running", "startTime": time, "containerStatuses": containers, "conditions": conditions}

    def _resize_report(self, pod):
        specs = {each["name"]: each for each in pod["spec"]["containers"]}
        before = pod["status"].get("containerStatuses", [])
        after = [each | _applied(specs[each["name"]]) if "allocatedResources" in each else each for each in before]
        conditions = pod["status"].get("conditions", [])
        said = next((each["reason"] for each in conditions if each["type"] == "PodResizePending"), None)
        settled = {"conditions": [{"type": "PodResizePending", "$patch": "delete"}]} if said else {}
        if after == before or self.resizes == "ignore":
            return settled
        if self.resizes == "apply":
            return {"containerStatuses": after, **settled}
        pending = {"type": "PodResizePending", "status": "True", "reason": self.resizes, "message": "no room"}
        return {} if said == self.resizes else {"conditions": [pending]}

    def _keep_up(self):
        while not self._stopped.wait(0.1):
            self.sync()


def _applied(container):
    return {"resources": container["resources"], "allocatedResources": container["resources"].get("requests", {})}


def _stamp(time=None):
    return (time or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")
