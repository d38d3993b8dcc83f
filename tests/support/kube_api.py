"""The tests' own view of a cluster: plain dictionaries over HTTP, sharing no code with the product's client."""

import itertools

import requests

from tests.support import manifests
from tests.support.processes import wait_for
from tests.support.watched_pods import WatchedPods

# Kinds in the order in which `clean` removes them: owners before what they would make again.
NAMESPACED = {
    "HorizontalPodAutoscaler": "autoscaling/v2/horizontalpodautoscalers",
    "CronJob": "batch/v1/cronjobs",
    "Deployment": "apps/v1/deployments",
    "StatefulSet": "apps/v1/statefulsets",
    "DaemonSet": "apps/v1/daemonsets",
    "ReplicaSet": "apps/v1/replicasets",
    "Job": "batch/v1/jobs",
    "Pod": "v1/pods",
    "PersistentVolumeClaim": "v1/persistentvolumeclaims",
    "PodDisruptionBudget": "policy/v1/poddisruptionbudgets",
    "ConfigMap": "v1/configmaps",
    "Lease": "coordination.k8s.io/v1/leases",
    "LimitRange": "v1/limitranges",
    "ResourceQuota": "v1/resourcequotas",
    "Secret": "v1/secrets",
    "Event": "v1/events",
    "Service": "v1/services",
    "EndpointSlice": "discovery.k8s.io/v1/endpointslices",
    "NetworkPolicy": "networking.k8s.io/v1/networkpolicies",
    "ServiceAccount": "v1/serviceaccounts",
    "Role": "rbac.authorization.k8s.io/v1/roles",
    "RoleBinding": "rbac.authorization.k8s.io/v1/rolebindings",
}
CLUSTER_WIDE = {
    "Namespace": "v1/namespaces",
    "Node": "v1/nodes",
    "PersistentVolume": "v1/persistentvolumes",
    "CSINode": "storage.k8s.io/v1/csinodes",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1/customresourcedefinitions",
    "RuntimeClass": "node.k8s.io/v1/runtimeclasses",
    "APIService": "apiregistration.k8s.io/v1/apiservices",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
    "ClusterRole": "rbac.authorization.k8s.io/v1/clusterroles",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1/clusterrolebindings",
}
ENROLLED = {"kubesnug.io/enabled": "true"}
PROBE = {"kind": "Namespace", "metadata": {"name": "probe"}}
JSON, MERGE = "application/json", "application/merge-patch+json"
AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


