"""Sign-in sends Kubernetes tokens, so it comes with HTTPS."""

import logging
import ssl
from contextlib import suppress
from pathlib import Path

from kubesnug.app.dashboard.address import LOOPBACK
from kubesnug.app.dashboard.settings import DashboardSettings
from kubesnug.cluster.webhook.certificate import self_signed
from kubesnug.core.errors import InputError

log = logging.getLogger(__name__)


def tls_for(settings: DashboardSettings) -> ssl.SSLContext | None:
    if not settings.sign_in or settings.plain_http:
        return None
    if not settings.tls_dir:
        log.info("the dashboard's certificate is self-signed, so browsers will warn; give yours in dashboard.tlsDir")
        return self_signed("localhost", LOOPBACK).server_context()
    first = latest = _read(Path(settings.tls_dir))

    def renew(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        nonlocal latest
        with suppress(InputError):  # one of the two files may be newer for a moment
            latest = _read(Path(settings.tls_dir))
        connection.context = latest

    first.sni_callback = renew  # called in every handshake, with or without a server's name
    return first


def _read(folder: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key", password="")  # so that it never asks for one
    except OSError as error:
        cause = f"{folder} needs a tls.crt and its unencrypted tls.key, in PEM: {error.strerror}"
        raise InputError("dashboard.tlsDir", cause) from None
    return context
