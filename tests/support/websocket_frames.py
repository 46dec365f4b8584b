"""A client's side of WebSocket on a plain socket, for tests that stall, or stop in mid-frame."""

import io

BINARY, CLOSE, PING = 2, 8, 9
REQUEST = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
_LAST = _MASKED = 0x80
_SHORT, _LONG = 126, 127  # in place of a length, which then follows in 2 or 8 bytes


def head(size, opcode=BINARY):
    """Its mask is zero, so the data follows as it is."""
    if size < _SHORT:
        length = bytes([_MASKED | size])
    elif size < 1 << 16:
        length = bytes([_MASKED | _SHORT]) + size.to_bytes(2)
    else:
        length = bytes([_MASKED | _LONG]) + size.to_bytes(8)
    return bytes([_LAST | opcode]) + length + bytes(4)


def frame(data, opcode=BINARY):
    return head(len(data), opcode) + data


def upgrade(sock, stream):
    """Takes over `stream`, which reads the socket. Returns one with the data inside the frames."""
    sock.sendall(REQUEST)
    if not (status := stream.readline()):
        raise ConnectionResetError("the connection has ended")
    assert b" 101 " in status, status
    while stream.readline().strip():
        pass
    return io.BufferedReader(_Data(stream))


class _Data(io.RawIOBase):
    def __init__(self, stream):
        self._stream = stream
        self._left = 0  # of the current frame

    def readable(self):
        return True

    def readinto(self, buffer):
        while not self._left:
            start = self._stream.read(2)
            if len(start) < 2 or start[0] == _LAST | CLOSE:
                return 0
            width = {_SHORT: 2, _LONG: 8}.get(start[1])
            self._left = int.from_bytes(self._stream.read(width)) if width else start[1]
        size = self._stream.readinto1(memoryview(buffer)[: self._left])
        self._left -= size
        return size

    def close(self):
        self._stream.close()
        super().close()
