"""Small seeded clusters drawn from few labels, so that rules often meet."""

import random

from kubesnug.core.constraints import Constraints, HostPort, NodeTerm, PodTerm, Requirement, Spread, Taint, Toleration
from kubesnug.core.objects import Container
from tests.support.builders import make_node, make_pod

NAMESPACES = {"shop": {"team": "a"}, "bank": {"team": "b"}, "lab": {}}
NODE_LABELS = {"zone": ["a", "b", ""], "rack": ["1", "2", "10"]}
POD_LABELS = {"app": ["web", "db"], "tier": ["x", "y"]}
KEYS = ["zone", "rack", "kubernetes.io/hostname"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]


class Draw(random.Random):
    def some(self, make, chance=0.2):
        return tuple(make() for _ in range(self.randint(1, 2))) if self.random() < chance else ()

    def labels(self, choices):
        return {key: self.choice(values) for key, values in choices.items() if self.random() < 0.85}

    def requirement(self, choices):
        key = self.choice(list(choices))
        operator = self.choice(["In", "In", "In", "NotIn", "Exists", "DoesNotExist", *["Gt", "Lt"] * (key == "rack")])
        count = {"In": self.choice([1, 1, 2]), "NotIn": self.randint(1, 2), "Gt": 1, "Lt": 1}.get(operator, 0)
        return Requirement(key, operator, tuple(self.sample(choices[key], count)))

    def selector(self):
        return None if self.random() < 0.05 else self.some(lambda: self.requirement(POD_LABELS), 0.9)

    def node_term(self, weight=0):
        name = Requirement("metadata.name", self.choice(["In", "NotIn"]), (f"n{self.randrange(4)}",))
        return NodeTerm(self.some(lambda: self.requirement(NODE_LABELS), 0.8), self.some(lambda: name), weight)

    def pod_term(self, namespace, weight=0):
        by_label = (Requirement("team", self.choice(["In", "NotIn"]), ("a",)),)
        scopes = [*[((namespace,), None)] * 4, (("shop", "lab"), None), ((), ()), ((), by_label), (("lab",), by_label)]
        return PodTerm(self.choice(KEYS), self.selector(), *self.choice(scopes), weight)

    def spread(self):
        coins = [self.random() < 0.6 for _ in range(3)]
        max_skew, min_domains = self.choice([1, 1, 2]), self.choice([1, 1, 3])
        return Spread(self.choice(KEYS), self.selector(), max_skew, coins[0], min_domains, coins[1], coins[2])

    def toleration(self):
        key, effect = self.choice(["", "gpu", "spot", "node.kubernetes.io/unschedulable"]), self.choice(["", *EFFECTS])
        return (
            Toleration(key, "Equal", "1", effect)
            if key and self.random() < 0.5
            else Toleration(key, "Exists", "", effect)
        )

    def port(self):
        addresses = ["0.0.0.0", "10.0.0.1", "10.0.0.2"]
        return HostPort(self.choice([80, 143]), self.choice(["TCP", "UDP"]), self.choice(addresses))

    def constraints(self, namespace):
        return Constraints(
            node_selector=self.some(lambda: self.requirement(NODE_LABELS), 0.1),
            node_affinity=self.some(self.node_term) or None,
            volume_affinity=self.some(lambda: self.some(self.node_term, 1), 0.1),
            tolerations=self.some(self.toleration, 0.4),
            affinity=self.some(lambda: self.pod_term(namespace), 0.3),
            anti_affinity=self.some(lambda: self.pod_term(namespace), 0.1),
            spread=self.some(self.spread, 0.6),
            host_ports=self.some(self.port),
            preferred_nodes=self.some(lambda: self.node_term(self.randint(1, 100))),
            preferred_pods=self.some(lambda: self.pod_term(namespace, self.choice([-70, -1, 1, 30]))),
        )

    def node(self, name):
        return make_node(
            name,
            labels=self.labels(NODE_LABELS),
            taints=self.some(lambda: Taint(self.choice(["gpu", "spot"]), self.choice(EFFECTS), self.choice("12"))),
            extended=self.choice([{}, {"example.com/gpu": 2.0}]),
            cordoned=self.random() < 0.1,
            ready=self.random() < 0.95,
        )

    def template(self):
        namespace = self.choice(["shop", "shop", "shop", "shop", "bank", "lab"])
        requests = {"example.com/gpu": 1.0} if self.random() < 0.15 else {}
        return {
            "namespace": namespace,
            "constraints": self.constraints(namespace),
            "containers": (Container("app", self.choice(["", "web:1", "db:2"]), requests=requests),),
            "labels": self.labels(POD_LABELS),
        }

    def pod(self, name, templates, **fields):
        """A replica of one of the templates; some have a label of their own, like a StatefulSet's."""
        template = self.choice(templates)
        labels = template["labels"] | self.choice([{}, {"name": name}])
        return make_pod(name, **template | {"labels": labels}, **fields)
