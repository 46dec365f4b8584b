"""The two properties of a message that bear on access: `user_id`, and the CC and BCC headers."""

import struct

from mqgate.wire.amqp091.frames import ConnectionException

# A header frame's type, channel, payload size, class and weight, body size and property flags.
HEADER_HEAD = struct.Struct(">BHIIQH")
BASIC_CLASS = 60 << 16  # with a weight of zero

# The property flags.
CONTENT_TYPE = 0x8000
CONTENT_ENCODING = 0x4000
HEADERS = 0x2000
DELIVERY_MODE = 0x1000
PRIORITY = 0x0800
CORRELATION_ID = 0x0400
REPLY_TO = 0x0200
EXPIRATION = 0x0100
MESSAGE_ID = 0x0080
TIMESTAMP = 0x0040
TYPE = 0x0020
USER_ID = 0x0010
APP_ID = 0x0008
CLUSTER_ID = 0x0004
UNDEFINED_FLAGS = 0x0003
# A message with none of these needs no `read_properties`.
CHECKED_FLAGS = HEADERS | USER_ID | UNDEFINED_FLAGS

_LENGTH = struct.Struct(">I").unpack_from


def read_properties(data: bytes, at: int, end: int, flags: int) -> tuple[bytes | None, bytes]:
    """The user_id in `data[at:end]`, and the headers there if they may hold a CC or BCC.

    This runs for each message that has either, so it is unrolled, and steps over what it can.
    """
    user_id = None
    headers = headers_end = 0
    try:
        if flags & CONTENT_TYPE:
            at += data[at] + 1
        if flags & CONTENT_ENCODING:
            at += data[at] + 1
        if flags & HEADERS:
            headers = at + 4
            at = headers_end = headers + _LENGTH(data, at)[0]
        if flags & DELIVERY_MODE:
            at += 1
        if flags & PRIORITY:
            at += 1
        if flags & CORRELATION_ID:
            at += data[at] + 1
        if flags & REPLY_TO:
            at += data[at] + 1
        if flags & EXPIRATION:
            at += data[at] + 1
        if flags & MESSAGE_ID:
            at += data[at] + 1
        if flags & TIMESTAMP:
            at += 8
        if flags & TYPE:
            at += data[at] + 1
        if flags & USER_ID:
            start = at + 1
            at = start + data[at]
            user_id = data[start:at]
        if flags & APP_ID:
            at += data[at] + 1
        if flags & CLUSTER_ID:
            at += data[at] + 1
    except (IndexError, struct.error):
        at = -1
    if at != end or flags & UNDEFINED_FLAGS:
        raise ConnectionException("a message's properties do not fit their frame")
    # An array named CC or BCC cannot be written without these bytes: `A` is an array's type.
    if data.find(b"CCA", headers, headers_end) < 0:
        return user_id, b""
    return user_id, data[headers:headers_end]
