"""An invented cluster in the shape that common Helm charts give, with no annotation for kubesnug.

It uses about 7% of its CPU. `APPS` is the plain data, and `TypicalCluster` puts it on a control plane.
"""

import math
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zlib import crc32

import numpy as np

from kubesnug.core.notation import parse_quantity
from kubesnug.core.objects import Workload
from kubesnug.core.units import DAY, GIB, HOUR, MIB, MINUTE
from tests.support import manifests, series
from tests.support.kubelet import Kubelet
from tests.support.processes import wait_for

SYSTEM, POOL = "kube-system", "eks.amazonaws.com/nodegroup"
ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
GPU = "nvidia.com/gpu"
WORKERS = 11
PRICES = {"m6i.2xlarge": 0.384, "g4dn.xlarge": 0.526}  # an hour
NODE_USE = 0.08, 600 * MIB  # outside pods
PROXY, PROXY_USE = "istio-proxy", (0.015, 55 * MIB)
RUNS = {"nightly": (DAY, 40 * MINUTE), "hourly": (HOUR, 4 * MINUTE)}  # how often, and how long


class App(NamedTuple):
    namespace: str
    name: str
    replicas: int
    cpu: str | None
    memory: str | None
    mean: tuple[float, float]  # the cores and mebibytes that its container `app` uses
    traits: str = ""
    kind: str = "Deployment"
    limit: str | None = None  # of memory

    def has(self, trait):
        return trait in self.traits.split()

    @property
    def use(self):
        """Mean cores and bytes, by container."""
        return {"app": (self.mean[0], self.mean[1] * MIB)} | ({PROXY: PROXY_USE} if self.has("mesh") else {})


_WEB, _STATEFUL = "mesh budget zones", "StatefulSet"
_TENANTS = ("tmp", "recreate volume", "min-available", *[""] * 5)
APPS = (
    App(SYSTEM, "aws-node", 0, "25m", None, (0.004, 60), kind="DaemonSet"),
    App(SYSTEM, "kube-proxy", 0, "100m", None, (0.002, 25), kind="DaemonSet"),
    App(SYSTEM, "coredns", 2, "100m", "70Mi", (0.01, 25), "critical budget", limit="170Mi"),
    App(SYSTEM, "metrics-server", 1, "100m", "200Mi", (0.01, 40), "critical tmp"),
    App(SYSTEM, "load-balancer-controller", 2, None, None, (0.005, 40), "critical"),
    App("monitoring", "node-exporter", 0, None, None, (0.003, 15), "host-path", "DaemonSet"),
    App("monitoring", "fluent-bit", 0, "200m", "256Mi", (0.015, 50), "host-path", "DaemonSet"),
    App("monitoring", "prometheus", 1, "2", "8Gi", (0.4, 4200), "volume", _STATEFUL, "8Gi"),
    App("monitoring", "grafana", 1, "250m", "512Mi", (0.02, 180), "tmp"),
    App("ingress", "ingress-nginx", 3, "1", "1Gi", (0.15, 220), "hpa hpa-memory min-available zones"),
    App("shop", "frontend", 4, "1", "1Gi", (0.22, 300), f"{_WEB} hpa argo", limit="1Gi"),
    App("shop", "checkout", 3, "1", "2Gi", (0.1, 350), f"{_WEB} hpa argo", limit="2Gi"),
    App("shop", "cart", 3, "1", "1Gi", (0.12, 200), f"{_WEB} hpa helm", limit="1Gi"),
    App("shop", "catalog", 3, "2", "2Gi", (0.3, 500), _WEB, limit="2Gi"),
    App("shop", "search", 2, "2", "6Gi", (0.25, 2100), "budget heap-in-variable", limit="6Gi"),
    App("shop", "orders", 2, "1", "4Gi", (0.08, 900), "budget heap-in-config-map", limit="4Gi"),
    App("shop", "payments", 2, "1", "2Gi", (0.06, 300), "budget guaranteed", limit="2Gi"),
    App("shop", "mailer", 2, "1", "1Gi", (0.03, 150), "budget"),
    App("data", "postgres", 2, "2", "8Gi", (0.35, 2500), "budget volume", _STATEFUL, "8Gi"),
    App("data", "redis", 3, "500m", "2Gi", (0.03, 400), "budget volume", _STATEFUL, "2Gi"),
    App("ml", "inference", 1, "2", "8Gi", (0.4, 5000), "gpu office-hours"),
    *(
        App(f"tenant-{at // 6}", f"app-{at}", 1, "500m", "512Mi", (0.002, 30 + 5 * (at % 12)), _TENANTS[at % 8])
        for at in range(24)
    ),
    *(
        App(namespace, name, 1, "750m", "1Gi", (0.06, 200), "office-hours")
        for namespace in ("dev", "preview-1", "preview-2")
        for name in ("web", "api", "worker", "admin")
    ),
    App("batch", "nightly", 0, "2", "4Gi", (1.2, 1500), kind="CronJob"),
    App("batch", "hourly", 0, "1", "1Gi", (0.2, 150), kind="CronJob"),
)


