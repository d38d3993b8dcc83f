from tests.support import manifests
from tests.support.examples import example
from tests.support.processes import wait_for


def test_the_queues_lend_take_back_and_reach_their_limit(control_plane, api, kubelet, queues, run_queues):
    api.node("node", cpu="96", memory="384Gi", extended={"nvidia.com/gpu": "2"})
    for name in ("vision", "speech", "finance", "marketing"):
        api.create({"kind": "Namespace", "metadata": {"name": name, "labels": {"kubesnug.io/enabled": "true"}}})
    control_plane.kubectl("apply", "--validate=strict", "-f", example("queues/queues.yaml"))
    run_queues("vision")

    def cores_become(**cores):
        def held(namespace):
            pods = api.list("Pod", namespace, fieldSelector="spec.nodeName!=")
            return sum(int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) for pod in pods)

        wait_for(lambda: {name: held(name) for name in cores} == cores, f"cores: {cores}", every=0.3, timeout=60)

    # Alone, it has far more than its reserved 32 cores.
    control_plane.kubectl("apply", "--validate=strict", "-f", example("queues/jobs.yaml"))
    cores_become(vision=84)

    # Research keeps two thirds, and then its teams divide that.
    queues.job("finance", "ledger", 20, cpu="4")
    cores_become(vision=64, finance=32)
    queues.job("speech", "transcripts", 10, cpu="4")
    cores_become(vision=32, speech=32, finance=32)
    pods = {name: len(api.list("Pod", "vision", labelSelector=f"job-name={name}")) for name in ("sweep", "training")}
    assert (pods["sweep"] in (0, *range(4, 17)), pods["training"] in (0, 4)) == (True, True), pods

    for job in (*api.list("Job", "vision"), *api.list("Job", "speech")):
        api.delete(job)
    cores_become(vision=0, speech=0, finance=60)
    late = queues.job("marketing", "late", cpu="2")
    device = manifests.container(limits={"nvidia.com/gpu": "1"})
    assert "nvidia.com/gpu" in queues.wait_for_event(queues.job("marketing", "gpu", containers=[device]), "NeverFits")
    queues.wait_for_figures("reporting", used="60", waiting="22")
    assert api.get(late)["spec"]["suspend"]
