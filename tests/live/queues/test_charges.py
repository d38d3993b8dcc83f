"""Queues count what pods really get and really hold."""

import json

from tests.support import manifests
from tests.support.controller import kubesnug
from tests.support.other_webhook import OtherWebhook
from tests.support.processes import wait_for


def inject(request):
    pod, proxy = request["object"], manifests.container("proxy", "1500m")
    wanted = "mesh" in pod["metadata"].get("annotations", {}) and len(pod["spec"]["containers"]) == 1
    return [{"op": "add", "path": "/spec/containers/-", "value": proxy}] if wanted else []


def limit_range(api, namespace, **defaults):
    spec = {"limits": [{"type": "Container", **{name: {"cpu": cpu} for name, cpu in defaults.items()}}]}
    return api.create({"kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": spec}, namespace)


def test_a_limit_holds_whatever_admission_adds_and_until_pods_have_left(control_plane, api, queues, run_queues):
    api.node("node", cpu="64", memory="64Gi")
    sandbox = {"handler": "sandbox", "overhead": {"podFixed": {"cpu": "1"}}}
    api.create({"kind": "RuntimeClass", "metadata": {"name": "sandbox"}, **sandbox})
    # Each way gives a pod 2 cores.
    ways = {
        "plain": {"cpu": "2"},
        "default": {"cpu": None},
        "default-request": {"cpu": None},
        "only-a-limit": {"cpu": None, "limits": {"cpu": "2"}},
        "overhead": {"cpu": "1", "runtimeClassName": "sandbox"},
        "sidecar": {"cpu": "500m"},
    }
    teams = {name: queues.for_team(name, limit={"cpu": 4}) for name in ways}
    limit_range(api, teams["default"], default="2")
    limit_range(api, teams["only-a-limit"], defaultRequest="100m", default="3")
    changing = limit_range(api, teams["default-request"], defaultRequest="2", default="3")

    def started(name):
        return [job for job in api.list("Job", teams[name]) if not job["spec"]["suspend"]]

    with OtherWebhook(api, "pods", inject):
        run_queues("sidecar", grace="1h")  # so that nothing which starts beyond a limit is cut back
        for name, spec in ways.items():
            for number in range(4):
                job = manifests.job(f"job-{number}", **spec)
                job["spec"]["template"]["metadata"] = {"annotations": {"mesh": "on"} if name == "sidecar" else {}}
                api.create(job, teams[name])
        queues.wait_for_pods(dict.fromkeys(teams.values(), 2))
        for name in ways:
            queues.wait_for_figures(name, used="4", waiting="4")
            assert len(started(name)) == 2, name
        answer = kubesnug(control_plane.kubeconfig, "explain", "job/job-3", "-n", teams["sidecar"], "-o", "json")
        shown = json.loads(answer.stdout)
        assert (shown["why"]["reason"], shown["pods"]["each_requests"]["cpu"]) == ("AtLimit", 2)

        # There is no kubelet, so a deleted Job's pod terminates until the test removes it.
        team = teams["default-request"]
        api.patch(changing, {"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}})
        for job in started("default-request"):
            api.delete(job)
        queues.wait_for_pods({team: 0})
        queues.wait_for_figures("default-request", used="4", waiting="6")
        assert not started("default-request")
        for pod in api.list("Pod", team):
            api.delete(pod)
        queues.wait_for_figures("default-request", used="3", waiting="3")
        assert len(started("default-request")) == 1


def test_a_job_whose_dry_run_is_refused_is_sized_by_its_first_pod(api, queues, run_queues):
    api.node("node", cpu="64", memory="64Gi")
    team = queues.for_team("team", limit={"cpu": 4})
    limit_range(api, team, default="2")
    with OtherWebhook(api, "pods", lambda request: None if request["dryRun"] and request["namespace"] == team else []):
        controller = run_queues("team", grace="1h")
        job = queues.job(team, "many", 10, cpu=None)
        controller.wait_for_log("is not known until it has a pod")
        queues.wait_for_figures("team", used="4", waiting="16")
        wait_for(lambda: api.get(job)["spec"]["parallelism"] == 2, "its second pod")
        queues.wait_for_pods({team: 2})
