"""A self-signed serving certificate. Its clients are given the certificate itself to trust."""

import ipaddress
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubesnug.cluster.clock import SYSTEM_CLOCK
from kubesnug.cluster.kube.client import Kube, find, put
from kubesnug.cluster.kube.schema import Secret

# A lone controller makes a new one at every start, so it only has to outlast the process.
LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=1)
NAME = "kubesnug-webhook"
# Shares of a lifetime that are left. Between the two, the API server learns to trust the successor.
RENEWED_AT, REPLACED_AT = 1 / 3, 1 / 6
_SLOTS = ("previous", "tls")


class Certificate(NamedTuple):
    pem: bytes
    key: bytes

    def time_left(self, host: str) -> float:
        """In seconds. None are left of one that is damaged, not yet valid or made for another name."""
        now = datetime.fromtimestamp(SYSTEM_CLOCK.now(), UTC)
        try:
            parsed = x509.load_pem_x509_certificate(self.pem)
            names = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            paired = serialization.load_pem_private_key(self.key, None).public_key() == parsed.public_key()
        except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
            return 0.0
        usable = paired and _general_name(host) in list(names) and parsed.not_valid_before_utc <= now
        return (parsed.not_valid_after_utc - now).total_seconds() if usable else 0.0

    def server_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        with tempfile.TemporaryDirectory() as folder:  # ssl reads keys from files only
            chain = Path(folder, "chain.pem")
            chain.write_bytes(self.key + self.pem)
            context.load_cert_chain(chain)
        return context


def self_signed(*hosts: str, lifetime: timedelta = LIFETIME) -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kubesnug")])
    now = datetime.fromtimestamp(SYSTEM_CLOCK.now(), UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return Certificate(certificate.public_bytes(pem), private)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class SharedCertificate:
    """Replicas share it through a Secret. The leader renews it, and all of them read it."""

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