def shuffled(seed, apps=APPS):
    """In another order of creation, which gives another layout. DaemonSets come first, as on a real node."""
    order = np.random.default_rng(seed).permutation(len(apps))
    return tuple(sorted((apps[at] for at in order), key=lambda app: app.kind != "DaemonSet"))


def other_shape(seed):
    """Random apps of the same traits, and the number of workers that their requests need."""
    random, apps = np.random.default_rng(seed), [app for app in APPS if app.namespace == SYSTEM or app.has("gpu")]
    kinds = {
        (_WEB, "Deployment"): (2, 7),
        ("budget", "Deployment"): (2, 5),
        ("zones min-available", "Deployment"): (2, 4),
        ("", "Deployment"): (1, 3),
        ("tmp", "Deployment"): (1, 2),
        ("min-available zones", "Deployment"): (1, 2),
        ("budget volume", _STATEFUL): (2, 4),
        ("recreate volume", "Deployment"): (1, 2),
    }
    shares = random.dirichlet([3, 3, 1, 6, 2, 1, 1, 0.5])
    for at in range(random.integers(20, 45)):
        (traits, kind), replicas = list(kinds.items())[random.choice(len(kinds), p=shares)]
        cpu, memory = random.choice([250, 500, 1000, 2000]), random.choice([512, 1024, 2048, 4096])
        mean = cpu / 1000 * random.uniform(0.01, 0.3), memory * random.uniform(0.1, 0.5)
        sizes = f"{cpu}m", f"{memory}Mi", tuple(map(float, mean))
        apps.append(App(f"team-{at % 5}", f"app-{at}", int(random.integers(*replicas)), *sizes, traits, kind))
    cores = sum(app.replicas * (parse_quantity(app.cpu or "0") + 0.1 * app.has("mesh")) for app in apps)
    return shuffled(seed, apps), 3 * math.ceil(cores / 6 / 3)


