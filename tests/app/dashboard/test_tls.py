import asyncio
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from kubesnug.app.dashboard.listener import listening, tls_for, url_of
from kubesnug.app.dashboard.server import serving
from kubesnug.app.dashboard.settings import DashboardSettings
from kubesnug.cluster.webhook.certificate import self_signed
from kubesnug.core.errors import InputError


@asynccontextmanager
async def served(**settings):
    """An application without pages, so that any answer is 404."""
    listener = listening("127.0.0.1:0", 0, "test")
    async with serving(listener, web.Application(), tls_for(DashboardSettings(sign_in=True, **settings))):
        yield url_of(listener)


async def status(url, **options):
    async with aiohttp.ClientSession() as session, session.get(url, **options) as response:
        return response.status


async def test_sign_in_answers_only_over_https_unless_told_otherwise():
    async with served() as url:
        assert await status(url.with_scheme("https"), ssl=False) == 404
        with pytest.raises(aiohttp.ClientError):
            await status(url)
    async with served(plain_http=True) as url:
        assert await status(url) == 404


async def test_a_renewed_certificate_is_served_once_both_of_its_files_are_there(tmp_path):
    old, new = self_signed("127.0.0.1"), self_signed("127.0.0.1")
    (tmp_path / "tls.crt").write_bytes(old.pem)
    (tmp_path / "tls.key").write_bytes(old.key)
    async with served(tls_dir=str(tmp_path)) as url:
        for name, content, expected in (("tls.crt", new.pem, old), ("tls.key", new.key, new)):
            (tmp_path / name).write_bytes(content)
            shown = await asyncio.to_thread(ssl.get_server_certificate, (url.host, url.port))
            assert shown == expected.pem.decode()


def test_a_missing_or_unused_certificate_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"dashboard.tlsDir: .* needs a tls.crt .*No such file"):
        tls_for(DashboardSettings(sign_in=True, tls_dir=str(tmp_path)))
    with pytest.raises(ValueError, match="tlsDir needs signIn"):
        DashboardSettings(tls_dir=str(tmp_path))
