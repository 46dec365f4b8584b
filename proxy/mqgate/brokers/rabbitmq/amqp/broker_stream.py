"""From the broker to the client: followed for what it says of channels, queues and consumers."""

from mqgate.brokers.rabbitmq.amqp.channel import Channel, ExclusiveDeclare, NamelessQueue
from mqgate.brokers.rabbitmq.amqp.channels import FORCED_CLOSE_TEXT, Channels
from mqgate.brokers.rabbitmq.amqp.methods import DELETE_QUEUE_NO_WAIT, Checks
from mqgate.brokers.rabbitmq.permissions import Refusal
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.time_slice import TimeSlice
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import (
    FRAME_HEAD,
    METHOD,
    METHOD_HEAD,
    OVERHEAD,
    ConnectionException,
    Method,
    Reader,
)

_DELIVER, _ACK = int(Method.DELIVER), int(Method.ACK)
_AWAITED = frozenset(frames.REPLIES.values())
_ALARMS = Method.BLOCKED, Method.UNBLOCKED
_METHOD_HEAD_BYTES = METHOD_HEAD.size
_read_method_head = METHOD_HEAD.unpack_from


class BrokerStream:
    """Only method frames are ever gathered. Headers and bodies are streamed."""

    def __init__(
        self, buffer: FrameBuffer, checks: Checks, channels: Channels, max_payload: int
    ) -> None:
        self.blocked = False  # by a resource alarm: the broker delivers, but does not read
        self._buffer = buffer
        self._checks = checks
        self._channels = channels
        self._by_number = channels.by_number
        self._max_payload = max_payload
        self._muted: set[int] = set()

    def mute(self, channel: Channel) -> None:
        """Discard the channel's deliveries, from the next one until it closes."""
        channel.muted = True
        self._muted.add(channel.number)

    def fast_path(self, data: bytes, start: int) -> int:
        """How many bytes from `start` are deliveries, confirms, content or heartbeats.

        The count reaches past `data` if that ends inside such a frame.
        """
        if self._muted:
            return 0
        head, channels = _read_method_head, self._by_number
        at, last = start, len(data) - _METHOD_HEAD_BYTES
        method_frame, deliver, overhead = METHOD, _DELIVER, OVERHEAD
        while at <= last:
            kind, number, size, method = head(data, at)
            if kind == method_frame:
                if method == deliver and number in channels:
                    channels[number].delivered += 1
                elif method != _ACK:
                    break
            at += size + overhead
        return at - start

    def read_slowly(self, time_slice: TimeSlice) -> None:
        """Deal with the buffer's frames, from one that `fast_path` has stopped at."""
        buffer = self._buffer
        while buffer.is_readable and not time_slice.is_over() and buffer.need(FRAME_HEAD.size):
            self._on_frame(buffer.data, buffer.at)
            if buffer.is_readable and (count := self.fast_path(buffer.data, buffer.at)):
                buffer.forward(count)

    def _on_frame(self, data: bytes, at: int) -> None:
        kind, number, size = FRAME_HEAD.unpack_from(data, at)
        if size > self._max_payload:
            raise ConnectionException(f"a frame of {size} bytes is over {self._max_payload}")
        length = size + OVERHEAD
        if kind != METHOD:
            forwarded = not (number in self._muted and self._by_number[number].dropping_delivery)
        elif self._buffer.need(length):
            frames.check_end(data, at + length)
            forwarded = self._on_method(number, *frames.read_method(data[at : at + length]))
        else:
            return
        if forwarded:
            self._buffer.forward(length)
        else:
            self._buffer.drop(length)

    def _on_method(self, number: int, method_id: int, fields: Reader) -> bool:
        """Returns whether to forward it."""
        channel = self._by_number.get(number)
        if channel is None:
            if method_id in _ALARMS:
                self.blocked = method_id == Method.BLOCKED
            return True
        channel.dropping_delivery = channel.muted and method_id == Method.DELIVER
        forwarded = not channel.dropping_delivery and self._follow(channel, method_id, fields)
        self._channels.count_records(channel)
        return forwarded

    def _follow(self, channel: Channel, method_id: int, fields: Reader) -> bool:
        """Take note of a method, and say whether to forward it."""
        match method_id:
            case Method.DELIVER:
                channel.delivered += 1
            case Method.GET_OK | Method.GET_EMPTY:
                channel.gets -= 1
                channel.delivered += method_id == Method.GET_OK
            case Method.CANCEL_OK:
                expected = channel.consumers.confirm_cancel(fields.short())
                if not channel.consumers.count:
                    channel.forget_former_queues()
                if b"" not in channel.consumers.leaving:
                    channel.caught_up()
                return expected
            case Method.CANCEL:
                self._on_cancel(channel, fields.short())
            case Method.TX_COMMIT_OK:
                channel.committing = False
                self._channels.resume(channel)
            case Method.CHANNEL_CLOSE:
                return self._on_close(channel, fields)
            case Method.CHANNEL_CLOSE_OK if channel.closed_by_client:
                channel.closed_by_client = False
                self._forget_consumers(channel)
                self._channels.forget_if_closed(channel)
            case _ if method_id in _AWAITED and channel.awaited:
                awaited = channel.awaited.pop(0)
                if isinstance(awaited, NamelessQueue):
                    return self._on_generated_name(channel, awaited, fields.short())
                if isinstance(awaited, ExclusiveDeclare):
                    awaited.confirmed()
                elif awaited:
                    awaited()
        return True

    def _on_cancel(self, channel: Channel, tag: bytes) -> None:
        """The broker has cancelled a consumer. Cancel it from this side too, to make that final.

        From RabbitMQ 4.3, a consumer that timed out would resume once it acknowledges.
        """
        if channel.consumers.is_unambiguous(tag) and channel.takes_methods and not channel.ending:
            self._channels.cancel(channel, tag)

    def _on_generated_name(self, channel: Channel, queue: NamelessQueue, name: bytes) -> bool:
        try:
            self._checks.permissions.authorize_queue_declare(name, queue.arguments, is_own=True)
        except Refusal as refusal:
            if channel.takes_methods and not channel.close_forced:
                fields = frames.TICKET, frames.short(name), bytes([DELETE_QUEUE_NO_WAIT])
                self._channels.send(channel, Method.QUEUE_DELETE, *fields)
            self._channels.refuse(channel, refusal, Method.QUEUE_DECLARE)
            return False
        confirmed = self._checks.bindings.add_queue(name, queue.arguments, queue.temporary)
        confirmed()
        self._checks.declared.add_generated(name)
        later = any(isinstance(each, NamelessQueue) for each in channel.awaited)
        if channel.last_queue is None and not later:
            channel.last_queue = name
        return True

    def _on_close(self, channel: Channel, fields: Reader) -> bool:
        channel.closed_by_broker = True
        self._forget_consumers(channel)
        self._channels.begin_closing(channel)
        fields.take(2)  # the reply code
        # The close may be for an earlier error, which the client should hear of instead.
        if channel.refusal and channel.close_forced and fields.short().endswith(FORCED_CLOSE_TEXT):
            self._buffer.insert(channel.refusal)
            return False
        return True

    def _forget_consumers(self, channel: Channel) -> None:
        channel.stop_consuming()
        channel.caught_up()
        self._muted.discard(channel.number)
