"""HTTP to the API server. Every failure is a ServiceError that says what was asked and what went wrong."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus
from typing import Any, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.credentials import Credentials, load_credentials, renew_credentials
from kubesnug.cluster.kube.schema import Object
from kubesnug.core.clock import Clock
from kubesnug.core.errors import KubesnugError, ServiceError
from kubesnug.core.text import one_line

Answer = TypeVar("Answer")

JSON = "application/json"
JSON_PATCH, MERGE_PATCH = "application/json-patch+json", "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"

ATTEMPTS = 5
LONGEST_PAUSE = 10.0
CONNECT_TIMEOUT = 10.0
# A POST to these only asks.
_REVIEWS = ("/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/")


class ApiError(ServiceError):
    """The API server answered, and said no."""

    def __init__(self, asked: str, status: int, message: str) -> None:
        hint = " (the credentials are wrong or have expired)" if status == HTTPStatus.UNAUTHORIZED else ""
        super().__init__(f"Kubernetes answered {status} to {asked}: {one_line(message)}{hint}")
        self.status = status


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Kube:
    """Use it in an `async with` block."""

    credentials: Credentials

    def __init__(self, access: Access, clock: Clock = SYSTEM_CLOCK) -> None:
        self.clock = clock
        self.may_write: Callable[[], bool] = lambda: True  # asked just before each attempt at a write
        self._access = access
        self._renewal: asyncio.Future[Credentials] | None = None

    async def __aenter__(self) -> Self:
        self.credentials = await asyncio.to_thread(load_credentials, self._access)
        self._session = aiohttp.ClientSession(headers={"User-Agent": "kubesnug"})
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str, kind: type[Answer], query: Mapping[str, str] = {}, accept: str = JSON) -> Answer:
        return decode(await self.send("GET", path, query=query, accept=accept), kind, path)

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        query: Mapping[str, str] = {},
        accept: str = JSON,
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        async with self._open(method, path, headers, self._access.request_timeout, params=query, data=data) as response:
            return await response.read()

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], accept: str, seconds: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a long answer, as they come."""
        async with self._open("GET", path, {"Accept": accept}, seconds, params=query) as response:
            yield _lines(response.content)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, headers: Mapping[str, str], seconds: float, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        limits = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_TIMEOUT)
        try:
            async with await self._insist(method, path, headers, timeout=limits, **options) as response:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise ApiError(f"{method} {path}", response.status, _message(await response.read()))
                yield response
        except TimeoutError:
            raise ServiceError(f"Kubernetes at {self._server} did not answer {method} {path} in time") from None
        except aiohttp.InvalidURL:
            raise ServiceError("the kubeconfig's server or proxy is not a URL such as https://host:6443") from None
        except aiohttp.ClientResponseError as error:  # its own text would show a proxy's password
            raise ServiceError(f"cannot reach Kubernetes at {self._server}: HTTP status {error.status}") from None
        except aiohttp.ClientError as error:
            raise ServiceError(f"cannot reach Kubernetes at {self._server}: {error}") from None

    async def _insist(
        self, method: str, path: str, headers: Mapping[str, str], **options: Any
    ) -> aiohttp.ClientResponse:
        """Ask again when told to come back later, and once with fresh credentials when they are refused."""
        refused = None
        for attempt in range(1, ATTEMPTS + 1):
            used = await self._current(refused)
            if not (method == "GET" or path.startswith(_REVIEWS) or self.may_write()):
                raise ServiceError(f"{method} {path} is not sent, as this replica does not lead")
            response = await self._session.request(
                method,
                used.server + path,
                headers=[*used.headers, *headers.items()],
                ssl=used.tls,
                server_hostname=used.server_name,
                proxy=used.proxy,
                allow_redirects=False,
                **options,
            )
            pause = await _pause(response)
            if response.status == HTTPStatus.UNAUTHORIZED and refused is None:
                refused, pause = used, 0.0
            if pause is None or attempt == ATTEMPTS:
                break
            response.release()
            await asyncio.sleep(pause)
        return response

    async def _current(self, refused: Credentials | None) -> Credentials:
        """All requests share one renewal, and none waits for it longer than for an answer."""
        if self.credentials is refused or self.credentials.due:
            if self._renewal is None or self._renewal.done():
                loop = asyncio.get_running_loop()
                self._renewal = loop.run_in_executor(None, renew_credentials, self._access, self.credentials)
                self._renewal.add_done_callback(asyncio.Future.exception)  # by then nobody may be waiting
            if not (await asyncio.wait([renewal := self._renewal], timeout=self._access.request_timeout or None))[0]:
                raise ServiceError("the kubeconfig's sign-in plugin did not renew the credentials in time")
            self.credentials = renewal.result()
        return self.credentials

    @property
    def _server(self) -> str:
        return str(URL(self.credentials.server).with_user(None))


def decode(data: bytes, kind: type[Answer], path: str) -> Answer:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise ServiceError(f"the answer to {path} is not what Kubernetes sends: {error}") from None


async def _pause(response: aiohttp.ClientResponse) -> float | None:
    # A budget's refusal is an answer. By a later attempt, the checks that led to the eviction would be stale.
    if response.status == HTTPStatus.TOO_MANY_REQUESTS and b'"DisruptionBudget"' in await response.read():
        return None
    asked = response.headers.get("Retry-After", "")
    if response.status == HTTPStatus.TOO_MANY_REQUESTS or (asked and response.status >= 500):
        return min(float(asked), LONGEST_PAUSE) if asked.isdecimal() else 1.0
    return None


def _message(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:
        return body.decode(errors="replace").strip()


async def _lines(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    # aiohttp's own line reader refuses lines as long as a large pod.
    unfinished = b""
    async for chunk in content.iter_any():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            yield line


def is_gone(error: KubesnugError) -> bool:
    return isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND


@contextmanager
def ignore_not_found() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if not is_gone(error):
            raise


def is_refusal(error: ApiError) -> bool:
    """Asking again would not help."""
    return error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


async def find(kube: Kube, path: str, kind: type[Answer]) -> Answer | None:
    with ignore_not_found():
        return await kube.get(path, kind)
    return None


async def put(
    kube: Kube,
    collection: str,
    name: str,
    read: Object | None,
    content: Mapping[str, object],
    annotations: Mapping[str, str] = {},
) -> None:
    """It fails with 409 if anyone has written since `read`, which is None where there was no object."""
    if read is None:
        await kube.send("POST", collection, {"metadata": {"name": name, "annotations": annotations}, **content})
        return
    was = read.metadata
    meta = {"name": name, "uid": was.uid, "resourceVersion": was.resource_version, "labels": was.labels}
    meta["annotations"] = {**was.annotations, **annotations}
    await kube.send("PUT", f"{collection}/{name}", {"metadata": meta, **content})
