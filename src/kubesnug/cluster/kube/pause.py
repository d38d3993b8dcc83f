"""The ConfigMap that says whether kubesnug is paused. It also shows the commands where the controller's home is."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from msgspec import field

from kubesnug.cluster.kube import kinds
from kubesnug.cluster.kube.client import APPLY, STRATEGIC_MERGE, ApiError, Kube
from kubesnug.cluster.kube.enrolment import is_enrolled
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.schema import Object
from kubesnug.cluster.kube.watch import list_items
from kubesnug.core.errors import InputError, ServiceError
from kubesnug.core.notation import quote

NAME = "kubesnug-control"
UNINSTALL_ANNOTATION = "kubesnug.io/uninstall"


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = field(default_factory=dict)


def control(home: str) -> Kind[ConfigMap]:
    return Kind(f"/api/v1/namespaces/{home}/configmaps", ConfigMap, f"metadata.name={NAME}")


def says_paused(found: ConfigMap) -> bool:
    """What cannot be understood does not allow changes."""
    return (found.data.get("version"), found.data.get("paused", "").strip().lower()) != ("1", "false")


async def announce_home(kube: Kube, home: str) -> None:
    try:
        await kube.send("POST", control(home).path, _manifest(False))
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise


async def set_paused(kube: Kube, home: str, paused: bool) -> None:
    query = {"fieldManager": "kubesnug", "force": "true"}
    await kube.send("PATCH", f"{control(home).path}/{NAME}", _manifest(paused), content_type=APPLY, query=query)


async def dismiss(kube: Kube, home: str) -> None:
    """Each new value of the annotation stops the controllers that are running, and those of the releases it names."""
    await announce_home(kube, home)
    await _mark(kube, home, " ".join([secrets.token_hex(8), *await releases_in(kube, home)]))


async def undo_dismissal(kube: Kube, home: str) -> None:
    """For the controllers that start from now on."""
    await _mark(kube, home, None)


async def releases_in(kube: Kube, home: str) -> set[str]:
    """The uids of the chart's settings. They outlast restarts and upgrades, and a new install has another."""
    labels = "app.kubernetes.io/name=kubesnug,app.kubernetes.io/component=settings"
    found, _ = await list_items(kube, Kind(control(home).path, Object, label_selector=labels))
    return {each.metadata.uid for each in found}


async def _mark(kube: Kube, home: str, value: str | None) -> None:
    body = {"metadata": {"annotations": {UNINSTALL_ANNOTATION: value}}}
    await kube.send("PATCH", f"{control(home).path}/{NAME}", body, content_type=STRATEGIC_MERGE)


async def find_home(kube: Kube, given: str | None) -> str:
    """Where a controller has left its ConfigMap. A pause in another namespace would stop nothing."""
    if given is not None:
        if not re.fullmatch(r"[a-z0-9-]{1,63}", given):
            raise InputError("--home", f"{quote(given)} is not the name of a namespace")
        return given
    try:
        places = await _homes(kube)
    except ApiError as error:
        raise ServiceError(f"cannot look for kubesnug's namespace, so name it with --home: {error}") from None
    if len(places) > 1:
        raise InputError("--home", f"is needed, as there is a ConfigMap {NAME} in each of {', '.join(places)}")
    return places[0] if places else "kube-system"


async def home_to_pause(kube: Kube, given: str | None, warn: Callable[[str], None]) -> str:
    """As `find_home`, but a namespace is refused if the controller is in another."""
    home = await find_home(kube, given)
    with suppress(ApiError):  # rights in that namespace alone are enough for a pause
        if not (await list_items(kube, control(home)))[0]:
            if places := await _homes(kube):
                raise InputError("--home", f"kubesnug is not in {home}, but in {', '.join(places)}")
            warn("no kubesnug is installed in this cluster; check that it is the one that you mean")
    return home


async def _homes(kube: Kube) -> list[str]:
    found, _ = await list_items(kube, Kind("/api/v1/configmaps", Object, f"metadata.name={NAME}"))
    names = {each.metadata.namespace for each in found}
    homes = [await kube.get(f"{kinds.NAMESPACES.path}/{name}", Object) for name in sorted(names)]
    return [each.metadata.name for each in homes if not is_enrolled(each.metadata.name, each.metadata.labels)]


def _manifest(paused: bool) -> dict[str, object]:
    data = {"version": "1", "paused": str(paused).lower()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data}
