"""TLS in memory, so that a stream moves many records with one system call.

An `ssl.MemoryBIO` never shrinks. A pair for each connection would stay as large as the largest
read and write that it had ever seen, so all connections of a thread share one pair instead.
Every method empties both before it returns or raises: no byte is left for another connection.
OpenSSL itself keeps a record that has arrived in part, and frees that buffer when it is whole.
"""

import contextlib
import ssl
import sys
import threading

RECORD = 16 * 1024


class _SharedBuffers(threading.local):
    def __init__(self) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()


_shared = _SharedBuffers()


class Tls:
    """One end of a connection, the client's if `server_name` is given. Raises `ssl.SSLError`.

    Use it only in the thread that made it.
    """

    __slots__ = ("_incoming", "_outgoing", "_ssl", "_unread", "_unsent", "closed")

    def __init__(self, context: ssl.SSLContext, server_name: str | None) -> None:
        self.closed = False  # the peer has sent its close_notify
        self._incoming, self._outgoing = _shared.incoming, _shared.outgoing
        self._unread = b""  # records that came with the end of the handshake
        self._unsent = b""  # handshake messages and alerts
        self._ssl = context.wrap_bio(
            self._incoming, self._outgoing, server_name is None, server_name
        )

    def handshake(self, received: bytes) -> bool:
        """Whether the handshake is over. Whatever the outcome, send `output` to the peer next."""
        try:
            self._incoming.write(received)
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self._unread = self._incoming.read()
            self._unsent += self._outgoing.read()
        return True

    def output(self) -> bytes:
        unsent, self._unsent = self._unsent, b""
        return unsent

    def chain(self) -> list[bytes]:
        """The peer's verified certificate and then its CAs, as DER. Resumed sessions lack CAs."""
        if (own := self._ssl.getpeercert(binary_form=True)) is None:
            return []
        if sys.version_info >= (3, 13):
            return [own, *self._ssl.get_verified_chain()[1:]]
        verified = self._ssl._sslobj.get_verified_chain() or ()  # type: ignore[attr-defined]
        return [own, *(ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in verified[1:])]

    def decrypt(self, received: bytes) -> bytes:
        """The content of the records that are now whole, which may be nothing."""
        if self._unread:
            received, self._unread = self._unread + received, b""
        incoming, read = self._incoming, self._ssl.read
        records = []
        try:
            incoming.write(received)
            while incoming.pending and not self.closed:
                records.append(record := read(RECORD))
                self.closed = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.closed = True
        finally:
            incoming.read()  # whatever follows a close_notify or a bad record
            # OpenSSL answers some records with an alert, which goes out with our next write.
            self._unsent += self._outgoing.read()
        if len(self._unsent) > RECORD:
            raise ssl.SSLError(0, "too many TLS records were refused")
        return b"".join(records)

    def encrypt(self, plain: memoryview) -> bytes:
        try:
            while plain:
                plain = plain[self._ssl.write(plain) :]
        finally:
            records = self._outgoing.read()
        return self.output() + records if self._unsent else records

    def close_notify(self) -> bytes:
        """Our last record. The peer's answer is not awaited."""
        try:
            with contextlib.suppress(ssl.SSLError):
                self._ssl.unwrap()
        finally:
            self._unsent += self._outgoing.read()
        return self.output()
