"""A STOMP connection after its login: framing, heart-beats and revocation."""

import re
import secrets
from collections.abc import Callable, Iterator
from functools import partial

from mqgate.brokers.activemq.access import Access
from mqgate.brokers.activemq.filter import (
    CACHED_VERDICTS,
    MAX_CACHED_LENGTH,
    UNCONFIRMED_REMOVALS,
    ActiveMqFilter,
)
from mqgate.brokers.activemq.forgery import spells_nul
from mqgate.brokers.activemq.stomp import dialect
from mqgate.brokers.activemq.stomp.broker_stream import BrokerStream
from mqgate.brokers.activemq.stomp.commands import Commands
from mqgate.brokers.activemq.stomp.messages import COPIED_UP_TO, Body
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import CloseReason
from mqgate.wire.stomp.frames import (
    HEAD_END,
    NOT_BLANK,
    Head,
)

# A broker that is holding back a producer reads nothing more from that connection, not even our
# UNSUBSCRIBE, and goes on delivering.
_CANCEL_SECONDS = 3.0

# A run of ACKs that hold nothing but short, plain ids, each once. No rule bears on these.
_ID = rb":(?=.{1,1000}\n)[!-\[\]-~]*+(?:\\c[!-\[\]-~]*+)*+\n"
_PLAIN_ACKS = re.compile(
    rb"(?:ACK\n(?:id%b|message-id%b(?:subscription%b)?|subscription%bmessage-id%b)\n\0\n?)++"
    % ((_ID,) * 5)
).match


