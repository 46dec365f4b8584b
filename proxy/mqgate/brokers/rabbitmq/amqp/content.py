"""The two properties of a message that bear on access: `user_id`, and the CC and BCC headers."""

import struct

from mqgate.brokers.rabbitmq.amqp.wire import ARRAY, STRING, Code, Refusal, Violation, items, pick

# A header frame's type, channel, payload size, class and weight, body size and property flags.
HEADER_HEAD = struct.Struct(">BHIIQH")
BASIC_CLASS = 60 << 16
# Flags that make the properties worth reading: headers, user_id, and two that name nothing.
TELLING_FLAGS = 0x2013
MAX_EXTRA_KEYS = 1000

_LENGTH = struct.Struct(">I").unpack_from


def read_properties(data: bytes, at: int, end: int, flags: int) -> tuple[bytes | None, bytes]:
    """The user_id in `data[at:end]`, and the headers there if they may hold `extra_keys`.

    This runs for each message that has either, so it is unrolled, and steps over what it can.
    """
    user_id = None
    headers = headers_end = 0
    try:
        if flags & 0x8000:  # content-type
            at += data[at] + 1
        if flags & 0x4000:  # content-encoding
            at += data[at] + 1
        if flags & 0x2000:
            headers = at + 4
            at = headers_end = headers + _LENGTH(data, at)[0]
        if flags & 0x1000:  # delivery-mode
            at += 1
        if flags & 0x0800:  # priority
            at += 1
        if flags & 0x0400:  # correlation-id
            at += data[at] + 1
        if flags & 0x0200:  # reply-to
            at += data[at] + 1
        if flags & 0x0100:  # expiration
            at += data[at] + 1
        if flags & 0x0080:  # message-id
            at += data[at] + 1
        if flags & 0x0040:  # timestamp
            at += 8
        if flags & 0x0020:  # type
            at += data[at] + 1
        if flags & 0x0010:
            start = at + 1
            at = start + data[at]
            user_id = data[start:at]
        if flags & 0x0008:  # app-id
            at += data[at] + 1
        if flags & 0x0004:  # cluster-id
            at += data[at] + 1
    except (IndexError, struct.error):
        at = -1
    if at != end or flags & 0x0003:
        raise Violation("a message's properties do not fit their frame")
    # An array named CC or BCC cannot be written without these bytes.
    if data.find(b"CCA", headers, headers_end) < 0:
        return user_id, b""
    return user_id, data[headers:headers_end]


def extra_keys(headers: bytes) -> list[bytes]:
    """The broker refuses a CC or BCC that is no array, and passes over items that are no text."""
    keys = [
        item.raw
        for header in pick(headers, b"CC", b"BCC").values()
        if header.kind == ARRAY
        for item in items(header.raw)
        if item.kind == STRING
    ]
    if len(keys) > MAX_EXTRA_KEYS:
        raise Refusal(Code.PRECONDITION_FAILED, f"over {MAX_EXTRA_KEYS} CC and BCC keys")
    return keys
