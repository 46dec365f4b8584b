"""From the client to the broker: every frame is accounted for before it is forwarded."""

import struct
from collections.abc import Callable

from mqgate.brokers.rabbitmq.amqp import methods
from mqgate.brokers.rabbitmq.amqp.arguments import extra_keys
from mqgate.brokers.rabbitmq.amqp.channel import Channel, UnverifiedBinding
from mqgate.brokers.rabbitmq.amqp.routes import Routes, read_route
from mqgate.brokers.rabbitmq.amqp.stream import FrameStream, NotYet, OutOfTime
from mqgate.brokers.rabbitmq.amqp.transactions import Transaction
from mqgate.brokers.rabbitmq.bindings import LookUpNeeded
from mqgate.brokers.rabbitmq.permissions import Refusal
from mqgate.runtime.session import Session
from mqgate.runtime.time_slice import TimeSlice
from mqgate.wire import Chunk
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.content import BASIC_CLASS, CHECKED_FLAGS, HEADER_HEAD, read_properties
from mqgate.wire.amqp091.frames import ConnectionException, Method, Reader, ReplyCode

# Each is judged again on a reload, in one turn of the event loop.
MAX_CONSUMERS = 5000
_ACK_FIELDS = struct.Struct(">QBB")  # the tag, the flags and the frame's end
_PUBLISH, _ACK = int(Method.PUBLISH), int(Method.ACK)
# Fields of a passive declare of the default exchange, which always fails and changes nothing.
_PROVOCATION = b"\0\0" + frames.short(b"") + frames.short(b"direct") + b"\1" + frames.long(b"")
FORCED_CLOSE_TEXT = b"operation not permitted on the default exchange"