class StompFilter(ActiveMqFilter):
    def __init__(self, access: Access, version: bytes) -> None:
        super().__init__(access)
        self._version = version
        self._commands = Commands(access, version, self.to_broker.append, self.reply)
        self._token = b"mqgate-" + secrets.token_hex(8).encode()
        self._broker_stream = BrokerStream(
            self.to_client, self._token, self._receipt, self.release_replies, self._commands.restore
        )
        self._awaited: dict[bytes, Callable[[], None]] = {}  # by mqgate's own receipt ids
        self._cancelling: set[bytes] = set()  # those that must come in time
        # The heads of allowed SENDs, each with its canonical form and its content-length.
        self._sends: dict[bytes, tuple[bytes, int | None]] = {}
        # A frame whose body is still coming. It is judged when whole, by the rules of that time.
        self._head: bytes | None = None
        self._length: int | None = None
        self._body = Body()
        self._searched = 0  # of an unfinished head, without finding its end

    def read_frames(self, data: bytes) -> tuple[int, int]:
        out, sends, size = self.to_broker, self._sends, len(data)
        limit = min(self.session.limits.frame_size, dialect.MAX_FRAME_BYTES)
        before, is_odd = len(out), 0xC0 in data or 0xE0 in data
        at = 0 if self._head is None else self._gather(data, 0, limit)
        while at < size:
            if data[at] in b"\r\n":
                at = text.start() if (text := NOT_BLANK.search(data, at)) else size
                continue
            if data[at] == 65 and not self._searched and (acks := _PLAIN_ACKS(data, at)):
                out.append(acks[0].replace(b"\\c", b":").replace(b"\0\n", b"\0"))
                at = acks.end()
                continue
            found = HEAD_END.search(data, at + self._searched, at + dialect.MAX_HEAD_BYTES)
            if found is None:
                if size - at >= dialect.MAX_HEAD_BYTES:
                    raise ProtocolError(
                        f"STOMP headers are longer than {dialect.MAX_HEAD_BYTES} bytes"
                    )
                self._searched = max(0, size - at - 2)
                break
            self._searched = 0
            head_end, body = found.span()
            head = data[at:head_end]
            if known := sends.get(head):
                end = data.find(b"\0", body) if known[1] is None else body + known[1]
                whole = body <= end < size and not data[end] and end - body <= limit
                if whole and not (is_odd and known[1] is None and spells_nul(data, body, end)):
                    at = end + 1
                    source = data if end - body <= COPIED_UP_TO else memoryview(data)
                    out += known[0], source[body:at]
                    continue
            if not self.has_time():
                break
            self._head = head
            parsed = dialect.read_head(head, self._version)
            self._length = dialect.content_length(parsed.headers)
            at = self._gather(data, body, limit, parsed)
        if len(out) == before:
            # The broker must hear of a client that is alive, whatever became of its bytes.
            out.append(b"\n")
        return at, 0

    def _gather(self, data: bytes, at: int, limit: int, parsed: Head | None = None) -> int:
        """Take the body of the frame in hand from `data`. Returns how far that got."""
        length, body = self._length, self._body
        end = data.find(b"\0", at) if length is None else at + length - body.size
        whole = 0 <= end < len(data)
        end = end if whole else len(data)
        body.add(data, at, end)
        if max(body.size, length or 0) > limit:
            raise ProtocolError(f"a STOMP body is over the limit of {limit} bytes")
        if not whole:
            return end
        if data[end]:
            raise ProtocolError("a STOMP frame does not end where its content-length says")
        head, self._head, self._body = self._head or b"", None, Body()
        self._judge(head, parsed or dialect.read_head(head, self._version), body)
        return end + 1

    def _judge(self, head: bytes, parsed: Head, body: Body) -> None:
        # The broker ends any other frame at its first NUL, whatever its content-length.
        if body.size and parsed.command != b"SEND":
            raise ProtocolError("only SEND may have a body")
        if self._length is not None:
            parsed.headers[b"content-length"] = b"%d" % self._length
        canonical = self._commands.take(parsed, body)
        if canonical is None:
            return
        self.to_broker.append(canonical)
        self.to_broker.extend(body.pieces)
        if parsed.command == b"UNSUBSCRIBE" and not self._awaited:
            parts = sum(len(each.parts) for each in self._commands.leaving)
            if parts >= UNCONFIRMED_REMOVALS:
                self._confirm_leaving()
        if parsed.command == b"BEGIN":
            # An id can serve again, and each transaction must learn where it sends to.
            named = b"\ntransaction:"
            for known in [known for known in self._sends if named in known]:
                del self._sends[known]
        if self._commands.repeatable and len(head) <= MAX_CACHED_LENGTH:
            if len(self._sends) >= CACHED_VERDICTS:
                self._sends.clear()
            self._sends[head] = canonical, self._length

    def from_broker(self, data: bytes) -> None:
        self._broker_stream.feed(data)

    @property
    def between_frames(self) -> bool:
        return self._broker_stream.between_frames

    def forget_verdicts(self) -> None:
        self._sends.clear()
        self._commands.forget_verdicts()

    def review_consumers(self) -> Iterator[None]:
        commands = self._commands
        for subscription in commands.nameless:
            if not self.access.may_go_on(subscription.parts):
                self.end(CloseReason.REVOKED, "a subscription that shares its id was revoked")
                return
            yield
        # Messages already on their way still go out: with `ack:auto` the broker has let them go.
        for subscription in list(commands.subscriptions.values()):
            if not self.access.may_go_on(subscription.parts):
                receipt = self._expect(lambda: None)
                commands.stop(subscription, receipt)
                self._insist(receipt)
            yield
        for subscription in commands.leaving:
            if not self.access.may_go_on(subscription.parts, logged=False):
                self._insist(self._confirm_leaving())
                return
            yield

    def _expect(self, then: Callable[[], None]) -> bytes:
        """A receipt id that no client can guess, and so none can have the broker answer."""
        receipt = self._token + secrets.token_hex(8).encode()
        self._awaited[receipt] = then
        return receipt

    def _insist(self, receipt: bytes) -> None:
        if not self._cancelling:
            self.after(_CANCEL_SECONDS, self._check_cancelled)
        self._cancelling.add(receipt)

    def _confirm_leaving(self) -> bytes:
        commands = self._commands
        asked = set(commands.leaving)

        def confirmed() -> None:
            gone = (each for each in commands.leaving if each in asked)
            self.access.count_reading(-sum(len(each.parts) for each in gone))
            commands.leaving = [each for each in commands.leaving if each not in asked]

        receipt = self._expect(confirmed)
        commands.synchronise(receipt)
        return receipt

    def _check_cancelled(self) -> None:
        if self._cancelling:
            self.end(
                CloseReason.REVOKED, "the broker did not cancel a revoked subscription in time"
            )

    def _receipt(self, receipt: bytes, done: bool) -> None:
        if (then := self._awaited.pop(receipt, None)) and done:
            self._cancelling.discard(receipt)
            then()

    def consuming(self) -> list[str]:
        subscriptions = [*self._commands.subscriptions.values(), *self._commands.nameless]
        return sorted({str(part) for each in subscriptions for part in each.parts})

    def send_barrier(self) -> None:
        receipt = self._expect(partial(self.end, CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value))
        self.to_broker.append(dialect.frame(b"DISCONNECT", {b"receipt": receipt}, self._version))

    def farewell(self, ending: CloseReason) -> bytes:
        if ending is CloseReason.SHUTDOWN:
            return dialect.error("The server is shutting down; connect again", self._version)
        return dialect.error(f"The connection was {ending.value}", self._version)
