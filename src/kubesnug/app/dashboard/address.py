"""Where the dashboard and the metrics listen."""

import ipaddress
import os
import re
import socket
from contextlib import suppress

from yarl import URL

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT, METRICS_PORT = 8787, 8788


def listening(address: str, usual_port: int, source: str, *, loopback_unless: str = "") -> socket.socket:
    """Without an address: the usual port on loopback, or any other while that is busy."""
    if not address:
        with suppress(OSError):
            return socket.create_server((LOOPBACK, usual_port))
        return socket.create_server((LOOPBACK, 0))
    match = re.fullmatch(r"\[?([0-9a-zA-Z.:-]*?)\]?:([0-9]{1,5})", address.strip())
    if not match or int(match[2]) >= 2**16:
        raise InputError(source, f"{quote(address)} is not HOST:PORT, such as {LOOPBACK}:{usual_port}")
    host = LOOPBACK if match[1].lower() == "localhost" else match[1] or "0.0.0.0"
    if loopback_unless and not _is_loopback(host):
        raise InputError(source, f"{quote(address)} must be on loopback, such as {LOOPBACK}, unless {loopback_unless}")
    try:
        return socket.create_server((host, int(match[2])), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is not known"
        raise InputError(source, f"cannot listen on {quote(address)}: {cause}") from None


def url_of(listener: socket.socket, secure: bool = False) -> URL:
    host, port, *_ = listener.getsockname()
    return URL.build(scheme="https" if secure else "http", host=host, port=port)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return False
