"""The listening sockets."""

import contextlib
import errno
import socket
import time
from collections.abc import Awaitable, Callable, Mapping

import trio

from mqgate.addresses import Endpoint
from mqgate.config import Snapshot
from mqgate.diagnostics import ConfigError, Diagnostic

# About five seconds of logins. In a longer queue, clients give up and are served for nothing.
# Past it, the kernel ignores them, and their own TCP tries again.
_BACKLOG = 1536
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_PAUSE_SECONDS = 0.1
# How many clients are accepted in one turn of the event loop. The rest wait in the kernel's queue,
# where their login time does not run. Handshakes cost less side by side, but in long turns the
# open connections fall behind, and so do the first requests of the new ones.
_MIN_AT_ONCE, _MAX_AT_ONCE = 4, 8
_MAX_TURN_SECONDS = 0.04


def bind(address: Endpoint) -> socket.socket:
    """`[::]` takes IPv4 clients too. Raises `OSError`."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    sock = socket.create_server(
        address, family=family, backlog=_BACKLOG, dualstack_ipv6=address.host == "::"
    )
    sock.setblocking(False)
    return sock


class Acceptor:
    """`on_accept` gets each new socket with its listener's name, whenever `has_room` says so."""

    def __init__(
        self,
        nursery: trio.Nursery,
        on_accept: Callable[[socket.socket, str], Awaitable[None]],
        has_room: Callable[[str], bool],
        paused: Callable[[str], None],
    ) -> None:
        self._nursery = nursery
        self._on_accept = on_accept
        self._has_room = has_room
        self._paused = paused
        self._sockets: dict[Endpoint, socket.socket] = {}
        self._listeners: dict[Endpoint, str] = {}

    def __len__(self) -> int:
        return len(self._sockets)

    def arrange(self, snapshot: Snapshot) -> None:
        """Listen where `snapshot` says. On `ConfigError`, the sockets are as they were."""
        wanted = {listener.listen: name for name, listener in snapshot.listeners.items()}
        for address, name in self._listeners.items():
            listener = snapshot.listeners.get(name)
            if listener and address.port in listener.ports:
                wanted[Endpoint(listener.listen.host, address.port)] = name
        before = dict(self._listeners)
        # A port that moves to another host address must be given up before it is taken.
        moving = {address.port for address in wanted.keys() - before.keys()}
        self._close_where(lambda address: address.port in moving and address not in wanted)
        for address, name in wanted.items():
            try:
                self.open(address, name)
            except OSError as error:
                self._restore(before)
                cause = f"cannot listen on {address}: {errno_text(error)}"
                raise ConfigError(Diagnostic(snapshot.listener_origins[name], cause)) from None
        self._close_where(lambda address: address not in wanted)

    def _restore(self, listeners: Mapping[Endpoint, str]) -> None:
        self._close_where(lambda address: address not in listeners)
        for address, name in listeners.items():
            with contextlib.suppress(OSError):
                self.open(address, name)

    def open(self, address: Endpoint, listener: str) -> None:
        if address not in self._sockets:
            self._sockets[address] = sock = bind(address)
            self._nursery.start_soon(self._accept, sock, address)
        self._listeners[address] = listener

    def close(self) -> None:
        self._close_where(lambda address: True)

    def _close_where(self, unwanted: Callable[[Endpoint], bool]) -> None:
        for address in list(filter(unwanted, self._sockets)):
            del self._listeners[address]
            sock = self._sockets.pop(address)
            trio.lowlevel.notify_closing(sock)
            sock.close()

    async def _accept(self, sock: socket.socket, address: Endpoint) -> None:
        most = _MIN_AT_ONCE
        with contextlib.suppress(trio.ClosedResourceError):
            while sock.fileno() >= 0:
                began = time.monotonic()
                await trio.lowlevel.wait_readable(sock)
                was_quick = time.monotonic() - began < _MAX_TURN_SECONDS
                most = min(most + 1, _MAX_AT_ONCE) if was_quick else max(most // 2, _MIN_AT_ONCE)
                if sock.fileno() >= 0 and not await self._accept_waiting(sock, address, most):
                    self._paused(self._listeners[address])
                    await trio.sleep(_PAUSE_SECONDS)

    async def _accept_waiting(self, sock: socket.socket, address: Endpoint, most: int) -> bool:
        """False if there are no file descriptors to take them with."""
        for taken in range(most):
            if sock.fileno() < 0:
                break
            if not self._has_room(self._listeners[address]):
                return taken > 0
            try:
                client, _ = sock.accept()
            except OSError as error:
                # Nobody else is waiting, or the client has given up already.
                return error.errno not in _OUT_OF_RESOURCES
            client.setblocking(False)
            await self._on_accept(client, self._listeners[address])
        return True


def errno_text(error: OSError) -> str:
    return (error.strerror or str(error)).partition(" (while")[0]
