"""HTTP/2 frames by hand: h2 is too slow to flood with, and would not pass a limit."""

import struct

import hpack

from tests.brokers.rocketmq.grpc.connection import call_headers, framed
from tests.brokers.rocketmq.grpc.official import login

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RESET, SETTINGS, _, PING, _, WINDOW_UPDATE, CONTINUATION = range(10)
ACK = END_STREAM = 1
END_HEADERS = 4
MAX_FRAME_BYTES = 16384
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


# A peer's first frames, which give the other side all the credit that it could want.
WIDE_OPEN = frame(SETTINGS, 0, struct.pack(">HI", 4, 1 << 30)) + frame(
    WINDOW_UPDATE, 0, (1 << 30).to_bytes(4)
)
OPENING = PREFACE + WIDE_OPEN