class TypicalCluster:
    """A `with` block builds it, and waits until its pods have seemingly run for three weeks.

    `prefix` begins the names of namespaces, nodes and kube-system's workloads.
    With a `pool`, the nodes carry that label and all pods select it, so a twin can stand beside it.
    The mesh's proxy is in the templates, as nothing injects it here. CronJobs have a history, but never run.
    """

    def __init__(self, api, prefix="", *, enrolled=False, pool=None, apps=APPS, workers=WORKERS):
        self.prefix, self.enrolled, self.pool = prefix, enrolled, pool
        self.apps = {self.name_of(app): app for app in apps}  # by namespace and name in the cluster
        self.nodes = [f"{prefix}node-{at}" for at in range(workers)] + [f"{prefix}gpu-0"]
        self.namespaces = sorted({namespace for namespace, _ in self.apps} - {SYSTEM})
        self._api, self._in_system = api, []

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        """`KubeApi.clean` removes the rest."""
        for thing in self._in_system:
            self._api.delete(thing)

    def name_of(self, app):
        if app.namespace == SYSTEM:
            return SYSTEM, self.prefix + app.name
        return self.prefix + app.namespace, app.name

    def app_of(self, pod):
        return self.apps.get((pod["metadata"]["namespace"], pod["metadata"].get("labels", {}).get("app")))

    def pods(self):
        return [pod for pod in self._api.list("Pod") if self.app_of(pod)]

    def bound_pods(self):
        return [pod for pod in self.pods() if "nodeName" in pod["spec"]]

    def node(self, name, zone):
        """The manifest of one of its nodes, or of one more."""
        gpu = name == self.nodes[-1]
        labels = {"node.kubernetes.io/instance-type": list(PRICES)[gpu], POOL: self.pool or "default", ZONE: zone}
        labels |= {"topology.kubernetes.io/region": "us-east-1", "eks.amazonaws.com/capacityType": "ON_DEMAND"}
        labels |= {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        if not gpu:
            return manifests.node(name, "7910m", "30560Mi", pods=58, labels=labels)
        taints = [{"key": GPU, "value": "true", "effect": "NoSchedule"}]
        return manifests.node(name, "3920m", "14700Mi", pods=29, labels=labels, extended={GPU: "1"}, taints=taints)

    def measure(self, metrics_api, cpu_factor=1.0, pods=None):
        """Report each bound pod's mean use, and its nodes' sums."""
        totals = defaultdict(lambda: np.array(NODE_USE), {name: np.array(NODE_USE) for name in self.nodes})
        for pod in (each for each in pods or self.pods() if "nodeName" in each["spec"] and self.app_of(each)):
            use = self.app_of(pod).use
            cpu, memory = np.sum(list(use.values()), axis=0) * (cpu_factor, 1)
            metrics_api.set_pod(pod, cpu, memory, shares={name: each[1] / memory for name, each in use.items()})
            totals[pod["spec"]["nodeName"]] += cpu, memory
        for name, total in totals.items():
            metrics_api.set_node(name, *total)

    def mean_use(self):
        """Of one pod, by workload."""
        return {
            Workload(namespace, app.kind, name): tuple(map(sum, zip(*app.use.values(), strict=True)))
            for (namespace, name), app in self.apps.items()
        }

    def history(self, days=8, every=2 * MINUTE, until=None):
        """Series for `Prometheus.write`: today's pods on today's nodes, the CronJobs' runs, and the nodes' sums."""
        until = until or time.time()
        times = series.scrapes(until - days * DAY, until, every)
        times += until - times[-1]
        totals = defaultdict(lambda: np.outer(NODE_USE, np.ones(len(times))))
        for pod in self.bound_pods():
            meta, node, app = pod["metadata"], pod["spec"]["nodeName"], self.app_of(pod)
            for name in app.use:
                use = use_at(app, name, times, replica=meta["name"])
                totals[node] += use
                yield from series.container(
                    meta["name"], times, *use, name=name, namespace=meta["namespace"], node=node
                )
        for (namespace, name), app in self.apps.items():
            period, length = RUNS[app.name] if app.kind == "CronJob" else (0, 0)
            for start in np.arange(times[0] // period + 1, times[-1] // period) * period if period else ():
                run, job = series.scrapes(start, start + length), f"{name}-{start // 60:.0f}"
                pod = f"{job}-{series.generated(job)}"
                yield from series.container(pod, run, *app.use["app"], namespace=namespace, node=self.nodes[0])
                yield from series.owned(pod, run, ("Job", job), ("CronJob", name), namespace=namespace)
        for node, (cpu, memory) in totals.items():
            yield from series.root_cgroup(node, times, cpu, memory)

    def _build(self):
        api = self._api
        for at, name in enumerate(self.nodes):
            api.create(self.node(name, ZONES[at % len(ZONES)]))
        for name in self.namespaces:
            labels = {"kubesnug.io/enabled": "true"} if self.enrolled else {}
            api.create({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        for (namespace, name), app in self.apps.items():
            made = [api.create(each, namespace) for each in self._objects(app)]
            self._in_system += made * (namespace == SYSTEM)
            if app.has("hpa"):
                api.call("POST", f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers", _hpa(app))
            for at in range(app.replicas if app.has("volume") else 0):
                self._volume(namespace, f"data-{name}-{at}", ZONES[(at + crc32(app.name.encode())) % len(ZONES)])
        count = sum(len(self.nodes) if app.kind == "DaemonSet" else app.replicas for app in self.apps.values())
        wait_for(lambda: len(self.bound_pods()) == count, "pods", every=0.5, timeout=180)
        for pod in self.pods():
            Kubelet(api).start(pod, at=datetime.now(UTC) - timedelta(weeks=3))

    def _objects(self, app):
        name = self.name_of(app)[1]
        pod, selector = self.pod_spec(app), {"selector": {"matchLabels": {"app": name}}}
        if app.has("heap-in-config-map"):
            yield {"kind": "ConfigMap", "metadata": {"name": name}, "data": {"JAVA_OPTS": "-Xmx3g"}}
        if app.has("budget") or app.has("min-available"):
            budget = {"maxUnavailable" if app.has("budget") else "minAvailable": 1}
            yield {"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": selector | budget}
        if app.kind == "CronJob":
            template = {"metadata": {"labels": {"app": name}}, "spec": pod | {"restartPolicy": "Never"}}
            spec = {"schedule": "0 0 30 2 *", "jobTemplate": {"spec": {"template": template}}}
            yield {"kind": "CronJob", "metadata": {"name": name}, "spec": spec}
            return
        fields = {} if app.kind == "DaemonSet" else {"replicas": app.replicas}
        if app.kind == _STATEFUL:
            claim = {"metadata": {"name": "data"}, "spec": _CLAIM}
            fields |= {"podManagementPolicy": "Parallel", "serviceName": name, "volumeClaimTemplates": [claim]}
        if app.has("recreate"):
            fields["strategy"] = {"type": "Recreate"}
        yield manifests.controller(app.kind, name, fields=fields, **pod)

    def pod_spec(self, app):
        name = self.name_of(app)[1]
        limits = {"memory": app.limit, "cpu": app.has("guaranteed") and app.cpu, GPU: app.has("gpu") and "1"}
        limits = {resource: amount for resource, amount in limits.items() if amount}
        main = manifests.container("app", app.cpu, app.memory, limits=limits, image=f"example.test/{app.name}:1")
        if app.has("heap-in-variable"):
            main["env"] = [{"name": "JAVA_OPTS", "value": "-Xmx4g"}]
        if app.has("heap-in-config-map"):
            main["envFrom"] = [{"configMapRef": {"name": name}}]
        spec = {"containers": [main], "volumes": [], "nodeSelector": {POOL: self.pool} if self.pool else {}}
        for trait, path, volume in (
            ("tmp", "/tmp", {"emptyDir": {}}),
            ("host-path", "/host", {"hostPath": {"path": "/var/log"}}),
            ("recreate", "/data", {"persistentVolumeClaim": {"claimName": f"data-{name}-0"}}),
        ):
            if app.has(trait):
                spec["volumes"].append({"name": trait, **volume})
                main["volumeMounts"] = [{"name": trait, "mountPath": path}]
        if app.has("mesh"):
            media = {"istio-envoy": {"medium": "Memory"}, "istio-data": {}, "workload-socket": {}}
            spec["volumes"] += [{"name": volume, "emptyDir": medium} for volume, medium in media.items()]
            mounts = [{"name": volume, "mountPath": f"/var/run/{volume}"} for volume in media]
            proxy = {"limits": {"cpu": "2", "memory": "1Gi"}, "image": "example.test/proxyv2:1", "volumeMounts": mounts}
            spec["containers"].append(manifests.container(PROXY, **proxy))
        own = {"labelSelector": {"matchLabels": {"app": name}}}
        if app.replicas > 1:
            apart = [{"weight": 100, "podAffinityTerm": {"topologyKey": HOSTNAME, **own}}]
            spec["affinity"] = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}}
        if app.has("zones"):
            spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", **own}
            spec["topologySpreadConstraints"] = [spread]
        if app.has("critical"):
            spec["priorityClassName"] = "system-cluster-critical"
        if app.kind == "DaemonSet" or app.has("gpu"):
            spec["tolerations"] = [{"operator": "Exists", **({"key": GPU} if app.has("gpu") else {})}]
        return spec

    def _volume(self, namespace, claim, zone):
        spec = {"accessModes": _CLAIM["accessModes"], "storageClassName": "", "capacity": {"storage": GIB}}
        spec |= {"claimRef": {"namespace": namespace, "name": claim}, "local": {"path": "/data"}}
        spec["nodeAffinity"] = {"required": manifests.node_terms(ZONE, "In", zone)}
        self._api.create({"kind": "PersistentVolume", "metadata": {"name": f"{namespace}-{claim}"}, "spec": spec})
        manifest = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": _CLAIM}
        # A StatefulSet may have made it already.
        self._api.call("POST", f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", manifest, conflict_ok=True)


_CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": GIB}}}


def use_at(app, container, times, replica=""):
    """[resource, time] around the mean: a daily wave, or office hours, with noise."""
    random, hour = np.random.default_rng(crc32(f"{app.name}/{container}/{replica}".encode())), times % DAY / HOUR
    wave = np.sin((hour - 8) / 24 * 2 * np.pi)
    busy = np.where((hour >= 8) & (hour < 18), 2.26, 0.1) if app.has("office-hours") else 1 + 0.4 * wave
    cpu, memory = app.use[container]
    noise = random.normal(size=(2, len(times)))
    return np.array([cpu * busy * np.exp(0.15 * noise[0]), memory * (1 + 0.03 * wave + 0.005 * noise[1])])


def _hpa(app):
    target = {"type": "Utilization", "averageUtilization": 70}
    resources = ("cpu", "memory") if app.has("hpa-memory") else ("cpu",)
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": app.name},
        "minReplicas": app.replicas,
        "maxReplicas": 4 * app.replicas,
        "metrics": [{"type": "Resource", "resource": {"name": name, "target": target}} for name in resources],
    }
    meta = {"name": app.name}
    if app.has("argo"):
        tracking = f"shop:autoscaling/HorizontalPodAutoscaler:{app.namespace}/{app.name}"
        meta["annotations"] = {"argocd.argoproj.io/tracking-id": tracking}
    if app.has("helm"):
        meta["labels"] = {"app.kubernetes.io/managed-by": "Helm"}
        meta["annotations"] = {"meta.helm.sh/release-name": app.name, "meta.helm.sh/release-namespace": app.namespace}
    return {"metadata": meta, "spec": spec}
