"""A fake cluster in which pods keep coming and going."""

import itertools
from contextlib import suppress

import requests

from tests.support import manifests
from tests.support.fake_cluster import FakeCluster

POOL = {"pool": "churn"}
KEPT = 6


class Churn(FakeCluster):
    """Each turn adds a pod, and removes only pods that have a node, so one that is stuck stays to be found."""

    made = 0
    held = None  # the app whose new pods do not start

    def __init__(self, api, metrics_api, namespace):
        super().__init__(api, metrics_api, namespace)
        self._turns = itertools.count()
        owner = api.create({"kind": "ServiceAccount", "metadata": {"name": "churn"}}, namespace)  # it makes no pods
        self._fields = {"labels": {"app": "churn"}, "metadata": manifests.owned_by(owner), "nodeSelector": POOL}
        for number in range(2):
            self.node(f"churn-{number}", cpu="64", memory="256Gi", labels=POOL)

    def sync(self):
        with suppress(requests.RequestException, AssertionError):  # the API server may be away
            super().sync()
            if next(self._turns) % 2 == 0:
                self._turn_over()

    def start(self, pod, **options):
        if pod["metadata"].get("labels", {}).get("app", "") != self.held:
            super().start(pod, **options)

    def _turn_over(self):
        pods = self.pods("churn")
        for pod in [each for each in pods[:-KEPT] if "nodeName" in each["spec"]]:
            self._api.delete(pod)
            self._metrics._items["pods"].pop((self._namespace, pod["metadata"]["name"]), None)
        if len(pods) < 3 * KEPT:
            self.made += 1
            self._api.pod(self._namespace, f"churn-{self.made:06}", **self._fields)
