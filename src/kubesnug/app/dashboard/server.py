"""Serves the dashboard. Pages are made in a thread, from what their viewer may see."""

import asyncio
import logging
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from kubesnug.app.dashboard import pages
from kubesnug.app.dashboard.overview import Overview, PageDetails, Viewer
from kubesnug.app.dashboard.sign_in import SignIn
from kubesnug.cluster.metrics.endpoint import is_loopback
from kubesnug.core.errors import KubesnugError
from kubesnug.core.objects import Workload
from kubesnug.formats.pages.pages import packed_plotly

log = logging.getLogger(__name__)
# aiohttp quotes a malformed request in its log, and that may hold a token.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

COOKIE = "kubesnug-session"
LARGEST_REQUEST = 32 * 1024
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self' 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class DashboardSource(Protocol):
    async def overview(self) -> Overview: ...

    def details(self, subject: Workload | str) -> PageDetails:
        """Of a workload, or of the node with this name."""


@asynccontextmanager
async def serving(
    listener: socket.socket, application: web.Application, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(application, access_log=None, logger=log, max_field_size=LARGEST_REQUEST, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


class Dashboard:
    def __init__(self, source: DashboardSource, sign_in: SignIn | None = None) -> None:
        self._source, self._sign_in = source, sign_in
        self._drawing = asyncio.Lock()  # the controller needs the other threads

    def application(self) -> web.Application:
        made = web.Application(middlewares=[self._guard], client_max_size=LARGEST_REQUEST)
        made.add_routes([web.get("/plotly.js", _plotly), web.get("/{page:[a-z]*}", self._page)])
        if self._sign_in:
            made.add_routes([web.post("/session", self._change_session)])
        return made

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        # Another site can point a name of its own at loopback, but it cannot hide that name.
        if not (self._sign_in or _names_loopback(request.headers.get("Host", ""))):
            return web.Response(status=421, text="Without sign-in, the dashboard answers only to localhost.\n")
        try:
            response = await handler(request)
        except KubesnugError as error:
            log.warning("cannot check a viewer's token: %s", error)
            response = _html(
                pages.sign_in(_asked_for(request), "Kubernetes could not check the token. kubesnug's log says why."),
                503,
            )
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _page(self, request: web.Request) -> web.Response:
        if not (viewer := await self._viewer(request)):
            response = _html(pages.sign_in(_asked_for(request)), 401)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        overview, query = await self._source.overview(), dict(request.query)
        subject = pages.subject_of(name := request.match_info["page"], query, viewer)
        details = self._source.details(subject) if subject else PageDetails()
        async with self._drawing:
            page = await asyncio.to_thread(pages.draw, name, overview, viewer, query, details)
        return _html(*page)

    async def _viewer(self, request: web.Request) -> Viewer | None:
        if not self._sign_in:
            return Viewer()
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = self._sign_in.token_of(request.cookies.get(COOKIE, ""))
        return await self._sign_in.viewer(token.strip())

    async def _change_session(self, request: web.Request) -> web.Response:
        """A form with a token signs in, and one without signs out."""
        assert self._sign_in
        if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            raise web.HTTPForbidden(text="Sign in from the dashboard's own page.\n")
        self._sign_in.close_session(request.cookies.get(COOKIE, ""))
        response = web.Response(status=303, headers={"Location": f"./{_asked_for(request)}"})
        if words := str((await request.post()).get("token", "")).split():
            if not await self._sign_in.viewer(token := words[-1]):
                return _html(pages.sign_in(_asked_for(request), "Kubernetes does not accept this token."), 401)
            secure = request.secure or request.headers.get("Origin", "").startswith("https:")
            session = self._sign_in.open_session(token)
            # Lax, or a link from a chat or an alert would ask for the token again. A GET changes nothing.
            response.set_cookie(COOKIE, session, httponly=True, samesite="Lax", secure=secure)
        return response


def _asked_for(request: web.Request) -> str:
    """The page to show after signing in. It is always one of the dashboard's own."""
    then = request.query.get("then", "") if request.method == "POST" else request.raw_path[1:]
    return then if re.fullmatch(r"[a-z]*(\?[!-~]*)?", then) else ""


def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        return is_loopback(URL(f"http://{host}"))
    return False


def _html(page: str, status: int) -> web.Response:
    return web.Response(body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8")


async def _plotly(_: web.Request) -> web.Response:
    headers = {"Content-Encoding": "gzip", "Cache-Control": "max-age=86400"}
    return web.Response(body=await asyncio.to_thread(packed_plotly), content_type="text/javascript", headers=headers)
