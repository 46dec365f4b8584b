"""HTTP/2 under the calls: flow control, endings, floods and malformed frames."""

import gc
import tracemalloc

import hpack
import pytest
import trio
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe import frame as frames
from hypothesis import given, settings
from hypothesis import strategies as st

from mqgate.brokers.rocketmq.grpc.filter import GrpcFilter
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import CloseReason
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.connection import (
    GrpcConnection,
    call_headers,
    framed,
    grpc_harness,
    listener_state,
)
from tests.brokers.rocketmq.grpc.official import OK, UNAUTHORIZED, api, login, send
from tests.brokers.rocketmq.helpers import run_task
from tests.support.sessions import settle

SHARED = grpc_harness()
MB = 1 << 20
POLL = official.receive("orders", "workers")


def delivery(body):
    return api.ReceiveMessageResponse(message=official.message("orders", body))


@settings(max_examples=40)
@given(st.integers(1, 400), st.lists(st.tuples(st.booleans(), st.integers(0, 20000)), max_size=3))
def test_where_the_bytes_are_cut_changes_nothing(cut, plan):
    connection = GrpcConnection(SHARED, cut=cut)
    requests = [send("orders" if allowed else "secret", bytes(size)) for allowed, size in plan]
    streams = [
        connection.client.call("SendMessage", request, login("alice")) for request in requests
    ]
    connection.pump()
    for stream in list(connection.broker.streams):
        connection.reply(stream=stream)
    arrived = [each.messages(api.SendMessageRequest)[0] for each in connection.forwarded]
    assert arrived == [r for r, (allowed, _) in zip(requests, plan, strict=True) if allowed]
    statuses = [connection.client.streams[stream].statuses for stream in streams]
    assert statuses == [[OK if allowed else UNAUTHORIZED] for allowed, _ in plan]


def test_padding_priority_and_continuation_are_understood():
    connection = GrpcConnection(SHARED)
    block = hpack.Encoder().encode(call_headers("SendMessage", login("alice")))
    request = send("orders")
    parts = [
        frames.HeadersFrame(1, block[:9], flags=["PADDED", "PRIORITY"], pad_length=7),
        frames.ContinuationFrame(1, block[9:], flags=["END_HEADERS"]),
        frames.PriorityFrame(1),
        frames.DataFrame(1, framed(request), flags=["PADDED", "END_STREAM"], pad_length=9),
    ]
    connection.feed(b"\0\0\0\xf0\0\0\0\0\0" + b"".join(part.serialize() for part in parts))
    connection.pump()
    assert connection.forwarded[0].messages(api.SendMessageRequest) == [request]


def test_many_large_messages_at_once_pass_within_bounded_memory():
    connection = GrpcConnection(SHARED)
    request = send("orders", bytes(4 * MB))
    for _ in range(12):
        connection.client.call("SendMessage", request, login("alice"))
    connection.broker.reading = False
    connection.pump()
    held = connection.filter._broker.waiting_bytes
    held += sum(len(call.requests._held) for call in connection.filter._calls.open.values())
    assert 4 * MB < held < 20 * MB
    connection.broker.reading = True
    connection.pump()
    assert [each.data == framed(request) for each in connection.forwarded] == [True] * 12


def test_a_client_that_stops_reading_holds_the_broker_back_and_loses_nothing():
    connection = GrpcConnection(SHARED)
    seen = connection.call("ReceiveMessage", POLL)
    connection.client.reading = False
    deliveries = [delivery(bytes([number]) * MB) for number in range(16)]
    connection.reply(*deliveries)
    assert connection.filter._client.waiting_bytes < 9 * MB
    assert not seen.ended
    connection.client.reading = True
    connection.pump()
    assert seen.messages(api.ReceiveMessageResponse) == deliveries
    assert seen.headers["grpc-status"] == "0"


