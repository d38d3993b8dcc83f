"""A pod's record of its original sizes. It is an annotation, sealed with a key that tenants cannot read."""

import hmac
import secrets
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from kubesnug.cluster.kube.client import ApiError, Kube, find
from kubesnug.cluster.kube.schema import Meta, Secret
from kubesnug.core.errors import ServiceError
from kubesnug.core.sizes import SizeRecord

RECORD = "kubesnug.io/sizes"
SEAL = "kubesnug.io/sizes-seal"
SECRET = "kubesnug-seal"
KEY_BYTES = 32


def claimed_record(pod: Meta) -> SizeRecord | None:
    """Whatever the annotation says, whoever wrote it."""
    try:
        return msgspec.json.decode(pod.annotations[RECORD], type=SizeRecord)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None


class Seal(NamedTuple):
    key: bytes

    def __repr__(self) -> str:
        return "Seal"

    def annotations(self, pod: Meta, record: SizeRecord) -> dict[str, str]:
        text = msgspec.json.encode(record).decode()
        return {RECORD: text, SEAL: self._of(pod, text)}

    def record(self, pod: Meta) -> SizeRecord | None:
        if RECORD not in pod.annotations:
            return None
        genuine = hmac.compare_digest(
            self._of(pod, pod.annotations[RECORD]).encode(), pod.annotations.get(SEAL, "").encode()
        )
        return claimed_record(pod) if genuine else None

    def _of(self, pod: Meta, text: str) -> str:
        # At admission a pod has no uid, and often no name yet.
        return hmac.new(
            self.key, f"{pod.namespace}/{pod.generate_name or pod.name}/{text}".encode(), "sha256"
        ).hexdigest()


def new_seal() -> Seal:
    return Seal(secrets.token_bytes(KEY_BYTES))


async def read_seal(kube: Kube, home: str) -> Seal | None:
    if (secret := await find(kube, f"/api/v1/namespaces/{home}/secrets/{SECRET}", Secret)) is None:
        return None
    if len(key := secret.data.get("v1", b"")) < KEY_BYTES:
        raise ServiceError(f"the Secret {home}/{SECRET} has no key `v1` of {KEY_BYTES} bytes")
    return Seal(key)


async def ensure_seal(kube: Kube, home: str) -> Seal:
    while (seal := await read_seal(kube, home)) is None:
        secret = {"metadata": {"name": SECRET}, "immutable": True, "data": {"v1": new_seal().key}}
        try:
            await kube.send("POST", f"/api/v1/namespaces/{home}/secrets", secret)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:  # another replica came first
                raise
    return seal
