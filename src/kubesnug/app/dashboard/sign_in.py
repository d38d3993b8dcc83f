"""Who holds a Kubernetes token, and what they may see. The API server decides both."""

import asyncio
import secrets
from collections.abc import Callable, Collection
from typing import TypeVar

from msgspec import field

from kubesnug.app.dashboard.overview import Viewer
from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.cluster.kube.client import Kube, decode
from kubesnug.cluster.kube.schema import Part
from kubesnug.cluster.tasks import all_of
from kubesnug.core.units import HOUR, MINUTE

Value = TypeVar("Value")

TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
ANSWER_LASTS = MINUTE
SESSION_LASTS = 12 * HOUR
MOST_KEPT = 1000
# The controller uses the same client, and must keep most of its connections.
IN_FLIGHT = 8


class _UserInfo(Part, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = field(default_factory=dict)


class _TokenStatus(Part, frozen=True):
    authenticated: bool = False
    user: _UserInfo = field(default_factory=_UserInfo)
    allowed: bool = False


class _TokenReview(Part, frozen=True):
    status: _TokenStatus = field(default_factory=_TokenStatus)


class SignIn:
    """A browser keeps only a session's random name: cookies go to every port of a host, and a token must not."""

    def __init__(
        self, kube: Kube, namespaces: Callable[[], Collection[str]], clock: Callable[[], float] = SYSTEM_CLOCK.monotonic
    ) -> None:
        self._kube, self._namespaces, self._clock = kube, namespaces, clock
        self._viewers: dict[str, tuple[Viewer, float]] = {}  # by token
        self._tokens: dict[str, tuple[str, float]] = {}  # by session
        self._slots = asyncio.Semaphore(IN_FLIGHT)

    async def viewer(self, token: str) -> Viewer | None:
        if known := self._recall(self._viewers, token):
            return known
        if not (token and token.isascii()):
            return None
        status = await self._ask(TOKEN_REVIEWS, {"token": token})
        if not status.authenticated:
            return None
        user, readable = status.user, None
        if not await self._may_list(user, "pods"):
            names = list(self._namespaces())
            answers = await all_of(self._may_list(user, "pods", name) for name in names)
            readable = frozenset(name for name, allowed in zip(names, answers, strict=True) if allowed)
        viewer = Viewer(user.username, readable, await self._may_list(user, "nodes"))
        self._keep(self._viewers, token, viewer, ANSWER_LASTS)
        return viewer

    def open_session(self, token: str) -> str:
        self._keep(self._tokens, session := secrets.token_urlsafe(), token, SESSION_LASTS)
        return session

    def close_session(self, session: str) -> None:
        self._tokens.pop(session, None)

    def token_of(self, session: str) -> str:
        return self._recall(self._tokens, session) or ""

    async def _may_list(self, user: _UserInfo, resource: str, namespace: str = "") -> bool:
        who = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        what = {"verb": "list", "resource": resource, "namespace": namespace}
        return (await self._ask(ACCESS_REVIEWS, {**who, "resourceAttributes": what})).allowed

    async def _ask(self, path: str, spec: object) -> _TokenStatus:
        """A review stores nothing, so it is sent in a dry run and in a pause too."""
        async with self._slots:
            return decode(await self._kube.send("POST", path, {"spec": spec}), _TokenReview, path).status

    def _recall(self, kept: dict[str, tuple[Value, float]], key: str) -> Value | None:
        value, until = kept.get(key, (None, 0.0))
        return value if self._clock() < until else None

    def _keep(self, kept: dict[str, tuple[Value, float]], key: str, value: Value, seconds: float) -> None:
        kept.pop(key, None)
        kept[key] = value, self._clock() + seconds
        while len(kept) > MOST_KEPT or not self._recall(kept, next(iter(kept))):
            del kept[next(iter(kept))]
