"""TLS in memory, so that a link moves many records with one system call."""

import contextlib
import ssl

RECORD = 16 * 1024
# A buffer of OpenSSL's never shrinks, so neither is given much at once.
_SLICE = 2 * RECORD


class Tls:
    """One end of a connection, the client's if `server_name` is given. Raises `ssl.SSLError`."""

    __slots__ = ("_incoming", "_outgoing", "_ssl", "closed")

    def __init__(self, context: ssl.SSLContext, server_name: str | None) -> None:
        self.closed = False  # the peer has sent its close_notify
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(
            self._incoming, self._outgoing, server_name is None, server_name
        )

    def handshake(self, received: bytes) -> bool:
        """Whether the handshake is over. However it goes, `output` is then due to the peer."""
        self._incoming.write(received)
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    def output(self) -> bytes:
        return self._outgoing.read()

    def chain(self) -> list[bytes]:
        """The peer's verified certificate and then its CAs, as DER."""
        if (own := self._ssl.getpeercert(binary_form=True)) is None:
            return []
        # Public from Python 3.13 on. A resumed session has no chain.
        verified = self._ssl._sslobj.get_verified_chain() or ()  # type: ignore[attr-defined]
        return [own, *(ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in verified[1:])]

    def decrypt(self, received: bytes) -> bytes:
        """What the records that are now whole hold, which may be nothing."""
        incoming, read, view = self._incoming, self._ssl.read, memoryview(received)
        records = []
        for at in range(0, len(view) or 1, _SLICE):
            incoming.write(view[at : at + _SLICE])
            try:
                while incoming.pending and not self.closed:
                    records.append(record := read(RECORD))
                    self.closed = not record
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLZeroReturnError:
                self.closed = True
        # OpenSSL answers some records with an alert, which waits here for our next write.
        if self._outgoing.pending > RECORD:
            raise ssl.SSLError(0, "too many TLS records were refused")
        return b"".join(records)

    def encrypt(self, plain: memoryview) -> bytes:
        records = []
        for at in range(0, len(plain), RECORD):
            self._ssl.write(plain[at : at + RECORD])
            records.append(self._outgoing.read())
        return b"".join(records)

    def close_notify(self) -> bytes:
        """Our close_notify. The answer is not awaited."""
        with contextlib.suppress(ssl.SSLError):
            self._ssl.unwrap()
        return self.output()
