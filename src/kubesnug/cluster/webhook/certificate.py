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

# A lone controller makes a new one at every start, so it only has to outlast the process.
LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=1)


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
