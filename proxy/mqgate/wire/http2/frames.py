"""HTTP/2's frames (RFC 9113), and the settings with which a connection starts.

h2 writes the preface, and reads and acknowledges settings. None of its connections is kept: one
takes 16 KB, and 800 bytes more for each setting that a peer makes up. It sees no other frames,
because its objects for them cost more than a call costs the client and the broker together.
"""

import struct
from functools import cache

import h2.exceptions
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RemoteSettingsChanged
from h2.settings import SettingCodes, Settings

from mqgate.wire.http2.headers import MAX_HEADER_BYTES

MAX_STREAMS = 1024
MAX_FRAME = 16384
STREAM_WINDOW = 65535  # HTTP/2's default, with which every stream and connection starts
CONNECTION_WINDOW = 4 << 20
MAX_WINDOW = 2**31 - 1
_MAX_SETTINGS = 32  # in one frame; HTTP/2 defines six
_SETTING_SIZE = 6
_PRIORITY_SIZE = 5
WORD_SIZE = 4  # of a window increment, an error code or a stream's id
PING_SIZE = 8

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RESET, SETTINGS, PUSH, PING, GOAWAY, WINDOW, CONTINUATION = range(10)
END_STREAM, END_HEADERS, PADDED, WEIGHTED = 0x1, 0x4, 0x8, 0x20
ACK = 0x1

_HEAD = struct.Struct(">IBI")  # length << 8 | type, flags, stream
HEAD_SIZE = _HEAD.size
pack_head, read_head = _HEAD.pack, _HEAD.unpack_from


def build(kind: int, flags: int, stream_id: int, payload: bytes | memoryview) -> bytes:
    return pack_head(len(payload) << 8 | kind, flags, stream_id) + payload


def is_settings(head: bytes) -> bool:
    word, _, stream_id = read_head(head)
    return bool(word & 0xFF == SETTINGS and not stream_id)


def unpadded(flags: int, payload: bytes) -> bytes:
    """What a frame holds besides padding and priority. Raises `ValueError`."""
    start, end = _PRIORITY_SIZE if flags & WEIGHTED else 0, len(payload)
    if flags & PADDED:
        start, end = start + 1, end - int.from_bytes(payload[:1])
    if start > end:
        raise ValueError("an HTTP/2 frame shorter than its padding")
    return payload[start:end]


@cache
def greeting(server: bool) -> bytes:
    settings = {SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES}
    if server:
        settings[SettingCodes.MAX_CONCURRENT_STREAMS] = MAX_STREAMS
    else:
        settings[SettingCodes.ENABLE_PUSH] = 0
    control = H2Connection(H2Configuration(client_side=not server))
    control.local_settings = Settings(not server, settings)
    control.initiate_connection()
    return control.data_to_send()


def read_settings(server: bool, flags: int, payload: bytes) -> tuple[bytes, int | None]:
    """The answer to a peer's settings, and its streams' first window if that is among them.

    Raises `ValueError`.
    """
    if len(payload) > _SETTING_SIZE * _MAX_SETTINGS:
        raise ValueError(f"over {_MAX_SETTINGS} HTTP/2 settings in one frame")
    control = H2Connection(H2Configuration(client_side=not server))
    frame = build(SETTINGS, flags, 0, payload)
    try:
        [event] = control.receive_data(PREFACE + frame if server else frame)
    except h2.exceptions.H2Error:
        raise ValueError("malformed HTTP/2 settings") from None
    assert isinstance(event, RemoteSettingsChanged)
    window = event.changed_settings.get(SettingCodes.INITIAL_WINDOW_SIZE)
    return control.data_to_send(), window.new_value if window else None
