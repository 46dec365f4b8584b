"""Binds the admin port, and sends each request to what answers it."""

import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import trio

from mqgate.addresses import Endpoint
from mqgate.admin import access, metrics
from mqgate.admin.api import AdminApi
from mqgate.admin.http import HttpError, HttpRequest, HttpResponse, HttpServer
from mqgate.admin.readiness import Readiness
from mqgate.config.document import Document
from mqgate.config.files import Files
from mqgate.diagnostics import ConfigError
from mqgate.server.acceptor import bind
from mqgate.server.log import describe_bug
from mqgate.server.reload import Reloader
from mqgate.server.supervisor import Supervisor

_PAGE = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
}
_CONNECTION = "/api/connections/"
_FIRST_PROBE_SECONDS = 0.8
_REST_FACTOR = 4
_MAX_REST_SECONDS = 1


def start(
    supervisor: Supervisor, reloader: Reloader, nursery: trio.Nursery, address: Endpoint
) -> None:
    """Raises `ConfigError` if the port cannot be bound."""
    try:
        listening = bind(address)
    except OSError as error:
        cause = f"cannot listen on {address}: {os.strerror(error.errno or 0)}"
        settings = Document.read(supervisor.snapshot.path, Files())
        raise ConfigError(settings.fault(("admin", "listen"), cause)) from None

    def report_bug(error: Exception) -> None:
        supervisor.record("internal_error", describe_bug(error))

    readiness = Readiness(supervisor, report_bug)
    counters = metrics.Metrics(supervisor, reloader, readiness)
    api = AdminApi(supervisor, reloader, readiness)
    router = _Router(supervisor, address, readiness, counters, api)
    supervisor.observers += [readiness.observe, counters.observe, api.denied.observe]
    nursery.start_soon(readiness.run)
    nursery.start_soon(api.traffic.run)
    nursery.start_soon(HttpServer(router.answer, router.tls, report_bug).run, listening)


class _DutyCycle:
    """For answers that visit every connection: one at a time, each followed by a longer pause."""

    def __init__(self) -> None:
        self._lock = trio.Lock()
        self._rested_at = 0.0

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._lock:
            await trio.sleep_until(self._rested_at)
            began = trio.current_time()
            try:
                yield
            finally:
                now = trio.current_time()
                self._rested_at = now + min(_REST_FACTOR * (now - began), _MAX_REST_SECONDS)


class _Router:
    def __init__(
        self,
        supervisor: Supervisor,
        bound: Endpoint,
        readiness: Readiness,
        counters: metrics.Metrics,
        api: AdminApi,
    ) -> None:
        self._supervisor = supervisor
        self._bound = bound
        self._readiness = readiness
        self._metrics = counters
        self._api = api
        self._admins = access.AdminLogins(supervisor)
        self._scrapes, self._listings = _DutyCycle(), _DutyCycle()
        self._routes: dict[
            str, tuple[str, Callable[[HttpRequest, str], Awaitable[HttpResponse]]]
        ] = {
            **dict.fromkeys(_PAGE, ("GET", _page)),
            "/api/status": ("GET", api.status),
            "/api/connections": ("GET", self._connections),
            _CONNECTION: ("DELETE", api.close),
            "/api/denials": ("GET", api.denials),
            "/api/explain": ("GET", api.explain),
            "/api/quotas": ("GET", api.quotas),
            "/api/reload": ("POST", api.reload),
        }

    def tls(self) -> ssl.SSLContext | None:
        admin = self._supervisor.snapshot.settings.admin
        return admin.tls.context() if admin and admin.tls else None

    async def answer(self, request: HttpRequest) -> HttpResponse:
        if request.path in ("/healthz", "/readyz"):
            _expect(request, "GET")
            return await self._health(request.path == "/readyz")
        if self.tls() and not request.tls:
            raise HttpError(400, "use https: only /healthz and /readyz answer without TLS")
        if request.path == "/metrics":
            _expect(request, "GET")
            async with self._scrapes.slot():
                return HttpResponse(await self._metrics.text(), metrics.TYPE)
        route = self._routes.get(
            _CONNECTION if request.path.startswith(_CONNECTION) else request.path
        )
        if route is None:
            raise HttpError(404, "there is no such page")
        self._check_admin_access(request)
        method, handler = route
        _expect(request, method)
        return await handler(request, await self._admins.log_in(request))

    def _check_admin_access(self, request: HttpRequest) -> None:
        admin = self._supervisor.snapshot.settings.admin
        if admin is None or not admin.groups:
            raise HttpError(404, "the page and the API are off: set admin.groups")
        # The settings were checked against their own `listen`, which changes only at a restart.
        if not (request.tls or admin.plaintext or self._bound.is_loopback):
            raise HttpError(403, "admin.listen has changed: restart mqgate")
        access.check_host(request, admin)
        if request.path not in _PAGE:  # the page holds no data, so other sites may link to it
            access.check_site(request)

    async def _health(self, of_brokers: bool) -> HttpResponse:
        if of_brokers:
            with trio.move_on_after(_FIRST_PROBE_SECONDS):
                await self._readiness.asked.wait()
            if obstacles := self._readiness.obstacles():
                return HttpResponse("".join(f"{each}\n" for each in obstacles).encode(), status=503)
        return HttpResponse(b"ok\n")

    async def _connections(self, request: HttpRequest, admin: str) -> HttpResponse:
        async with self._listings.slot():
            return await self._api.connections(request, admin)


def _expect(request: HttpRequest, method: str) -> None:
    if request.method != method:
        raise HttpError(405, f"use {method}", {"Allow": method})


async def _page(request: HttpRequest, admin: str) -> HttpResponse:
    name, kind = _PAGE[request.path]
    return HttpResponse((Path(__file__).with_name("page") / name).read_bytes(), kind)