class KubeApi:
    """An object is named by any dictionary with its `kind` and `metadata`, such as one that a method returned."""

    def __init__(self, url, certificate, token):
        self.url = url
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(certificate)
        self.session.headers["Authorization"] = f"Bearer {token}"
        self.watch = WatchedPods(url, self.session)
        self._made = []  # cluster-wide objects, for `clean`
        self._serial = itertools.count(1)

    def call(self, method, path, body=None, *, content_type=JSON, missing_ok=False, conflict_ok=False, **query):
        headers = {"Content-Type": content_type}
        answer = self.session.request(method, self.url + path, json=body, params=query, headers=headers, timeout=60)
        if {404: missing_ok, 409: conflict_ok}.get(answer.status_code):
            return None
        assert answer.ok, f"{method} {path}: {answer.status_code} {answer.text}"
        found = answer.json()
        if found.get("kind") in ("Pod", "PodList"):
            for pod in found.get("items", [found]):
                self.watch.note(pod)
        return found

    def create(self, manifest, namespace=None, **query):
        version = _version_and_plural(manifest["kind"])[0]
        made = self.call("POST", _path(manifest["kind"], namespace), {"apiVersion": version, **manifest}, **query)
        if namespace is None:
            self._made.append(made)
        return made

    def get(self, thing):
        """The object as it is now, or None if it is gone."""
        return self.call("GET", _path_of(thing), missing_ok=True)

    def list(self, kind, namespace=None, **query):
        return [{"kind": kind, **item} for item in self.call("GET", _path(kind, namespace), **query)["items"]]

    def watched_pods(self, namespace=None, *, bound=False):
        """For stand-ins, which must not change them. They are no older than any pod that a method has returned."""
        return [
            pod
            for pod in self.watch.list()
            if namespace in (None, pod["metadata"]["namespace"]) and ("nodeName" in pod["spec"] or not bound)
        ]

    def patch(self, thing, changes, subresource="", **options):
        """A strategic merge, as `kubectl patch` makes."""
        path = f"{_path_of(thing)}/{subresource}".rstrip("/")
        return self.call("PATCH", path, changes, content_type="application/strategic-merge-patch+json", **options)

    def delete(self, thing, *, graceful=False):
        """Given a uid, it spares a successor of the same name."""
        options = {"preconditions": {"uid": thing["metadata"].get("uid")}, **({} if graceful else AT_ONCE)}
        self.call("DELETE", _path_of(thing), options, missing_ok=True, conflict_ok=True)

    def try_eviction(self, meta):
        """The answer to a dry run."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": meta["name"]}}
        url = f"{self.url}{_path('Pod', meta['namespace'])}/{meta['name']}/eviction?dryRun=All"
        return self.session.post(url, json=body, timeout=60)

    def namespace(self, *, enrolled=False, labels=None) -> str:
        """Make a namespace with a name not used before, and return the name."""
        labels = {**(labels or {}), **(ENROLLED if enrolled else {})}
        name = f"shop-{next(self._serial)}"
        self.create({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return name

    def probe_namespace(self) -> str:
        """For dry runs. It is enrolled until `clean`, and then stays, which is quicker than to delete it."""
        self.call("POST", _path("Namespace"), PROBE, conflict_ok=True)
        self.patch(PROBE, {"metadata": {"labels": ENROLLED}})
        return PROBE["metadata"]["name"]

    def node(self, name, **fields):
        return self.create(manifests.node(name, **fields))

    def pod(self, namespace, name, **fields):
        return self.create(manifests.pod(name, **fields), namespace)

    def grant(self, user, *rules):
        """Let a user do things everywhere. A rule is (API group, resources, verbs), the last two space-separated."""
        meta = {"name": f"{user}-{next(self._serial)}"}
        rules = [
            {"apiGroups": [group], "resources": kinds.split(), "verbs": may.split()} for group, kinds, may in rules
        ]
        self.create({"kind": "ClusterRole", "metadata": meta, "rules": rules})
        binding = {"roleRef": {"kind": "ClusterRole", **meta}, "subjects": [{"kind": "User", "name": user}]}
        self.create({"kind": "ClusterRoleBinding", "metadata": meta, **binding})

    def node_of(self, pod) -> str:
        """Wait until the pod is bound."""
        return wait_for(lambda: self.get(pod)["spec"].get("nodeName"), f"a node for {pod['metadata']['name']}")

    def bound_pods(self, namespace, count, **query):
        """Wait until this many pods of the namespace are bound."""

        def enough():
            pods = [pod for pod in self.list("Pod", namespace, **query) if "nodeName" in pod["spec"]]
            return pods if len(pods) >= count else None

        return wait_for(enough, f"{count} bound pods in {namespace}", every=0.1)

    def events(self, pod, source="kubesnug"):
        selector = f"involvedObject.uid={pod['metadata']['uid']},source={source}"
        return self.list("Event", pod["metadata"]["namespace"], fieldSelector=selector)

    def clean(self):
        """Remove what tests made. It does the namespace controller's work, for the kinds that tests use."""
        made, self._made = self._made, []
        self.call("DELETE", _path("MutatingWebhookConfiguration"))
        self.patch(PROBE, {"metadata": {"labels": dict.fromkeys(ENROLLED)}}, missing_ok=True)
        for thing in made:
            self.delete(thing)
        namespaces = [thing["metadata"]["name"] for thing in made if thing["kind"] == "Namespace"]
        definitions = [each["spec"] for each in self.list("CustomResourceDefinition")] if namespaces else []
        for namespace in namespaces:
            for spec in (each for each in definitions if each["scope"] == "Namespaced"):
                version = next(each["name"] for each in spec["versions"] if each["served"])
                self._delete_all(f"/apis/{spec['group']}/{version}/namespaces/{namespace}/{spec['names']['plural']}")
            for kind in NAMESPACED:
                self._delete_all(_path(kind, namespace))
        # A pause or a Lease that is left there would reach whichever test the worker runs next.
        for thing in (*self.list("ConfigMap", "kube-system"), *self.list("Lease", "kube-system")):
            if thing["metadata"]["name"].startswith("kubesnug"):
                self.delete(thing)

        def no_pods_left():
            pods = self.list("Pod")
            for pod in pods:
                self.patch(pod, {"metadata": {"finalizers": None}}, missing_ok=True)
                self.delete(pod)
            return not pods

        wait_for(no_pods_left, "the last test's pods to go")
        for name in namespaces:
            self.call("PUT", f"{_path('Namespace')}/{name}/finalize", {"metadata": {"name": name}}, missing_ok=True)

    def _delete_all(self, path):
        deleted = self.call("DELETE", path, AT_ONCE, missing_ok=True) or {}
        for meta in (each["metadata"] for each in deleted.get("items", [])):
            if meta.get("finalizers"):
                freed = {"metadata": {"finalizers": None}}
                self.call("PATCH", f"{path}/{meta['name']}", freed, content_type=MERGE, missing_ok=True)


def _version_and_plural(kind):
    return (NAMESPACED | CLUSTER_WIDE)[kind].rsplit("/", 1)


def _path(kind, namespace=None):
    version, plural = _version_and_plural(kind)
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def _path_of(thing):
    return f"{_path(thing['kind'], thing['metadata'].get('namespace'))}/{thing['metadata']['name']}"
