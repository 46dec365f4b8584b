"""HTTP/2 frames by hand: h2 is too slow to flood with, and would not pass a limit."""

import struct
import threading
from collections import Counter

import hpack

from tests.brokers.rocketmq.grpc.connection import call_headers, framed
from tests.brokers.rocketmq.grpc.official import login

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RESET, SETTINGS, _, PING, _, WINDOW_UPDATE, CONTINUATION = range(10)
ACK = END_STREAM = 1
END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
MAX_FRAME_BYTES = 16384
FIRST_WINDOW = 65535
GRPC_PREFIX = 5  # the bytes before each message: a flag and its length


def frame(kind, stream, payload=b"", flags=0):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def read_head(data):
    """A frame's size, kind, flags and stream."""
    return int.from_bytes(data[:3]), *struct.unpack(">3xBBI", data)


def block(fields):
    """These headers, written so that they leave HPACK's table alone and can be sent again."""
    return hpack.Encoder().encode(hpack.NeverIndexedHeaderTuple(*each) for each in fields)


def calling(rpc, user="alice", password=None):
    return block(call_headers(rpc, login(user, password)))


def headers(stream, written, end=False):
    return frame(HEADERS, stream, written, END_HEADERS | end)


def call(stream, written, request):
    data = framed(request)
    pieces = (
        frame(DATA, stream, data[at : at + MAX_FRAME_BYTES])
        for at in range(0, len(data), MAX_FRAME_BYTES)
    )
    return headers(stream, written) + b"".join(pieces) + frame(DATA, stream, flags=END_STREAM)


class SendWindows:
    """What the peer lets us send. One thread reads its frames while another waits to send."""

    def __init__(self):
        self._first = FIRST_WINDOW  # of each stream
        self._change = Counter()  # granted less sent, by stream; 0 is the connection
        self._changed = threading.Condition()

    def note(self, kind, stream, payload):
        """Take a SETTINGS or WINDOW_UPDATE frame."""
        with self._changed:
            if kind == WINDOW_UPDATE:
                self._change[stream] += int.from_bytes(payload)
            else:
                settings = dict(struct.iter_unpack(">HI", payload))
                self._first = settings.get(_INITIAL_WINDOW_SIZE, self._first)
            self._changed.notify_all()

    def data_frames(self, stream, data):
        """Yields each one when there is room for it."""

        def room():
            return min(FIRST_WINDOW + self._change[0], self._first + self._change[stream])

        while data:
            with self._changed:
                if not self._changed.wait_for(lambda: room() > 0, 60):
                    raise TimeoutError("the peer's window stays closed")
                size = min(len(data), room(), MAX_FRAME_BYTES)
                self._change.subtract({0: size, stream: size})
            yield frame(DATA, stream, data[:size])
            data = data[size:]


# A peer's first frames, which give the other side all the credit that it could want.
WIDE_OPEN = frame(SETTINGS, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, 1 << 30)) + frame(
    WINDOW_UPDATE, 0, (1 << 30).to_bytes(4)
)
OPENING = PREFACE + WIDE_OPEN
