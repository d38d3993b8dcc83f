"""The webhook's certificate, which replicas share through a Secret. The leader renews it, and all of them read it."""

from datetime import timedelta

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.schema import Secret
from kubesnug.cluster.kube.versioned import find, put
from kubesnug.cluster.webhook.certificate import Certificate, self_signed

NAME = "kubesnug-webhook"
# Shares of a lifetime that are left. Between the two, the API server learns to trust the successor.
RENEWED_AT, REPLACED_AT = 1 / 3, 1 / 6
_SLOTS = ("previous", "tls")


class SharedCertificate:
    def __init__(self, kube: Kube, home: str, lifetime: float) -> None:
        self._kube, self._secrets, self._lifetime = kube, f"/api/v1/namespaces/{home}/secrets", lifetime

    async def current(self, host: str) -> Certificate | None:
        """The one to serve, with the other one to trust appended. None until a leader has made one."""
        secret = await find(self._kube, f"{self._secrets}/{NAME}", Secret)
        data = secret.data if secret else {}
        stored = (Certificate(data.get(f"{slot}.crt", b""), data.get(f"{slot}.key", b"")) for slot in _SLOTS)
        valid = [each for each in stored if each.time_left(host) > 0]
        if self._kube.may_write() and not (valid and valid[-1].time_left(host) > RENEWED_AT * self._lifetime):
            valid = [*valid[-1:], self_signed(host, lifetime=timedelta(seconds=self._lifetime))]
            data = {}
            for slot, each in zip(_SLOTS[-len(valid) :], valid, strict=True):
                data |= {f"{slot}.crt": each.pem, f"{slot}.key": each.key}
            await put(self._kube, self._secrets, NAME, secret, {"data": data})
        if valid and valid[0].time_left(host) < REPLACED_AT * self._lifetime:
            valid.reverse()
        return Certificate(b"".join(each.pem for each in valid), valid[0].key) if valid else None
