"""Binds the admin port, and sends each request to what answers it."""

import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import trio

from mqgate.addresses import Endpoint
from mqgate.admin import access, metrics
from mqgate.admin.api import Api
from mqgate.admin.http import Refusal, Request, Response, Server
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
    api = Api(supervisor, reloader, readiness)
    router = _Router(supervisor, address, readiness, counters, api)
    supervisor.observers += [readiness.observe, counters.observe, api.denied.observe]
    nursery.start_soon(readiness.run)
    nursery.start_soon(api.traffic.run)
    nursery.start_soon(Server(router.answer, router.tls, report_bug).run, listening)


class _Pace:
    """For answers that walk every connection: one at a time, with a longer rest after each."""

    def __init__(self) -> None:
        self._lock = trio.Lock()
        self._rested_at = 0.0

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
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
        api: Api,
    ) -> None:
        self._supervisor = supervisor
        self._bound = bound
        self._readiness = readiness
        self._metrics = counters
        self._api = api
        self._admins = access.Admins(supervisor)
        self._scrapes, self._listings = _Pace(), _Pace()
        self._routes: dict[str, tuple[str, Callable[[Request, str], Awaitable[Response]]]] = {
            **dict.fromkeys(_PAGE, ("GET", _page)),
            "/api/status": ("GET", api.status),
            "/api/connections": ("GET", self._connections),
            _CONNECTION: ("DELETE", api.close),
            "/api/denials": ("GET", api.denials),
            "/api/explain": ("GET", api.explain),
            "/api/reload": ("POST", api.reload),
        }

    def tls(self) -> ssl.SSLContext | None:
        admin = self._supervisor.snapshot.settings.admin
        return admin.tls.context() if admin and admin.tls else None

    async def answer(self, request: Request) -> Response:
        if request.path in ("/healthz", "/readyz"):
            _expect(request, "GET")
            return await self._health(request.path == "/readyz")
        if self.tls() and not request.tls:
            raise Refusal(400, "use https: only /healthz and /readyz answer without TLS")
        if request.path == "/metrics":
            _expect(request, "GET")
            async with self._scrapes.turn():
                return Response(await self._metrics.text(), metrics.TYPE)
        route = self._routes.get(
            _CONNECTION if request.path.startswith(_CONNECTION) else request.path
        )
        if route is None:
            raise Refusal(404, "there is no such page")
        self._check_way_in(request)
        method, handler = route
        _expect(request, method)
        return await handler(request, await self._admins.log_in(request))

    def _check_way_in(self, request: Request) -> None:
        admin = self._supervisor.snapshot.settings.admin
        if admin is None or not admin.groups:
            raise Refusal(404, "the page and the API are off: set admin.groups")
        # The settings were checked against their own `listen`, which takes a restart to follow.
        if not (request.tls or admin.plaintext or self._bound.is_loopback):
            raise Refusal(403, "admin.listen has changed: restart mqgate")
        access.check_host(request, admin)
        if request.path not in _PAGE:  # the page holds no data, so other sites may link to it
            access.check_site(request)

    async def _health(self, of_brokers: bool) -> Response:
        if of_brokers:
            with trio.move_on_after(_FIRST_PROBE_SECONDS):
                await self._readiness.asked.wait()
            if obstacles := self._readiness.obstacles():
                return Response("".join(f"{each}\n" for each in obstacles).encode(), status=503)
        return Response(b"ok\n")

    async def _connections(self, request: Request, admin: str) -> Response:
        async with self._listings.turn():
            return await self._api.connections(request, admin)


def _expect(request: Request, method: str) -> None:
    if request.method != method:
        raise Refusal(405, f"use {method}", {"Allow": method})


async def _page(request: Request, admin: str) -> Response:
    name, kind = _PAGE[request.path]
    return Response((Path(__file__).with_name("page") / name).read_bytes(), kind)
