"""Which cluster to talk to and as whom, in kubectl's terms."""

from pathlib import Path

from msgspec import Struct

REQUEST_TIMEOUT = 30.0


class Access(Struct, frozen=True, kw_only=True):
    kubeconfig: Path | None = None  # by default $KUBECONFIG, ~/.kube/config, then the pod's service account
    context: str | None = None
    cluster: str | None = None
    user: str | None = None
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()
    request_timeout: float = REQUEST_TIMEOUT
