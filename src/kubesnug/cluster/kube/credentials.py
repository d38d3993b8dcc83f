"""Turns a kubeconfig or a pod's service account into what a request needs. Blocks, as it may run a sign-in plugin."""

import math
import os
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import requests.utils
import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, incluster_config, kube_config
from msgspec.structs import replace
from yarl import URL

from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.metrics.endpoint import is_loopback
from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote

# Token and certificate files are replaced in place, with no notice.
REREAD_AFTER = 60.0
RENEW_EARLY = 10.0
# The loader checks no types, so a malformed kubeconfig fails in any of these ways.
_MALFORMED = (AttributeError, TypeError, ValueError)


class Credentials(NamedTuple):
    server: str
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    namespace: str  # the context's, or the pod's own
    renew_at: float
    context: str | None = None
    in_cluster: bool = False

    def __repr__(self) -> str:
        return f"Credentials({self.server})"

    @property
    def due(self) -> bool:
        """They expire in real time, whatever clock the controller has."""
        return SYSTEM_CLOCK.now() >= self.renew_at


def load_credentials(access: Access) -> Credentials:
    paths = str(access.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        files = kube_config.KubeConfigMerger(paths)
        if files.config is not None:
            return _from_kubeconfig(files, access)
        if access.kubeconfig or access.context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise InputError(paths, "no such file; name a kubeconfig with --kubeconfig or KUBECONFIG")
        paths = "the pod's service account"
        return _from_service_account(access)
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, which may hold a secret
        place = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(paths, f"not valid YAML: {error.problem}", place) from None
    except ssl.SSLError as error:
        raise InputError(paths, f"a certificate or key is unusable: {error.reason or error}") from None
    except ConfigException as error:  # it ends with the whole entry, token and all, where one lacks a key
        raise InputError(paths, str(error).partition("/{")[0]) from None
    except OSError as error:
        raise InputError(paths, str(error)) from None
    except KeyError as error:
        raise InputError(paths, f"not a valid kubeconfig: an entry lacks the key {error}") from None
    except (yaml.YAMLError, *_MALFORMED):
        raise InputError(
            paths, "not a valid kubeconfig: a value is empty, wrongly encoded or of another type"
        ) from None


def renew_credentials(access: Access, old: Credentials) -> Credentials:
    """Neither `kubectl config use-context` nor a kubeconfig that is written anew moves us to another cluster."""
    new = load_credentials(replace(access, context=old.context))
    if new.server != old.server:
        raise InputError("the kubeconfig", "it now names another server; start kubesnug again to use that one")
    return new


def _from_kubeconfig(files: Any, access: Access) -> Credentials:
    name, context = _choose_context(files, access)
    cluster = _entry(files, "cluster", context.get("cluster", ""))
    user = _entry(files, "user", context["user"]) if context.get("user") else {}
    if not cluster.get("server"):
        raise ConfigException(f"the cluster {quote(context['cluster'])} has no server")
    # Only the merged view gains this context, so a refreshed token is saved without it.
    files.config.value["contexts"] = [{"name": "chosen", "context": context}]
    loader = kube_config.KubeConfigLoader(
        files.config, "chosen", config_base_path=None, config_persister=files.save_changes
    )
    config = Configuration(host=cluster["server"])
    loader.load_and_set(config)
    if "exec" in user and not (config.api_key or config.cert_file):  # the loader logs the cause and goes on
        raise ConfigException(f"the sign-in plugin {quote(user['exec']['command'])} gave no credentials")
    if expiry := getattr(loader, "expiry", None):
        renew_at = expiry.timestamp() - RENEW_EARLY
    else:
        renew_at = math.inf if "exec" in user else SYSTEM_CLOCK.now() + REREAD_AFTER
    headers = _headers(config, access.as_user or user.get("as"), access.as_groups or user.get("as-groups", ()))
    proxy = _proxy(config.host, cluster.get("proxy-url"))
    namespace = context.get("namespace") or "default"
    return Credentials(config.host, headers, _tls(config), config.tls_server_name, proxy, namespace, renew_at, name)


def _choose_context(files: Any, access: Access) -> tuple[str | None, dict[str, str]]:
    # As in kubectl, the first file to name a current context wins.
    named = (access.context, *(config.get("current-context") for config in files.config_files.values()))
    name = next(filter(None, named), None)
    if name is None and not access.cluster:
        raise ConfigException("has no current context; name one with --context")
    overrides = {key: value for key, value in {"cluster": access.cluster, "user": access.user}.items() if value}
    return name, (_entry(files, "context", name) if name else {}) | overrides


def _entry(files: Any, kind: str, name: str) -> dict[str, Any]:
    entries = {node.value["name"]: node.value[kind] or {} for node in files.config.value[f"{kind}s"]}
    if name not in entries:
        raise ConfigException(f"has no {kind} {quote(name)}; it has {', '.join(map(quote, entries)) or 'none'}")
    return dict(entries[name])


def _from_service_account(access: Access) -> Credentials:
    config = Configuration()
    incluster_config.load_incluster_config(config)
    namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    headers, proxy = _headers(config, access.as_user, access.as_groups), _proxy(config.host, None)
    renew_at = SYSTEM_CLOCK.now() + REREAD_AFTER
    return Credentials(config.host, headers, _tls(config), None, proxy, namespace, renew_at, in_cluster=True)


def _headers(config: Any, as_user: str | None, as_groups: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    if as_groups and not as_user:
        raise InputError("--as-group", "needs --as")
    headers = [("Authorization", token.strip()) for token in config.api_key.values()]
    headers += [("Impersonate-User", as_user)] if as_user else []
    headers += [("Impersonate-Group", group) for group in as_groups]
    for name, value in headers:
        if not value.isprintable():
            raise ConfigException(f"the value for the {name} header holds a control character")
    return tuple(headers)


def _proxy(server: str, configured: str | None) -> str | None:
    """As in kubectl, the environment's proxy is not for loopback, and ALL_PROXY does not count."""
    proxy, url = configured, URL(server)
    if not (proxy or is_loopback(url)):
        proxy = requests.utils.get_environ_proxies(server).get(url.scheme)
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    if proxy and proxy.startswith("socks"):
        raise ConfigException("SOCKS proxies are not supported; use an HTTP proxy or `kubectl proxy`")
    return proxy


def _tls(config: Any) -> ssl.SSLContext:
    files = config.ssl_ca_cert, config.cert_file, config.key_file
    return _tls_context(*files, config.verify_ssl, tuple(Path(file).stat().st_mtime_ns for file in files if file))


@lru_cache(maxsize=4)  # connections are pooled by context, so unchanged files keep theirs
def _tls_context(ca: str | None, cert: str | None, key: str | None, verify: bool, _stamps: object) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' certificates fail it, and kubectl takes them
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a cluster's authority may be an intermediate one
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if cert:
        context.load_cert_chain(cert, key)
    return context
