"""One TCP connection, plain or TLS, made for relaying.

Trio's own streams yield to the scheduler on every send and every TLS record, which would be most
of the cost of a hop. A `Stream` can also read and write without waiting.
"""

import contextlib
import errno
import os
import socket
import ssl
import struct
from collections.abc import Sequence
from types import TracebackType

import trio

from mqgate.addresses import Endpoint
from mqgate.errors import Disconnected, ProtocolError
from mqgate.transport.tls import RECORD, Tls

READ_SIZE = 256 * 1024
# The most to read of a client's TLS records at once: they could all be key updates, which are slow.
_MAX_ENCRYPTED_READ = 4 * RECORD
_MAX_BYTES_AT_ONCE = 4 * READ_SIZE  # to copy or encrypt, so that a huge frame holds up nobody
_MAX_VECTORS = 1024  # IOV_MAX
_BACKLOG_ENTRY_BYTES = 256  # the memory that an entry takes besides its bytes
_FEW_VECTORS = 8  # more pieces than this are small ones, and cheaper to join
_SILENT_MS = struct.Struct("52xI")  # `tcpi_last_data_recv` of `struct tcp_info`
_ABANDONED_MS = 1000


class Stream:
    """One task may receive while any number `push`."""

    def __init__(self, sock: socket.socket, side: str) -> None:
        sock.setblocking(False)
        self.side = side  # "client" or "broker", for messages
        self.dialled: tuple[Endpoint, float] | None = None  # a broker's address, and when
        self.received = 0
        self.sent = 0
        self.queued = 0  # all that ever went into the backlog
        self.allowance: int | None = None  # the most that `read_*` may receive in all
        self.is_behind = False  # `receive_now` has more to give, even if the socket has not
        # For a peer that uses Nagle's algorithm. It would wait 40 ms for our delayed TCP ACK.
        self.acks_each_read = False
        self.backlog: list[memoryview] = []
        self._backlog_size = 0
        self._socket = sock
        self._tls: Tls | None = None
        self._max_encrypted_read = READ_SIZE if side == "broker" else _MAX_ENCRYPTED_READ
        self._unread = bytearray()
        # Encrypted and not yet sent, and how much of the backlog's front that stands for.
        self._encrypted: bytes | memoryview = b""
        self._encrypted_size = 0

    def __enter__(self) -> "Stream":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Do the TLS handshake, as the client if `server_name` is given. Raises `OSError`."""
        tls, received = Tls(context, server_name), b""
        try:
            while not tls.handshake(received):
                await self.send_all(tls.output())
                received = await self._receive(RECORD)
                if self.received == len(received) and self.is_abandoned():
                    raise Disconnected(f"the {self.side} closed the connection")
            await self.send_all(tls.output())
        except Disconnected as error:
            raise ConnectionResetError(errno.ECONNRESET, str(error)) from None
        except ssl.SSLError:
            with contextlib.suppress(Disconnected):
                self.push((tls.output(),))  # the alert
            raise
        finally:
            self.received = self.sent = 0  # they count what is inside TLS
        self._tls = tls
        self._unread += self._decrypt(tls, b"")  # what came with the last of the handshake
        self.received = len(self._unread)

    @property
    def chain(self) -> list[bytes]:
        """The peer's verified certificate and then its CAs, as DER."""
        return self._tls.chain() if self._tls else []

    async def receive(self, most: int = READ_SIZE) -> bytes:
        """The next bytes, never none. Raises `Disconnected` at the end."""
        if self._unread:
            await trio.lowlevel.checkpoint()
            return self._take(len(self._unread))
        return await self._receive(most)

    async def _receive(self, most: int) -> bytes:
        if self._tls:
            most = max(most, RECORD)  # part of a record yields nothing
        while True:
            if self.is_behind:
                await trio.lowlevel.checkpoint()
            else:
                await trio.lowlevel.wait_readable(self._socket)
            if data := self.receive_now(most, fresh=True):
                return data

    def receive_now(self, most: int = READ_SIZE, fresh: bool = False) -> bytes:
        """Like `receive`, but empty if nothing has come. `fresh` skips what was put back."""
        if self._unread and not fresh:
            return self._take(len(self._unread))
        if self._tls is not None:
            most = min(most, self._max_encrypted_read)
        try:
            data = self._socket.recv(most)
            if not data:
                raise Disconnected(f"the {self.side} closed the connection")
            if self.acks_each_read:
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if self._tls is not None:
                data = self._decrypt(self._tls, data)
        except BlockingIOError:
            return b""
        except OSError as error:
            raise self._lost(error) from None
        self.received += len(data)
        return data

    def receive_at_most(self, most: int) -> bytes:
        """`receive_now`, with anything over `most` put back. TLS yields only whole records."""
        if not self._unread:
            data = self.receive_now(max(most, RECORD) if self._tls else most)
            if len(data) <= most:
                return data
            self._unread += data
        return self._take(most)

    def has_ended(self) -> bool:
        """Whether the peer has hung up, and left nothing to read."""
        try:
            return not (self.has_unread or self._socket.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def is_abandoned(self) -> bool:
        """Whether the peer has hung up, and all that it sent is read and over a second old.

        In a rush, clients give up while they wait their turn, and dial again. If those that have
        left were served in full, the queue would never get shorter.
        """
        if not self.has_ended():
            return False
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SILENT_MS.size)
        return bool(_SILENT_MS.unpack(info)[0] > _ABANDONED_MS)

    def _decrypt(self, tls: Tls, received: bytes) -> bytes:
        if tls.closed:
            raise Disconnected(f"the {self.side} closed the connection")
        data = tls.decrypt(received)
        if tls.closed:
            # The peer may wait for us to hang up. This makes the socket readable, at its end.
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)
        return data

    async def read_exactly(self, size: int) -> bytes:
        if self.allowance is not None and self.consumed + size > self.allowance:
            raise self._over_allowance()
        while len(self._unread) < size:
            # No more than asked for: what follows a PROXY header belongs to TLS.
            self._unread += await self._receive(min(size - len(self._unread), READ_SIZE))
        return self._take(size)

    async def read_until(self, terminator: bytes, most: int) -> bytes:
        """Up to and including `terminator`, which must come within `most` bytes."""
        start = 0
        while (found := self._unread.find(terminator, start, most)) < 0:
            if len(self._unread) >= most:
                raise ProtocolError(f"the {self.side} sent a frame of over {most} bytes")
            if self.allowance is not None and self.received > self.allowance:
                raise self._over_allowance()
            start = max(0, len(self._unread) - len(terminator))
            self._unread += await self._receive(RECORD)
        return await self.read_exactly(found + len(terminator))

    async def read_some(self) -> bytes:
        """Like `receive`, but within the allowance."""
        data = await self.receive(RECORD)
        if self.allowance is not None and self.received > self.allowance:
            raise self._over_allowance()
        return data

    def unread(self, data: bytes) -> None:
        """Put bytes back, to be read first."""
        self._unread[:0] = data

    @property
    def has_unread(self) -> bool:
        return bool(self._unread) or self.is_behind

    @property
    def consumed(self) -> int:
        """`received`, less what has been put back."""
        return self.received - len(self._unread)

    def _take(self, size: int) -> bytes:
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def push(self, chunks: Sequence[bytes | memoryview]) -> bool:
        """Send what the kernel takes now. False if that leaves something in `backlog`."""
        if len(chunks) == 1 and self._tls is None and not self.backlog:  # nearly every message
            try:
                sent = self._socket.send(chunks[0])
            except OSError as error:
                self._raise_if_lost(error)
                sent = 0
            self.sent += sent
            return sent == len(chunks[0]) or self._queue(chunks, sent)
        size = sum(map(len, chunks))
        if len(chunks) > (1 if self._tls else _FEW_VECTORS) and size <= _MAX_BYTES_AT_ONCE:
            chunks = (b"".join(chunks),)
        sent = 0 if self.backlog else self._write(chunks)
        return 0 < sent == size or self._queue(chunks, sent)

    def _queue(self, chunks: Sequence[bytes | memoryview], sent: int) -> bool:
        """Add what follows the first `sent` bytes to the backlog. Returns whether that is empty."""
        if not self.backlog:
            self._backlog_size = 0
        counted = {id(self.backlog[-1].obj)} if self.backlog else set()
        for chunk in chunks:
            if sent < len(chunk):
                rest = memoryview(chunk)[sent:]
                self._backlog_size += _BACKLOG_ENTRY_BYTES
                if id(rest.obj) not in counted:
                    counted.add(id(rest.obj))
                    self._backlog_size += memoryview(rest.obj).nbytes
                self.backlog.append(rest)
                self.queued += len(chunk) - sent
                sent = 0
            else:
                sent -= len(chunk)
        return not self.backlog

    @property
    def backlog_size(self) -> int:
        """The memory that the backlog keeps in use. A view of some bytes keeps all of them."""
        if not self.backlog:
            return 0
        return self._backlog_size + (self._encrypted_size if self._encrypted else 0)

    def send_backlog(self) -> None:
        """As much of it as the kernel takes now."""
        if backlog := self.backlog:
            sent = self._write(backlog[:_MAX_VECTORS])
            done = 0
            while done < len(backlog) and sent >= len(backlog[done]):
                sent -= len(backlog[done])
                done += 1
            del backlog[:done]
            if sent:
                backlog[0] = backlog[0][sent:]

    async def flush(self) -> None:
        """Wait until the backlog is sent. One task at a time."""
        while self.backlog:
            await trio.lowlevel.wait_writable(self._socket)
            self.send_backlog()

    async def send_all(self, data: bytes) -> None:
        self.push((data,))
        await self.flush()

    def _write(self, chunks: Sequence[bytes | memoryview]) -> int:
        sent = 0
        try:
            if self._tls:
                for chunk in chunks[:_MAX_VECTORS]:
                    view = memoryview(chunk)
                    while view and sent < _MAX_BYTES_AT_ONCE:
                        size = self._write_encrypted(self._tls, view[:READ_SIZE])
                        sent, view = sent + size, view[size:]
            else:
                sent = self._socket.sendmsg(chunks[:_MAX_VECTORS])
        except OSError as error:
            self._raise_if_lost(error)
        self.sent += sent
        return sent

    def _raise_if_lost(self, error: OSError) -> None:
        if not isinstance(error, BlockingIOError):
            self.backlog.clear()
            raise self._lost(error) from None

    def _write_encrypted(self, tls: Tls, plain: memoryview) -> int:
        """Counts nothing as sent until all of its records are, so it is offered again."""
        if not self._encrypted:
            self._encrypted, self._encrypted_size = tls.encrypt(plain), len(plain)
        if (sent := self._socket.send(self._encrypted)) < len(self._encrypted):
            self._encrypted = memoryview(self._encrypted)[sent:]
            raise BlockingIOError
        self._encrypted = b""
        return self._encrypted_size

    async def finish(self) -> None:
        """Send the backlog and wait for the peer to hang up. Run this under a deadline.

        Closing with input unread resets the connection, which can discard what was just sent.
        """
        with contextlib.suppress(Disconnected, OSError):
            await self.flush()
            tls, self._tls = self._tls, None
            if tls:
                await self.send_all(tls.close_notify())
            self._socket.shutdown(socket.SHUT_WR)
            while True:
                await self._receive(READ_SIZE)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self.backlog.clear()
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    def _lost(self, error: OSError) -> Disconnected:
        return Disconnected(f"lost the {self.side}: {error.strerror or error}")

    def _over_allowance(self) -> ProtocolError:
        return ProtocolError(f"the {self.side} sent over {self.allowance} bytes before its login")


def tune(sock: socket.socket) -> None:
    """Send small frames at once, and notice within two minutes a peer that has vanished."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 6)


async def _open_socket(address: Endpoint) -> socket.socket:
    """Racing a host's addresses costs more than the dial itself, so an IPv4 one skips that."""
    try:
        socket.inet_pton(socket.AF_INET, address.host)
    except OSError:
        opened = await trio.open_tcp_stream(address.host, address.port)
        return socket.socket(fileno=opened.socket.detach())
    sock = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        if (code := sock.connect_ex(address)) == errno.EINPROGRESS:
            await trio.lowlevel.wait_writable(sock)
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock


async def connect(
    address: Endpoint, tls: ssl.SSLContext | None, server_name: str | None = None
) -> Stream:
    """A stream to a broker. `server_name` defaults to its host. Raises `OSError`."""
    sock = await _open_socket(address)
    stream = Stream(sock, "broker")
    try:
        tune(sock)
        if tls:
            await stream.start_tls(tls, server_name or address.host)
    except BaseException:
        stream.close()
        raise
    return stream
