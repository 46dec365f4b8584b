"""What remoting holds besides frames: pending requests, and the replies to its own look-ups."""

import trio
from trio.testing import wait_all_tasks_blocked

from mqgate.brokers.rocketmq.remoting import control
from mqgate.wire.remoting.frames import RESPONSE, Command
from tests.brokers.rocketmq.clients.raw import frame, pull_fields, send_fields
from tests.brokers.rocketmq.helpers import RemotingConnection, remoting_harness

MB = 1 << 20
RULES = [{"users": "alice", "allow": ["read", "write"], "topic": "*", "consumer_group": "*"}]


def test_unanswered_polls_of_many_connections_stay_within_the_budget():
    harness = remoting_harness(RULES, {"frame_size": MB, "memory": 2 * MB})
    poll, waiting = frame(11, pull_fields("g", "orders", wait=20)), []
    connections = [RemotingConnection(harness) for _ in range(3)]
    for connection in connections:
        waiting.append([])
        for _ in range(12):
            answers, forwarded = connection.from_client(poll * 100)
            assert [answer.code for answer in answers] == [2] * (100 - len(forwarded))
            waiting[-1] += forwarded
            connection.filter.session.memory.hold(connection.filter.held_bytes)  # as the relay does
    assert len(waiting[0]) > 800
    assert len(waiting[2]) < 300
    assert harness.context.memory.used <= MB // 2
    first = connections[0]
    first.passed(frame(310, send_fields("orders")))
    first.from_broker(b"".join(frame(19, flag=RESPONSE, opaque=it.opaque) for it in waiting[0]))
    assert first.filter.held_bytes == 0


class SlowReply:
    """A broker's stream. The body of its reply comes once `go_on` is set."""

    def __init__(self, size, go_on):
        self.unread = Command(0, body=bytes(size), flag=RESPONSE).encode()
        self.reads, self.go_on = 0, go_on

    async def send_all(self, data):
        assert data

    async def read_exactly(self, size):
        self.reads += 1
        if self.reads > 1:
            await self.go_on.wait()
        data, self.unread = self.unread[:size], self.unread[size:]
        return data


def test_large_replies_to_look_ups_take_turns_and_small_ones_do_not_wait():
    info = RemotingConnection(remoting_harness(RULES)).frontend.shared.cluster_info

    async def ask_all():
        go_on = trio.Event()
        streams = [SlowReply(size, go_on) for size in (*[MB] * 6, 100)]
        async with trio.open_nursery() as nursery:
            for stream in streams:
                nursery.start_soon(
                    control.exchange, stream, Command(33), 2 * MB, info.large_replies
                )
            await wait_all_tasks_blocked()
            is_reading = [stream.reads > 1 for stream in streams]
            go_on.set()
        assert (sum(is_reading[:-1]), is_reading[-1]) == (2, True)
        assert not any(stream.unread for stream in streams)

    trio.run(ask_all)
