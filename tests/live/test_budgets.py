"""What kubesnug expects of a disruption budget, against the Eviction API's own answer."""

import itertools

import msgspec

from kubesnug.cluster.evictor import eviction
from kubesnug.cluster.kube.budgets import Budget
from kubesnug.cluster.kube.schema import KubePod
from tests.support.kubelet import Kubelet
from tests.support.processes import wait_for


def test_a_budget_allows_just_what_the_eviction_api_does(api, elsewhere):
    api.node("a")
    cases = list(itertools.product((0, 1, 2), ("IfHealthyBudget", "AlwaysAllow")))
    made = []
    for number, (least, policy) in enumerate(cases):
        labels = {"app": f"app-{number}"}
        pods = [api.pod(elsewhere, f"app-{number}-{at}", labels=labels, nodeName="a") for at in range(2)]
        for pod, ready in zip(pods, (True, False), strict=True):
            Kubelet(api).start(pod, ready=ready)
        spec = {"selector": {"matchLabels": labels}, "minAvailable": least, "unhealthyPodEvictionPolicy": policy}
        budget = {"kind": "PodDisruptionBudget", "metadata": {"name": labels["app"]}, "spec": spec}
        made.append((api.create(budget, elsewhere), pods))

    answers = []
    for budget, pods in made:
        wait_for(lambda budget=budget: api.get(budget)["status"]["currentHealthy"] == 1, "the budget to be counted")
        for pod in (msgspec.convert(api.get(each), KubePod) for each in pods):
            write = eviction(pod.metadata)
            answers.append(api.session.post(api.url + write.path, json=write.body, params={"dryRun": "All"}).ok)
            assert msgspec.convert(api.get(budget), Budget).allows(pod) == answers[-1]
    assert set(answers) == {True, False}
