"""What a user can set about the dashboard and the metrics."""

from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Duration, about
from kubesnug.core.units import STEP


class DashboardSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Whether `run` serves the dashboard.")] = True
    listen: Annotated[str, about("Its HOST:PORT, in place of 127.0.0.1:8787. Beyond loopback it needs `signIn`.")] = ""
    sign_in: Annotated[bool, about("Serve HTTPS, ask for a Kubernetes token, and show what that may read.")] = False
    tls_dir: Annotated[str, about("A folder with `tls.crt` and `tls.key`, in place of a self-signed pair.")] = ""
    plain_http: Annotated[bool, about("Sign in without HTTPS, where a mesh or a sidecar encrypts.")] = False
    metrics_listen: Annotated[str, about("The HOST:PORT of `/metrics`, in place of 127.0.0.1:8788.")] = ""
    refresh: Annotated[Duration, about("How often the figures of both are worked out.")] = 15.0

    def __post_init__(self) -> None:
        if not 0 < self.refresh <= STEP:
            raise ValueError("refresh must be above 0 and at most 5m")
        if self.tls_dir and (self.plain_http or not self.sign_in):
            raise ValueError("tlsDir needs signIn, and does not go with plainHttp")