def test_interleaved_large_deliveries_pass_within_bounded_memory():
    connection = GrpcConnection(SHARED)
    polls = [connection.call("ReceiveMessage", POLL) for _ in range(40)]
    reply, broker = framed(delivery(bytes(MB // 2))), connection.broker
    for stream in broker.streams:
        broker.h2.send_headers(stream, [(":status", "200")])
        broker.write(stream, reply[:-1])
    connection.pump()
    assert sum(len(call.replies._held) for call in connection.filter._calls.open.values()) < 7 * MB
    for stream in broker.streams:
        broker.write(stream, reply[-1:], [("grpc-status", "0")])
    connection.pump()
    assert [poll.ended and poll.data == reply for poll in polls] == [True] * 40


def test_busy_telemetry_streams_do_not_hold_up_a_large_delivery():
    connection = GrpcConnection(SHARED)
    command = api.TelemetryCommand(status={"message": "x" * 100_000})
    for _ in range(8):
        stream = connection.call("Telemetry", official.publishing("orders"))
        connection.reply(command, end=False)
        assert stream.messages(api.TelemetryCommand) == [command]
    poll = connection.call("ReceiveMessage", POLL)
    connection.reply(delivery(bytes(MB)))
    assert poll.headers["grpc-status"] == "0"


def test_made_up_settings_are_not_kept():
    connection = GrpcConnection(SHARED)
    batches = (dict.fromkeys(range(start, start + 32), 1) for start in range(16, 240, 32))
    flood = b"".join(frames.SettingsFrame(0, batch).serialize() for batch in batches)
    tracemalloc.start()
    try:
        connection.feed(flood)
        gc.collect()
        # Threads that other tests have left allocate too.
        ours = [tracemalloc.Filter(True, f"*/{name}/*") for name in ("mqgate", "h2", "hyperframe")]
        kept = tracemalloc.take_snapshot().filter_traces(ours).traces
        assert sum(trace.size for trace in kept) < 50_000
    finally:
        tracemalloc.stop()
    assert connection.filter.to_client == [frames.SettingsFrame(flags=["ACK"]).serialize()] * 7


def test_a_ping_is_answered_and_its_answer_is_not():
    connection = GrpcConnection(SHARED)
    answer = frames.PingFrame(0, b"12345678", flags=["ACK"]).serialize()
    connection.feed(frames.PingFrame(0, b"12345678").serialize() + answer)
    assert connection.filter.to_client == [answer]


def test_the_pings_of_a_busy_client_are_answered_ten_times_a_second():
    connection = GrpcConnection(grpc_harness())
    connection.call("SendMessage", send("orders"))
    for _ in range(2):
        connection.feed(PING)
    assert (len(connection.filter.to_client), connection.filter.wake_at) == (1, 0.1)
    connection.harness.time = 0.1
    connection.filter.wake()
    assert connection.filter.to_client == [frames.PingFrame(flags=["ACK"]).serialize()] * 2


def test_a_change_of_the_initial_window_reaches_open_streams():
    connection = GrpcConnection(SHARED)
    connection.client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
    seen = connection.call("SendMessage", send("secret"))
    assert not seen.data
    connection.client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1000})
    connection.pump()
    assert (seen.statuses, seen.ended) == ([UNAUTHORIZED], True)


def test_a_long_stream_keeps_its_credit():
    connection = GrpcConnection(SHARED)
    connection.call("Telemetry", official.publishing("orders"))
    command = official.publishing("orders")
    for size in (30_000, 30_000, 30_000, 200_000, 65_000, 10):
        command.settings.user_agent.platform = "x" * size
        connection.write(command)
    assert len(connection.forwarded[0].messages(api.TelemetryCommand)) == 7


def test_resets_errors_and_half_closes_are_relayed():
    connection = GrpcConnection(SHARED)
    connection.call("ReceiveMessage", POLL)
    connection.client.h2.reset_stream(connection.last, ErrorCodes.CANCEL)
    reset, failed = connection.call("ReceiveMessage", POLL), connection.call("ReceiveMessage", POLL)
    connection.call("Telemetry", official.publishing("orders"), end=True)
    connection.broker.h2.reset_stream(3, ErrorCodes.INTERNAL_ERROR)
    error = [(":status", "200"), ("grpc-status", "8"), ("grpc-message", "too%20large")]
    connection.broker.h2.send_headers(5, error, end_stream=True)
    connection.pump()
    assert (connection.forwarded[0].reset, reset.reset) == (
        ErrorCodes.CANCEL,
        ErrorCodes.INTERNAL_ERROR,
    )
    assert dict(error).items() <= failed.headers.items()
    assert connection.forwarded[3].ended


def test_a_drain_finishes_sends_and_turns_the_rest_away():
    connection = GrpcConnection(SHARED)
    stream = connection.call("Telemetry", official.publishing("orders"))
    poll, sending = (
        connection.call("ReceiveMessage", POLL),
        connection.call("SendMessage", send("orders")),
    )
    connection.filter.drain()
    late = connection.call("SendMessage", send("orders"))
    assert connection.client.goaway.last_stream_id == 5
    assert [each.headers["grpc-status"] for each in (stream, poll)] == ["14", "14"]
    assert (late.reset, len(connection.forwarded)) == (ErrorCodes.REFUSED_STREAM, 3)
    assert not connection.filter.closing
    connection.reply()
    assert sending.statuses == [OK]
    assert connection.filter.closing


def test_the_brokers_goodbye_is_passed_on():
    connection = GrpcConnection(SHARED)
    taken, missed = (connection.call("SendMessage", send("orders")) for _ in range(2))
    connection.filter.from_broker(frames.GoAwayFrame(last_stream_id=1).serialize())
    connection.reply(stream=1)
    assert (taken.statuses, missed.reset) == ([OK], ErrorCodes.REFUSED_STREAM)
    assert connection.client.goaway
    assert connection.filter.closing


def test_a_revoked_login_ends_every_call_and_forwards_no_more():
    connection = GrpcConnection(SHARED)
    poll = connection.call("ReceiveMessage", POLL)
    connection.filter.end(CloseReason.REVOKED, "the user is disabled")
    connection.client.call("SendMessage", send("orders"), login("alice"))
    connection.filter.from_client(connection.client.output())
    connection.pump()
    assert (poll.headers["grpc-status"], len(connection.forwarded)) == ("16", 1)
    assert connection.filter.closing


def opened(stream, rpc="SendMessage", **more):
    headers = call_headers(rpc, {**login("alice"), **more})
    block = hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*h) for h in headers], False)
    return frames.HeadersFrame(stream, block, flags=["END_HEADERS"]).serialize()


