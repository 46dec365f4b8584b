"""The broker's responses, matched to requests by their order."""

from collections import deque
from collections.abc import Callable
from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import fast_path
from mqgate.brokers.kafka.protocol.buffers import Inbox
from mqgate.brokers.kafka.protocol.call import LARGE, PendingFetch, in_thread
from mqgate.brokers.kafka.protocol.checks import records
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import Filter
from mqgate.wire import Chunk
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import extend, responses
from mqgate.wire.kafka.framing import INT32, RESPONSE_START, read_varint, varint
from mqgate.wire.kafka.messages import Header

# Who waits for a response: a Produce request, by its version; a Fetch; or a handler.
Waiter = int | PendingFetch | Callable[[Chunk], None]

_FIRST_PRODUCE_WITH_ADDRESSES = 10
_FETCH_START = 24  # a Fetch response's bytes up to the end of its count of topics, at most
# Fetches of more topics are not checked again in one turn: the client is told to send them again.
_MAX_REVIEWED = 1000
_MAX_REMADE_BYTES = LARGE // 2  # bytes put through the codec in one turn
_start = RESPONSE_START.unpack_from


class BrokerStream:
    def __init__(self, owner: Filter, proceed: Callable[[], None]) -> None:
        self.waiting: deque[tuple[int, Waiter]] = deque()  # each with its correlation id
        self.arriving = 0  # what is still to come of the Fetch response that is first in line
        self._discarding = False
        self._owner = owner
        self._proceed = proceed
        self._inbox = Inbox()
        self._needed = RESPONSE_START.size
        self._remade = 0

    def feed(self, data: bytes) -> None:
        inbox = self._inbox
        if len(data) < self.arriving and not inbox.size and not self._discarding:
            self.arriving -= len(data)
            self._owner.to_client.append(data)
            return
        at = 0 if inbox.size or self.arriving else self._pass_acknowledgements(data, 0)
        if at and at == len(data):
            return
        inbox.add(data, at)
        self._remade = 0
        while inbox.size and not self._owner.broker_paused:
            if self.arriving:
                self._stream()
            elif inbox.size >= self._needed:
                self._next()
            else:
                break

    def review(self, poll: PendingFetch) -> None:
        """After a change of rules, hold back a response that the user may no longer read."""
        session = self._owner.session
        polls = (waiter for _, waiter in self.waiting if isinstance(waiter, PendingFetch))
        if sum(len(each.topics) for each in polls) > _MAX_REVIEWED:
            poll.withheld = True
        else:
            poll.revoked |= {
                name
                for name in set(poll.topics)
                if not session.still_allows(permissions.topic("read", name.decode()))
            }
            poll.withheld = bool(poll.revoked)
        if poll.withheld and self.arriving and not self._discarding and self.waiting[0][1] is poll:
            self._owner.close("the rules changed in the middle of a Fetch response")

    def _stream(self) -> None:
        part = self._inbox.take(min(self._inbox.size, self.arriving))
        if not self._discarding:
            self._owner.to_client.append(part)
        self.arriving -= len(part)
        if not self.arriving:
            self.waiting.popleft()

    def _pass_acknowledgements(self, data: bytes, start: int) -> int:
        """Pass on the run of plain Produce responses, and return its end."""
        waiting, at, last = self.waiting, start, len(data)
        try:
            while waiting and at < last:
                size, correlation = _start(data, at)
                expected, waiter = waiting[0]
                end = at + 4 + size
                if type(waiter) is not int or correlation != expected or end > last or size < 4:
                    break
                if waiter >= _FIRST_PRODUCE_WITH_ADDRESSES and not fast_path.plain_produce_response(
                    data, at, end
                ):
                    break
                waiting.popleft()
                at = end
        except fast_path.OVERRUN:
            pass
        if at > start:
            self._owner.to_client.append(data[start:at])
        return at

    def _next(self) -> None:
        """Take up what is at the front of the inbox."""
        inbox, waiting = self._inbox, self.waiting
        data, at = inbox.front()
        self._needed = RESPONSE_START.size
        if (end := self._pass_acknowledgements(data, at)) > at:
            inbox.drop(end - at)
            return
        size, correlation = _start(data, at)
        if not waiting or correlation != waiting[0][0] or size < 4:
            raise ProtocolError("the broker answered out of turn")
        waiter = waiting[0][1]
        if isinstance(waiter, PendingFetch):
            self._begin_fetch(waiter, 4 + size)
        elif size > self._owner.session.limits.frame_size:
            raise ProtocolError(f"the broker's response of {size} bytes is over limits.frame_size")
        elif inbox.size < 4 + size:
            self._needed = 4 + size
        elif isinstance(waiter, int):
            header = Header("Produce", waiter, correlation)
            self._remake(partial(_without_leaders, header, inbox.take(4 + size)), size)
        else:
            waiting.popleft()
            waiter(inbox.take(4 + size))

    def _begin_fetch(self, poll: PendingFetch, size: int) -> None:
        self._discarding = poll.withheld
        if poll.withheld:
            self._remake(partial(_revoked, poll), len(poll.frame) + len(poll.refusals), rest=size)
        elif not poll.refusals:
            self.arriving = size
        elif self._inbox.size < (first := min(size, _FETCH_START)):
            self._needed = first
        else:
            start = bytes(self._inbox.take(first))
            self._owner.to_client.append(_with_refusals(poll, start, size))
            self.arriving = size - first
            if not self.arriving:
                self.waiting.popleft()

    def _remake(self, make: Callable[[], bytes], cost: int, rest: int = 0) -> None:
        """Answer the first in line with `make()`, and pass over `rest` bytes from the broker."""

        def send(frame: bytes) -> None:
            self._owner.to_client.append(frame)
            self.arriving = rest
            if not rest:
                self.waiting.popleft()

        def resume(frame: bytes) -> None:
            send(frame)
            self._owner.pause_broker(False)
            self.feed(b"")
            self._proceed()

        self._remade += cost
        if self._remade <= _MAX_REMADE_BYTES:
            send(make())
        else:
            self._owner.pause_broker(True)
            self._owner.start_task(lambda: in_thread(make), resume)


