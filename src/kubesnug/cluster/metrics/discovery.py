"""Which of a cluster's Services are likely to answer PromQL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class CandidateService(NamedTuple):
    namespace: str
    name: str
    ports: Sequence[tuple[str, int]]  # name and number
    labels: Mapping[str, str] = {}


class Candidate(NamedTuple):
    namespace: str
    name: str
    port: int
    scheme: str = "http"
    prefix: str = ""

    @property
    def proxy_path(self) -> str:
        target = f"{self.scheme}:{self.name}:{self.port}"
        return f"/api/v1/namespaces/{self.namespace}/services/{target}/proxy{self.prefix}"


class _KnownServer(NamedTuple):
    name: str  # a pattern for the Service's name, or for its application and component
    ports: tuple[int, ...]
    prefix: str = ""


# Stores that keep a long history come before the Prometheus that feeds them.
_PRODUCTS = (
    _KnownServer(r"thanos.*query-?frontend", (9090, 10902)),
    _KnownServer(r"thanos.*quer(y|ier)$", (9090, 10902, 9091)),
    _KnownServer(r"(mimir|cortex).*query-frontend$|^mimir$", (8080, 9009), "/prometheus"),
    _KnownServer(r"(mimir|cortex).*(gateway|nginx)$(?<!store-gateway)", (80, 8080), "/prometheus"),
    _KnownServer(r"vmselect", (8481,), "/select/0/prometheus"),
    _KnownServer(r"vmsingle|victoria-?metrics(-single)?(-server)?$", (8428, 8429)),
    _KnownServer(r"(^|-)prometheus(-server|-k8s|-service|-svc)?$", (9090, 80)),
    _KnownServer(r"prometheus-operated$", (9090,)),
)
_HELPERS = re.compile(r"exporter|alertmanager|pushgateway|adapter|grafana(?!.*mimir)|kube-state|-operator$|grpc")
_WEB_PORTS = ("web", "http-web", "http", "http-metrics", "https")


def likely_services(services: Iterable[CandidateService]) -> list[Candidate]:
    """Best first."""
    ranked = []
    for service in services:
        if _HELPERS.search(service.name):
            continue
        for rank, product in enumerate(_PRODUCTS):
            if any(re.search(product.name, name) for name in _names(service)) and (port := _port(service, product)):
                scheme = "https" if "https" in port[0] or port[1] == 443 else "http"
                ranked.append((rank, Candidate(service.namespace, service.name, port[1], scheme, product.prefix)))
                break
    return [candidate for _, candidate in sorted(ranked)]


def _names(service: CandidateService) -> list[str]:
    """Helm cuts long names short, so the labels count too."""
    application = service.labels.get("app.kubernetes.io/name") or service.labels.get("app", "")
    component = service.labels.get("app.kubernetes.io/component") or service.labels.get("component", "")
    return [service.name, f"{application}-{component}".strip("-")]


def _port(service: CandidateService, product: _KnownServer) -> tuple[str, int] | None:
    by_number = (port for number in product.ports for port in service.ports if port[1] == number)
    by_name = (port for name in _WEB_PORTS for port in service.ports if port[0] == name)
    return next(by_number, None) or next(by_name, None)