class ClientStream(FrameStream):
    def __init__(
        self,
        session: Session,
        time_slice: TimeSlice,
        checks: methods.Checks,
        channels: dict[int, Channel],
        output: list[Chunk],
        frame_max: int,
        channel_max: int,
        on_connection_method: Callable[[int, Reader, bytes], None],
        check_with_broker: Callable[[Channel, LookUpNeeded | UnverifiedBinding], None],
    ) -> None:
        super().__init__(output, frame_max)
        self.channels = channels
        self.routes = Routes(session, checks.permissions, checks.bindings)
        self.suspended = False  # a new login is being checked, or the broker is being asked
        self.leaving = False  # the client is to go, and may take no more messages
        self._time_slice = time_slice
        self._checks = checks
        self._channel_max = channel_max
        self._on_connection_method = on_connection_method
        self._check_with_broker = check_with_broker
        self._transactions = checks.transactions.by_channel
        self._idle: dict[int, Channel] = {}  # open, between messages, and not transactional
        self._consumers = 0  # at most this many, on all channels
        self._keys_left: list[bytes] | None = None  # of a header that takes more than one turn

    def begin_turn(self) -> None:
        self._time_slice.begin()
        self.out_of_time = False

    def forget_verdicts(self) -> None:
        self.routes.forget()
        self._checks.bindings.forget_verdicts()
        self._keys_left = None

    def skim(self, data: bytes, at: int) -> int:
        """Steps over acknowledgements, and over messages that are known to be allowed.

        It decides nothing else: at the first doubt it leaves the frame to `on_frame`.
        """
        if self.suspended:
            # Nothing is parsed: a bad frame would end the connection before the check is made.
            raise NotYet
        idle, routes, largest, end = self._idle, self.routes, self.largest_payload, len(data)
        allowed, transaction = routes.allowed, None
        if self._transactions:
            idle, transaction = self._idle_at(data, at)
            allowed = transaction.recorded if transaction else allowed
        method_head, header_head = frames.METHOD_HEAD.unpack_from, HEADER_HEAD.unpack_from
        frame_head = frames.FRAME_HEAD.unpack_from
        try:
            while at < end:
                kind, number, size, method = method_head(data, at)
                if kind != 1 or number not in idle:
                    break
                header = at + size + 8
                if method != _PUBLISH:
                    if method != _ACK or size != 13 or not self._skim_ack(data, at, number):
                        break
                    at = header
                    continue
                route = data[at + 11 : header]
                if route not in allowed and (
                    transaction or not routes.quickly_allows(route) or self._time_slice.is_over()
                ):
                    break
                kind, same, size, class_id, length, flags = header_head(data, header)
                body = header + size + 8
                if kind != 2 or same != number or class_id != BASIC_CLASS:
                    break
                if not 14 <= size <= largest or data[body - 1] != 0xCE:
                    break
                if flags & CHECKED_FLAGS:
                    user_id, headers = read_properties(data, header + 21, body - 1, flags)
                    if headers or not (
                        user_id is None
                        or user_id == routes.user_id
                        or (not transaction and routes.may_claim(user_id))
                    ):
                        break
                if not length:
                    at = body
                elif length <= largest and frame_head(data, body) == (3, number, length):
                    at = body + length + 8
                else:
                    self._expect_body(idle[number], length, dropping=False)
                    at = body
                    break
        except (struct.error, IndexError, ConnectionException):
            pass
        return at

    def _idle_at(self, data: bytes, at: int) -> tuple[dict[int, Channel], Transaction | None]:
        """The channels that one `skim` may cover, and the transaction that they are in."""
        number = int.from_bytes(data[at + 1 : at + 3])
        if number in self._transactions and not self.channels[number].mid_message:
            return {number: self.channels[number]}, self._transactions[number]
        return self._idle, None

    def _skim_ack(self, data: bytes, at: int, number: int) -> bool:
        tag, flags, marker = _ACK_FIELDS.unpack_from(data, at + 11)
        if marker != 0xCE:
            return False
        self.channels[number].settle(tag, flags & 1)
        return True

    def on_frame(self, kind: int, number: int, frame: bytes) -> None:
        self._mind_the_time()
        if kind == frames.METHOD:
            method_id, fields = frames.read_method(frame)
            if not number:
                self._on_connection_method(method_id, fields, frame)
            elif method_id == Method.CHANNEL_OPEN:
                self._open(number, frame)
            else:
                self._on_method(self._channel(number), method_id, frame)
        elif kind == frames.HEADER:
            self._on_header(self._channel(number), frame)
        elif frame == frames.HEARTBEAT_FRAME:
            self.send(frame)
        else:
            raise ConnectionException(f"a frame of type {kind} on channel {number}")

    def on_body(self, number: int, size: int) -> bool:
        self._mind_the_time()
        channel = self._channel(number)
        if not channel.body_left or size > channel.body_left:
            raise ConnectionException(
                "a body frame goes beyond its message", ReplyCode.UNEXPECTED_FRAME
            )
        channel.body_left -= size
        if not channel.body_left:
            self.catch_up(channel)
        return not channel.dropping_body

    def refuse(self, channel: Channel, refusal: Refusal, offender: int) -> None:
        """Have the broker close the channel, and discard what the client sends on it.

        Its close is then reworded. An answer from here would overtake earlier replies, and
        a dropped publish would shift the numbers of later confirms.
        """
        channel.refusal = channel.refusal or frames.close(
            channel.number, ReplyCode[refusal.error_name], str(refusal), offender
        )
        self.wind_up(channel)

    def wind_up(self, channel: Channel) -> None:
        channel.ending = True
        self._checks.transactions.end(channel.number)
        self._idle.pop(channel.number, None)
        self.catch_up(channel)

    def catch_up(self, channel: Channel) -> None:
        """Do what had to wait for the end of a message or of a commit."""
        if channel.refusal and not channel.close_forced and channel.takes_methods:
            channel.close_forced = True
            self.send(frames.method(channel.number, Method.EXCHANGE_DECLARE, _PROVOCATION))
        if not (channel.ending or channel.mid_message or channel.transactional):
            self._idle[channel.number] = channel

    def cancel(self, channel: Channel, tag: bytes) -> None:
        """Cancel a consumer, and keep the answer from the client. The channel `takes_methods`."""
        channel.consumers.cancel(tag, hidden=True)
        self.send(frames.method(channel.number, Method.CANCEL, frames.short(tag), b"\0"))

    def after_earlier_methods(self, channel: Channel, then: Callable[[], None]) -> None:
        """Have `then` called when the broker has dealt with all that the channel has sent."""
        channel.when_caught_up = then
        self.cancel(channel, b"")  # no consumer has this tag, but the broker answers

    def forget_if_closed(self, channel: Channel) -> None:
        if not channel.closed_by_client and not channel.closed_by_broker:
            del self.channels[channel.number]

    def _mind_the_time(self) -> None:
        if self._time_slice.is_over():
            raise OutOfTime

    def _channel(self, number: int) -> Channel:
        if number not in self.channels:
            raise ConnectionException("expected 'channel.open'", ReplyCode.CHANNEL_ERROR)
        return self.channels[number]

    def _open(self, number: int, frame: bytes) -> None:
        if earlier := self.channels.get(number):
            if earlier.closed_by_client and not earlier.closed_by_broker:
                raise NotYet
            raise ConnectionException("second 'channel.open' seen", ReplyCode.CHANNEL_ERROR)
        if number > self._channel_max:
            raise ConnectionException(
                f"channel {number} is over the agreed limit", ReplyCode.NOT_ALLOWED
            )
        self.channels[number] = self._idle[number] = Channel(number)
        self.send(frame)

    def _on_method(self, channel: Channel, method_id: int, frame: bytes) -> None:
        if channel.mid_message:
            raise ConnectionException(
                "a method came in the middle of a message", ReplyCode.UNEXPECTED_FRAME
            )
        if method_id == Method.PUBLISH:
            read_route(frame[frames.METHOD_HEAD.size :])
            channel.publish = frame
            self._idle.pop(channel.number, None)
        elif method_id == Method.CHANNEL_CLOSE:
            if not channel.closed_by_client:
                channel.closed_by_client = True
                self.wind_up(channel)
                self.send(frame)
        elif method_id == Method.CHANNEL_CLOSE_OK:
            if not channel.closed_by_broker:
                raise ConnectionException(
                    "a 'channel.close-ok' answers nothing", ReplyCode.COMMAND_INVALID
                )
            channel.closed_by_broker = False
            self.forget_if_closed(channel)
            self.send(frame)
        elif self.leaving and method_id in (Method.GET, Method.CONSUME):
            pass  # would take messages that nobody receives
        elif method_id == Method.CANCEL_OK:
            pass  # answers the broker's cancel, which mqgate has followed up already
        elif not channel.ending:
            self._judge(channel, method_id, frame)

    def _judge(self, channel: Channel, method_id: int, frame: bytes) -> None:
        try:
            judged = methods.judge(self._checks, channel, frame)
        except Refusal as refusal:
            self.refuse(channel, refusal, method_id)
            return
        except LookUpNeeded as needed:
            if channel.takes_methods:
                self._check_with_broker(channel, needed)
            raise NotYet from None
        channel.found_types.clear()
        channel.looked_for_queue = False
        if method_id in (Method.CONSUME, Method.CANCEL):
            self._count_consumer()
        elif method_id == Method.TX_SELECT:
            self._idle.pop(channel.number, None)
        self.send(judged)
        if binding := channel.unverified:
            channel.unverified = None
            self._check_with_broker(channel, binding)

    def _count_consumer(self) -> None:
        self._consumers += 1
        if self._consumers > MAX_CONSUMERS:
            self._consumers = sum(each.consumers.count for each in self.channels.values())
        if self._consumers > MAX_CONSUMERS:
            raise ConnectionException(f"over {MAX_CONSUMERS} consumers", ReplyCode.NOT_ALLOWED)

    def _on_header(self, channel: Channel, frame: bytes) -> None:
        publish = channel.publish
        if publish is None:
            raise ConnectionException(
                "a content header follows no publish", ReplyCode.UNEXPECTED_FRAME
            )
        if len(frame) <= HEADER_HEAD.size:
            raise ConnectionException("a content header is too short")
        _, _, _, class_id, length, flags = HEADER_HEAD.unpack_from(frame)
        if class_id != BASIC_CLASS:
            raise ConnectionException(
                "a content header is not of class 60", ReplyCode.UNEXPECTED_FRAME
            )
        if not channel.ending:
            try:
                self._need_to_publish(channel, publish[frames.METHOD_HEAD.size :], frame, flags)
                self.send(publish + frame)
            except Refusal as refusal:
                self.refuse(channel, refusal, Method.PUBLISH)
        channel.publish = self._keys_left = None
        self._expect_body(channel, length, dropping=channel.ending)

    def _need_to_publish(self, channel: Channel, route: bytes, header: bytes, flags: int) -> None:
        self.routes.require(route)
        transactions = self._checks.transactions
        if channel.transactional:
            transactions.add_route(channel.number, route)
        if not flags & CHECKED_FLAGS:
            return
        if self._keys_left is None:
            user_id, headers = read_properties(header, HEADER_HEAD.size, len(header) - 1, flags)
            if user_id is not None and user_id != self.routes.user_id:
                self.routes.authorize_user_id(user_id)
                if channel.transactional:
                    transactions.by_channel[channel.number].other_user_id = user_id
            self._keys_left = extra_keys(headers)[::-1]
        exchange, _ = read_route(route)
        while self._keys_left:
            self.routes.authorize_key(exchange, self._keys_left[-1])
            key = self._keys_left.pop()
            if channel.transactional:
                transactions.add(channel.number, exchange, key)
            self._mind_the_time()

    def _expect_body(self, channel: Channel, length: int, dropping: bool) -> None:
        channel.body_left, channel.dropping_body = length, dropping
        self._idle.pop(channel.number, None)
        self.catch_up(channel)
