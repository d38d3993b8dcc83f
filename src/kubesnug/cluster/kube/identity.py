"""Who we are to the API server, and what we may do."""

from typing import NamedTuple

from kubesnug.cluster.kube.client import Kube, decode
from kubesnug.cluster.kube.schema import Part

_ACCOUNT = "system:serviceaccount:"


class Right(NamedTuple):
    verb: str
    resource: str  # PLURAL[.GROUP][/SUBRESOURCE]
    namespace: str = ""  # all, if empty
    name: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.verb, self.resource, self.name, self.namespace and f"in {self.namespace}"]))


class _User(Part, frozen=True):
    username: str = ""


class _SelfReviewStatus(Part, frozen=True):
    allowed: bool = False
    user_info: _User = _User()


class _SelfReview(Part, frozen=True):
    status: _SelfReviewStatus


async def may(kube: Kube, right: Right) -> bool:
    kind, _, subresource = right.resource.partition("/")
    plural, _, group = kind.partition(".")
    asked = {**right._asdict(), "group": group, "resource": plural, "subresource": subresource}
    body = {"spec": {"resourceAttributes": asked}}
    return (await _review(kube, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body)).allowed


async def own_namespace(kube: Kube) -> str | None:
    """That of our ServiceAccount, if we are one."""
    name = (await _review(kube, "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})).user_info.username
    return name.removeprefix(_ACCOUNT).partition(":")[0] if name.startswith(_ACCOUNT) else None


async def _review(kube: Kube, path: str, body: object) -> _SelfReviewStatus:
    return decode(await kube.send("POST", path, body), _SelfReview, path).status
