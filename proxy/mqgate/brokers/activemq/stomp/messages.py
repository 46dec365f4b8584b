"""Makes a SEND safe for STOMP consumers to read, and puts a MESSAGE's headers right again.

`forgery` says why.
"""

from collections.abc import Sequence

from mqgate.brokers.activemq import forgery, jmsx_user_id
from mqgate.brokers.activemq.destinations import BadName, Destination
from mqgate.brokers.activemq.forgery import CONTENT_LENGTH, SHADOWS, Forgery
from mqgate.brokers.activemq.stomp import dialect, names
from mqgate.wire.stomp.frames import (
    OLDEST,
    Headers,
    header_line,
)

SHADOWS_LINE = b"\n" + SHADOWS + b":"
COPIED_UP_TO = 4096
_MOVED = b"property."
# The broker makes no property of these.
_TAKEN = (b"destination", b"message-id", b"redelivered", b"subscription")


class Body:
    """A frame's body. It is searched as it comes, since a long one would take too long at once."""

    __slots__ = ("has_nul", "pieces", "size", "spells_nul")

    def __init__(self) -> None:
        self.pieces: list[bytes] = []  # the last ends with the frame's NUL
        self.size = 0
        self.has_nul = False
        self.spells_nul = False

    def add(self, data: bytes, start: int, end: int) -> None:
        """The frame's NUL, if it has come, is at `end`."""
        pieces = self.pieces
        self.size += end - start
        self.has_nul = self.has_nul or data.find(0, start, end) >= 0
        if pieces and not self.spells_nul:
            self.spells_nul = forgery.spells_nul(pieces[-1][-1:] + data[start : start + 1], 0, 2)
        self.spells_nul = self.spells_nul or forgery.spells_nul(data, start, end)
        if pieces and len(pieces[-1]) < COPIED_UP_TO:
            pieces[-1] += data[start : end + 1]  # a piece for each byte would cost 20 times more
        else:
            pieces.append(data[start : end + 1])


def clear_send(headers: Headers, body: Body) -> bool:
    """Raises `Forgery`.

    Returns whether another body may follow the same headers with no more than `spells_nul` asked.
    """
    shadowed = []
    for name in [name for name in headers if not (name in _TAKEN or forgery.is_plain_name(name))]:
        # The broker drops only the exact name of JMSXUserID, and a consumer may trim the others.
        if jmsx_user_id.may_name(name) or name == SHADOWS:
            del headers[name]
            continue
        forgery.check_name(name)
        if name in forgery.SHADOWABLE:
            shadowed.append(name)
    if shadowed:
        headers[SHADOWS] = forgery.write_shadows(dict.fromkeys(shadowed, b""))
    ends_head = forgery.check_texts(headers.values(), bool(shadowed))

    is_counted = CONTENT_LENGTH in headers
    # Given a type, the broker keeps the content-length as a property, whatever becomes of the body.
    is_counted_text = is_counted and headers.get(b"amq-msg-type", b"bytes").lower() != b"bytes"
    if is_counted and not is_counted_text and not ends_head:
        return True
    if (is_counted_text or not is_counted) and body.spells_nul:
        raise Forgery("a text holds overlong UTF-8")
    if body.has_nul:
        if ends_head:
            raise Forgery("a header holds a blank line, and the body a NUL")
        _check_text_with_nul(body)
    elif is_counted_text:
        del headers[CONTENT_LENGTH]
    return not is_counted


def _check_text_with_nul(body: Body) -> None:
    """The broker would replace what is not UTF-8, and so make the content-length false."""
    if body.size > forgery.MAX_TEXT_WITH_NUL:
        raise Forgery(f"a text of over {forgery.MAX_TEXT_WITH_NUL} bytes holds a NUL")
    try:
        b"".join(body.pieces).decode()
    except UnicodeDecodeError:
        raise Forgery("a text holds a NUL, and is not UTF-8") from None


def subscription_of(head: bytes, version: bytes) -> bytes:
    value = head.partition(b"\nsubscription:")[2].partition(b"\n")[0]
    return value if version == OLDEST else dialect.unescape(value, version)


def restore(head: bytes, version: bytes, read: Sequence[Destination], broker_acks: bool) -> bytes:
    """A MESSAGE's head with the broker's headers back, and what hid each as `property.NAME`.

    `read` is what its subscription names, if that is known. With `broker_acks`, the broker has
    written its own `ack` over any property.
    """
    start, _, rest = head.partition(SHADOWS_LINE)
    value, _, rest = rest.partition(b"\n")
    is_escaped = version != OLDEST
    shadowed = forgery.read_shadows(dialect.unescape(value, version) if is_escaped else value)
    head = start + b"\n" + rest
    if broker_acks:
        shadowed.pop(b"ack", None)
    for name in forgery.SHADOWABLE.intersection(shadowed):
        true_value = shadowed[name]
        if name == b"destination":
            true_value = _destination(true_value, read)
        line = b"\n" + header_line(name, true_value, version) if true_value else b""
        head = head.replace(b"\n%b:" % name, b"%b\n%b%b:" % (line, _MOVED, name))
    return head


def _destination(sent_to: bytes, read: Sequence[Destination]) -> bytes:
    """The broker names the queue or topic that delivers, which a wildcard leaves open."""
    if len(read) == 1 and not read[0].wildcard:
        return names.write(read)
    try:
        sent = names.read(sent_to)
    except BadName:
        return sent_to
    matchers = [part.matcher() for part in read]
    reached = [part for part in sent if any(matches(part) for matches in matchers)]
    return names.write((reached or sent)[:1])
