"""A connection's channels, and the methods that mqgate itself sends to the broker on them."""

from collections.abc import Callable, Iterator

from mqgate.brokers.rabbitmq.amqp.channel import Channel, ReplyNeeded
from mqgate.brokers.rabbitmq.amqp.transactions import Transactions
from mqgate.brokers.rabbitmq.permissions import Refusal
from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import ConnectionException, Method, ReplyCode, long, short

MAX_CONSUMERS = 50_000  # on one connection
# The fields of a passive declare of the default exchange, which always fails and changes nothing.
_FAILING_DECLARE = frames.TICKET + short(b"") + short(b"direct") + frames.PASSIVE_ONLY + long(b"")
FORCED_CLOSE_TEXT = b"operation not permitted on the default exchange"  # how the broker answers it


class Channels:
    def __init__(
        self, client_buffer: FrameBuffer, transactions: Transactions, channel_max: int
    ) -> None:
        self.by_number: dict[int, Channel] = {}
        # Those that the fast path may serve: open, between messages, and not transactional.
        self.idle: dict[int, Channel] = {}
        self.client_dismissed = False  # a drain is ending, so the client may take no more messages
        self.records = 0  # the sum of `Channel.records`
        self._client_buffer = client_buffer
        self._transactions = transactions
        self._channel_max = channel_max
        self._consumers = 0  # an upper bound, over all channels

    def __getitem__(self, number: int) -> Channel:
        if number not in self.by_number:
            raise ConnectionException("expected 'channel.open'", ReplyCode.CHANNEL_ERROR)
        return self.by_number[number]

    def __iter__(self) -> Iterator[Channel]:
        """Over a copy, so that a job may pause inside the loop."""
        return iter(list(self.by_number.values()))

    def queues_in_use(self) -> list[bytes]:
        return [queue for channel in self for queue in channel.reading()]

    def open(self, number: int) -> None:
        if earlier := self.by_number.get(number):
            if earlier.closed_by_client and not earlier.closed_by_broker:
                raise ReplyNeeded
            raise ConnectionException("second 'channel.open' seen", ReplyCode.CHANNEL_ERROR)
        if number > self._channel_max:
            cause = f"channel {number} is over the agreed limit"
            raise ConnectionException(cause, ReplyCode.NOT_ALLOWED)
        self.by_number[number] = self.idle[number] = channel = Channel(number)
        self.count_records(channel)

    def count_records(self, channel: Channel) -> None:
        """Update `records`: one for the channel, and for each consumer, queue and awaited reply."""
        count = 1 + max(channel.consumers.count, len(channel.taken_from)) + len(channel.awaited)
        if self.by_number.get(channel.number) is not channel:
            count = 0
        self.records += count - channel.records
        channel.records = count

    def count_consumer(self) -> None:
        """After a consume or a cancel, each of which adds an entry to `Channel.consumers`."""
        self._consumers += 1
        if self._consumers > MAX_CONSUMERS:
            self._consumers = sum(channel.consumers.count for channel in self)
        if self._consumers > MAX_CONSUMERS:
            raise ConnectionException(f"over {MAX_CONSUMERS} consumers", ReplyCode.NOT_ALLOWED)

    def expect_body(self, channel: Channel, size: int) -> None:
        channel.body_left, channel.dropping_body = size, channel.ending
        self.idle.pop(channel.number, None)
        self.resume(channel)

    def refuse(self, channel: Channel, refusal: Refusal, method_id: int) -> None:
        """Have the broker close the channel, and discard what the client sends on it.

        The broker's channel.close is then replaced by this refusal. An answer from mqgate itself
        would overtake earlier replies, and a dropped publish would shift later confirm numbers.
        """
        channel.refusal = channel.refusal or frames.close(
            channel.number, ReplyCode[refusal.error_name], str(refusal), method_id
        )
        self.begin_closing(channel)

    def begin_closing(self, channel: Channel) -> None:
        channel.ending = True
        self._transactions.end(channel.number)
        self.idle.pop(channel.number, None)
        self.resume(channel)

    def resume(self, channel: Channel) -> None:
        """Do what had to wait for the end of a message or of a commit."""
        if channel.refusal and not channel.close_forced and channel.takes_methods:
            channel.close_forced = True
            self.send(channel, Method.EXCHANGE_DECLARE, _FAILING_DECLARE)
        if not (channel.ending or channel.mid_message or channel.transactional):
            self.idle[channel.number] = channel

    def send(self, channel: Channel, method_id: Method, *fields: bytes) -> None:
        """Send the broker a method of mqgate's own. Check `channel.takes_methods` first."""
        self._client_buffer.insert(frames.method(channel.number, method_id, *fields))

    def cancel(self, channel: Channel, tag: bytes) -> None:
        """Cancel a consumer, and keep the broker's answer from the client."""
        channel.consumers.cancel(tag, hidden=True)
        self.send(channel, Method.CANCEL, short(tag), frames.NO_FLAGS)

    def after_earlier_methods(self, channel: Channel, action: Callable[[], None]) -> None:
        """Call `action` when the broker has dealt with all that was sent on the channel."""
        channel.when_caught_up = action
        self.cancel(channel, b"")  # no consumer has this tag, but the broker answers

    def forget_if_closed(self, channel: Channel) -> None:
        if not channel.closed_by_client and not channel.closed_by_broker:
            del self.by_number[channel.number]
            self.count_records(channel)
