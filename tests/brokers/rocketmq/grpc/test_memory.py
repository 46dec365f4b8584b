"""Many streams of one connection, against `limits.memory`."""

import trio
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from mqgate.brokers.rocketmq.grpc.calls import CALL_BYTES, UNMETERED_CALLS
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.connection import GrpcConnection, framed, grpc_harness
from tests.brokers.rocketmq.grpc.official import api, login, send
from tests.brokers.rocketmq.helpers import run_task
from tests.support.sessions import settle

MB = 1 << 20
LIMITS = {"frame_size": MB, "memory": 2 * MB}
POLL = official.receive("orders", "workers")


class MeteredConnection(GrpcConnection):
    """Does the relay's part for the memory budget, and notes the most that was ever held."""

    peak = 0
    _unread = b""  # what the broker has sent since the filter paused it

    def __init__(self):
        super().__init__(grpc_harness(limits=LIMITS))
        self.broker.h2.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: 1024})
        self.pump()

    def feed(self, data, side=None):
        filter, memory = self.filter, self.filter.session.memory
        if side:
            data, self._unread = self._unread + data, b""
        for at in range(0, len(data), 16384):
            if side and filter.broker_paused:
                self._unread = data[at:]
                return
            super().feed(data[at : at + 16384], side)
            self.peak = max(self.peak, filter._held())
            memory.hold(filter.held_bytes)
            while memory.refused and not memory.has_reserve:
                trio.run(memory.wait)
                filter.retry_reservations()
                memory.hold(filter.held_bytes)
                memory.end_retry()
                settle(filter, run_task)


def test_sends_that_outgrow_the_reserve_are_refused_and_the_rest_arrive_whole():
    connection = MeteredConnection()
    request = send("orders", bytes(100_000))
    streams = [connection.client.call("SendMessage", request, login("alice")) for _ in range(80)]
    connection.pump()
    assert connection.peak <= LIMITS["memory"]
    refused = [
        s for s in streams if connection.client.streams[s].reset == ErrorCodes.REFUSED_STREAM
    ]
    arrived = [each.data == framed(request) for each in connection.forwarded]
    assert arrived == [True] * (len(streams) - len(refused))
    assert len(arrived) > 15


def test_the_headers_of_calls_with_no_request_count():
    connection = MeteredConnection()
    for number in range(400):
        metadata = login("alice") | {f"x-{each}": str(number) for each in range(150)}
        connection.client.call("SendMessage", None, metadata, end=False)
        connection.pump()
    calls = connection.filter._calls.open.values()
    assert 0 < sum(len(call.headers) for call in calls) * 100 <= LIMITS["memory"]


def test_polls_past_the_users_share_are_refused():
    connection = MeteredConnection()
    polls = [connection.call("ReceiveMessage", POLL) for _ in range(400)]
    refused = sum(poll.reset == ErrorCodes.REFUSED_STREAM for poll in polls)
    assert 100 < refused == len(polls) - len(connection.forwarded) < 200
    assert not connection.filter.session.memory.has_reserve
    for stream in list(connection.broker.streams):
        connection.reply(stream=stream)
    assert connection.filter.held_bytes == 0


def test_memory_that_a_busy_connection_has_to_spare_is_given_back_by_a_timer():
    connection = GrpcConnection(grpc_harness())
    filter = connection.filter
    for _ in range(UNMETERED_CALLS + 2):
        connection.call("ReceiveMessage", POLL)
    connection.reply()
    assert filter.held_bytes == 2 * CALL_BYTES
    later = filter.session.now() + 1
    filter.session.now = lambda: later
    filter.wake()
    assert filter.held_bytes == CALL_BYTES


def test_replies_that_outgrow_the_reserve_end_their_calls_and_the_rest_arrive_whole():
    connection = MeteredConnection()
    polls = [connection.call("ReceiveMessage", POLL) for _ in range(30)]
    reply = framed(api.ReceiveMessageResponse(message=official.message("orders", bytes(MB // 2))))
    for stream in connection.broker.streams:
        connection.broker.h2.send_headers(stream, [(":status", "200")])
        connection.broker.write(stream, reply, [("grpc-status", "0")])
    connection.pump()
    assert connection.peak <= LIMITS["memory"]
    outcomes = {poll.reset or poll.data == reply for poll in polls}
    assert outcomes == {True, ErrorCodes.ENHANCE_YOUR_CALM}


def test_a_client_that_stops_reading_stays_within_the_reserve_and_loses_nothing():
    connection = MeteredConnection()
    poll = connection.call("ReceiveMessage", POLL)
    connection.client.reading = False
    message = official.message("orders", bytes(MB // 4))
    replies = [api.ReceiveMessageResponse(message=message)] * 14
    connection.reply(*replies)
    assert connection.filter.broker_paused
    assert connection.peak <= LIMITS["memory"]
    connection.client.reading = True
    connection.pump()
    assert poll.messages(api.ReceiveMessageResponse) == replies