def _without_leaders(header: Header, frame: Chunk) -> bytes:
    return header.write_response(records.without_leaders(header.read_response(frame)))


def _revoked(poll: PendingFetch) -> bytes:
    """An answer with no records. The topics that are still allowed are told to try again."""
    header = Header.of("Fetch", poll.frame)
    response = header.read_response(poll.refusals) if poll.refusals else responses("Fetch")()
    refusals = [
        records.unread(
            codes.TOPIC_DENIED if topic.topic.encode() in poll.revoked else codes.NOT_LEADER, topic
        )
        for topic in header.read_request(poll.frame).topics
    ]
    extend(response, "responses", refusals)
    return header.write_response(response)


def _with_refusals(poll: PendingFetch, start: bytes, size: int) -> bytes:
    """The start of a Fetch response, with the refused topics put in before the broker's own."""
    version, ours = poll.frame[7], poll.refusals
    flexible = version >= 12
    at = 8 + flexible + 4 * (version >= 1) + 6 * (version >= 7)
    try:
        if flexible:
            if start[8]:
                raise ValueError
            theirs_count, theirs_at = read_varint(start, at)
            ours_count, ours_at = read_varint(ours, at)
            count, added = varint(theirs_count + ours_count - 1), ours[ours_at:-1]
        else:
            count = INT32.pack(INT32.unpack_from(start, at)[0] + INT32.unpack_from(ours, at)[0])
            theirs_at, added = at + 4, ours[at + 4 :]
    except fast_path.OVERRUN:
        raise ProtocolError("the broker sent a malformed Fetch response") from None
    head = start[4:at] + count + added + start[theirs_at:]
    return INT32.pack(len(head) + size - len(start)) + head
