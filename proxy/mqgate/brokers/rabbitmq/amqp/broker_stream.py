"""From the broker to the client: followed for what it says of channels, queues and consumers."""

from mqgate.brokers.rabbitmq.amqp.channel import Channel, NamelessQueue
from mqgate.brokers.rabbitmq.amqp.client_stream import FORCED_CLOSE_TEXT, ClientStream
from mqgate.brokers.rabbitmq.amqp.methods import Checks
from mqgate.brokers.rabbitmq.amqp.stream import FrameStream
from mqgate.brokers.rabbitmq.permissions import Refusal
from mqgate.wire import Chunk
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import Method, Reader

_DELIVER, _ACK = int(Method.DELIVER), int(Method.ACK)
_AWAITED = frozenset(frames.REPLIES.values())
_ALARMS = Method.BLOCKED, Method.UNBLOCKED
_DELETE_NO_WAIT = b"\x04"


class BrokerStream(FrameStream):
    def __init__(
        self, checks: Checks, output: list[Chunk], largest_payload: int, client: ClientStream
    ) -> None:
        super().__init__(output, largest_payload)
        self._checks = checks
        self._client = client
        self._channels = client.channels
        self.blocked = False  # by a resource alarm: the broker delivers, but does not read
        self._muted: set[int] = set()

    def mute(self, channel: Channel) -> None:
        """Discard the channel's deliveries, from the next one until it closes."""
        channel.muted = True
        self._muted.add(channel.number)

    def skim(self, data: bytes, at: int) -> int:
        """Steps over deliveries, confirms, content and heartbeats."""
        if self._muted:
            return at
        head, channels, last = frames.METHOD_HEAD.unpack_from, self._channels, len(data) - 11
        while at <= last:
            kind, number, size, method = head(data, at)
            if kind == 1:
                if method == _DELIVER and number in channels:
                    channels[number].delivered += 1
                elif method != _ACK:
                    break
            at += size + 8
        return at

    def on_frame(self, kind: int, number: int, frame: bytes) -> None:
        channel = self._channels.get(number)
        if channel is None:
            if kind == frames.METHOD and (method_id := frames.read_method(frame)[0]) in _ALARMS:
                self.blocked = method_id == Method.BLOCKED
            self.send(frame)
        elif kind == frames.METHOD:
            method_id, fields = frames.read_method(frame)
            channel.dropping_delivery = channel.muted and method_id == Method.DELIVER
            if not channel.dropping_delivery and self._follow(channel, method_id, fields):
                self.send(frame)
        elif not channel.dropping_delivery:
            self.send(frame)

    def on_body(self, number: int, size: int) -> bool:
        return not (number in self._muted and self._channels[number].dropping_delivery)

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
                if b"" not in channel.consumers.leaving:
                    channel.caught_up()
                return expected
            case Method.CANCEL:
                self._cancelled(channel, fields.short())
            case Method.TX_COMMIT_OK:
                channel.committing = False
                self._client.catch_up(channel)
            case Method.CHANNEL_CLOSE:
                return self._closed(channel, fields)
            case Method.CHANNEL_CLOSE_OK if channel.closed_by_client:
                channel.closed_by_client = False
                self._stopped(channel)
                self._client.forget_if_closed(channel)
            case _ if method_id in _AWAITED and channel.awaited:
                awaited = channel.awaited.pop(0)
                if isinstance(awaited, NamelessQueue):
                    return self._named(channel, awaited, fields.short())
                if awaited:
                    awaited()
        return True

    def _cancelled(self, channel: Channel, tag: bytes) -> None:
        """Make it true. From 4.3, a consumer that timed out resumes once it acknowledges."""
        if channel.consumers.names_one(tag) and channel.takes_methods and not channel.ending:
            self._client.cancel(channel, tag)

    def _named(self, channel: Channel, queue: NamelessQueue, name: bytes) -> bool:
        try:
            self._checks.permissions.authorize_queue_declare(name, queue.arguments)
        except Refusal as refusal:
            if channel.takes_methods and not channel.close_forced:
                fields = b"\0\0" + frames.short(name) + _DELETE_NO_WAIT
                self._client.send(frames.method(channel.number, Method.QUEUE_DELETE, fields))
            self._client.refuse(channel, refusal, Method.QUEUE_DECLARE)
            return False
        confirmed = self._checks.bindings.add_queue(name, queue.arguments, queue.temporary)
        confirmed()
        later = any(isinstance(each, NamelessQueue) for each in channel.awaited)
        if channel.last_queue is None and not later:
            channel.last_queue = name
        return True

    def _closed(self, channel: Channel, fields: Reader) -> bool:
        channel.closed_by_broker = True
        self._stopped(channel)
        self._client.wind_up(channel)
        fields.take(2)
        # The close may be for an earlier error, which the client should hear of instead.
        if channel.refusal and channel.close_forced and fields.short().endswith(FORCED_CLOSE_TEXT):
            self.send(channel.refusal)
            return False
        return True

    def _stopped(self, channel: Channel) -> None:
        channel.stop_consuming()
        channel.caught_up()
        self._muted.discard(channel.number)