def data(payload, stream=1):
    return frames.DataFrame(stream, payload).serialize()


UNFINISHED = frames.HeadersFrame(1, b"\x83").serialize()
PING = frames.PingFrame().serialize()
MALFORMED = {
    "frame of over 16384 bytes": b"\xff\xff\xff\0\0\0\0\0\1",
    "over 1024 HTTP/2 streams": b"".join(map(opened, range(1, 2051, 2))),
    "flood of HTTP/2 stream resets": b"".join(
        opened(stream) + frames.RstStreamFrame(stream).serialize() for stream in range(1, 4200, 2)
    ),
    "over 8 telemetry streams": b"".join(opened(n, "Telemetry") for n in range(1, 19, 2)),
    "flood of .* settings": frames.SettingsFrame().serialize() * 2100,
    "headers of over 8192": opened(1, filler="x" * 9000),
    "headers of over": UNFINISHED + frames.ContinuationFrame(1, bytes(9000)).serialize() * 2,
    "unfinished HTTP/2 header block": UNFINISHED + frames.ContinuationFrame(1).serialize(),
    "unfinished HTTP/2": UNFINISHED + PING,
    "malformed HTTP/2 headers": frames.HeadersFrame(1, b"\xfe", flags=["END_HEADERS"]).serialize(),
    "over 32 HTTP/2 settings": frames.SettingsFrame(0, dict.fromkeys(range(9, 42), 1)).serialize(),
    "malformed HTTP/2 settings": b"\0\0\6\4\0\0\0\0\0" + b"\0\4\x80\0\0\0",
    "frame of type 6": b"\0\0\1\6\0\0\0\0\0x",
    "never opened": data(b"x"),
    "stream that was never": opened(2),
    "second header block": opened(1) * 2,
    "shorter than its padding": opened(1) + b"\0\0\1\0\x08\0\0\0\1\x09",
    "frame of type 5": frames.PushPromiseFrame(1, 2, flags=["END_HEADERS"]).serialize(),
    "impossible HTTP/2 window": frames.WindowUpdateFrame(0, 2**31 - 1).serialize(),
    "compressed": opened(1) + data(b"\1\0\0\0\1x"),
    "over 16777216 bytes": opened(1) + data((16 * MB + 1).to_bytes(5)),
    "over 1048576 bytes": opened(1, "QueryRoute") + data((MB + 1).to_bytes(5)),
    "malformed protobuf": opened(1) + data(framed(b"\x0a\x7f")),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_bad_input_ends_the_connection_with_its_cause(cause):
    connection = GrpcConnection(SHARED)
    with pytest.raises(ProtocolError, match=f"^the client sent .*{cause}"):
        connection.feed(MALFORMED[cause])
    connection.broker.receive(b"".join(connection.filter.to_broker))
    assert connection.forwarded == []


def test_a_second_request_in_one_call_is_not_forwarded():
    connection = GrpcConnection(SHARED)
    connection.call("SendMessage", send("orders"), end=False)
    with pytest.raises(ProtocolError, match="second request"):
        connection.write(send("secret"))
    assert connection.filter.to_broker == []


def test_ignoring_flow_control_ends_the_connection():
    connection = GrpcConnection(SHARED)
    for stream in (1, 3, 5):  # the third must wait its turn
        connection.feed(opened(stream) + data((12 * MB).to_bytes(5) + bytes(2000), stream))
    connection.feed(data(bytes(16384), 3) * 5)
    with pytest.raises(ProtocolError, match="flow control"):
        connection.feed(data(bytes(16384), 5) * 5)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (b"\x0a\x00" * (MB // 4), "too many fields"),
        (send("orders", keys=[""] * MB), "besides its bodies"),
    ],
    ids=["messages", "keys"],
)
def test_a_large_send_of_tiny_fields_is_refused_before_it_is_parsed(request_, cause):
    connection = GrpcConnection(SHARED)
    with pytest.raises(ProtocolError, match=cause):
        connection.call("SendMessage", request_)
    assert connection.forwarded == []


def test_a_flood_of_frames_is_served_in_time_slices():
    connection = GrpcConnection(SHARED)
    connection.hurry(1)
    connection.filter.from_client(PING * 100)
    assert (len(connection.filter.to_client), connection.filter.client_paused) == (1, True)
    assert connection.filter.wake_at == 0
    connection.hurry()
    settle(connection.filter, run_task)
    assert len(connection.filter.to_client) == 100


def test_the_topics_of_a_telemetry_message_are_judged_in_time_slices():
    connection = GrpcConnection(grpc_harness([{"users": "*", "allow": "write", "topic": "*"}]))
    connection.call("Telemetry", official.publishing("first"))
    command = official.publishing(*(f"topic-{number}" for number in range(50)))
    connection.hurry()
    connection.filter.from_client(data(framed(command)))
    for _ in range(25):
        connection.filter.wake()
    assert connection.harness.context.decisions["allowed"] <= 26
    assert connection.filter.to_broker == []
    settle(connection.filter, run_task)
    connection.pump()
    assert connection.forwarded[0].messages(api.TelemetryCommand)[1:] == [command]


def test_nothing_is_delivered_while_a_reload_is_applied_in_time_slices():
    connection = GrpcConnection(grpc_harness())
    polls = [connection.call("ReceiveMessage", POLL) for _ in range(5)]
    connection.hurry()
    connection.harness.change_rules([], connection.filter)
    assert len(connection.harness.events("revoked")) == 1
    connection.broker.h2.send_headers(9, [(":status", "200")])
    connection.broker.write(9, framed(delivery(b"secret")))
    connection.feed(connection.broker.output(), connection.filter.from_broker)
    connection.pump()
    assert [poll.statuses for poll in polls] == [[UNAUTHORIZED]] * 5
    assert b"secret" not in polls[-1].data


@pytest.mark.parametrize(("start", "cause"), [(b"GET / ", "preface$"), (b"\x16\x03\x01", "TLS")])
def test_another_protocol_is_named(start, cause):
    with pytest.raises(ProtocolError, match=cause):
        GrpcFilter(SHARED.session(None), listener_state()).from_client(start)


def test_a_large_send_gets_credit_only_once_the_budget_has_room_for_it():
    connection = GrpcConnection(grpc_harness(limits={"frame_size": MB, "memory": 2 * MB}))
    filter, request = connection.filter, send("orders", bytes(MB - 1000))
    connection.call("SendMessage", request)
    assert (connection.forwarded, filter.session.memory.refused > MB // 2) == ([], True)
    [call] = filter._calls.open.values()
    assert call.requests.counted <= 65535
    trio.run(filter.session.memory.wait)
    filter.retry_reservations()
    connection.pump()
    assert connection.forwarded[0].data == framed(request)
    assert filter.held_bytes == 0


def test_a_large_send_to_a_denied_topic_is_refused_by_its_start():
    connection = GrpcConnection(grpc_harness())
    seen = connection.call("SendMessage", None, end=False)
    connection.feed(data(framed(send("secret", bytes(4 * MB)))[:2000]))
    connection.pump()
    assert (seen.statuses, connection.forwarded) == ([UNAUTHORIZED], [])
    assert connection.filter.held_bytes == 0
    assert [each["resource"] for each in connection.harness.events("denied")] == ["secret"]


@pytest.mark.parametrize("has_credit", [True, False])
def test_a_message_stalls_only_while_it_has_credit(has_credit):
    harness = grpc_harness(limits={"frame_size": MB, "memory": 2 * MB})
    connection = GrpcConnection(harness)
    size = MB // 4 if has_credit else MB - 1000
    connection.feed(opened(1) + data(framed(send("orders", bytes(size)))[:2000]))

    def wait(seconds):
        for _ in range(seconds):
            harness.time += 1
            connection.feed(PING)  # other frames are no progress
        return connection.filter.closing

    assert not wait(30)
    if has_credit:
        with pytest.raises(ProtocolError, match="unfinished for 30 s"):
            wait(5)
    else:
        assert not wait(60)
