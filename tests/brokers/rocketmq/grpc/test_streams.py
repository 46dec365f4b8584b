"""HTTP/2 under the calls: flow control, endings, floods and malformed frames."""

import gc
import tracemalloc

import hpack
import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe import frame as frames
from hypothesis import given, settings
from hypothesis import strategies as st

from mqgate.brokers.rocketmq.grpc.filter import GrpcFilter
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import CloseReason
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.official import OK, UNAUTHORIZED, api, login, send
from tests.brokers.rocketmq.grpc.wire import Wire, call_headers, framed, memory, rig, settle

SHARED = rig()
MB = 1 << 20
POLL = official.receive("orders", "workers")


def delivery(body):
    return api.ReceiveMessageResponse(message=official.message("orders", body))


@settings(max_examples=40)
@given(st.integers(1, 400), st.lists(st.tuples(st.booleans(), st.integers(0, 20000)), max_size=3))
def test_where_the_bytes_are_cut_changes_nothing(cut, plan):
    wire = Wire(SHARED, cut=cut)
    requests = [send("orders" if allowed else "secret", bytes(size)) for allowed, size in plan]
    streams = [wire.client.call("SendMessage", request, login("alice")) for request in requests]
    wire.pump()
    for stream in list(wire.broker.streams):
        wire.reply(stream=stream)
    arrived = [each.messages(api.SendMessageRequest)[0] for each in wire.forwarded]
    assert arrived == [r for r, (allowed, _) in zip(requests, plan, strict=True) if allowed]
    statuses = [wire.client.streams[stream].statuses for stream in streams]
    assert statuses == [[OK if allowed else UNAUTHORIZED] for allowed, _ in plan]


def test_padding_priority_and_continuation_are_understood():
    wire = Wire(SHARED)
    block = hpack.Encoder().encode(call_headers("SendMessage", login("alice")))
    request = send("orders")
    parts = [
        frames.HeadersFrame(1, block[:9], flags=["PADDED", "PRIORITY"], pad_length=7),
        frames.ContinuationFrame(1, block[9:], flags=["END_HEADERS"]),
        frames.PriorityFrame(1),
        frames.DataFrame(1, framed(request), flags=["PADDED", "END_STREAM"], pad_length=9),
    ]
    wire.feed(b"\0\0\0\xf0\0\0\0\0\0" + b"".join(part.serialize() for part in parts))
    wire.pump()
    assert wire.forwarded[0].messages(api.SendMessageRequest) == [request]


def test_many_large_messages_at_once_pass_within_bounded_memory():
    wire = Wire(SHARED)
    request = send("orders", bytes(4 * MB))
    for _ in range(12):
        wire.client.call("SendMessage", request, login("alice"))
    wire.broker.reading = False
    wire.pump()
    held = wire.filter._broker.waiting_bytes
    held += sum(len(call.requests._held) for call in wire.filter._calls.open.values())
    assert 4 * MB < held < 20 * MB
    wire.broker.reading = True
    wire.pump()
    assert [each.data == framed(request) for each in wire.forwarded] == [True] * 12


def test_a_client_that_stops_reading_holds_the_broker_back_and_loses_nothing():
    wire = Wire(SHARED)
    seen = wire.call("ReceiveMessage", POLL)
    wire.client.reading = False
    deliveries = [delivery(bytes([number]) * MB) for number in range(16)]
    wire.reply(*deliveries)
    assert wire.filter._client.waiting_bytes < 9 * MB
    assert not seen.ended
    wire.client.reading = True
    wire.pump()
    assert seen.messages(api.ReceiveMessageResponse) == deliveries
    assert seen.headers["grpc-status"] == "0"


def test_interleaved_large_deliveries_pass_within_bounded_memory():
    wire = Wire(SHARED)
    polls = [wire.call("ReceiveMessage", POLL) for _ in range(40)]
    reply, broker = framed(delivery(bytes(MB // 2))), wire.broker
    for stream in broker.streams:
        broker.h2.send_headers(stream, [(":status", "200")])
        broker.write(stream, reply[:-1])
    wire.pump()
    assert sum(len(call.replies._held) for call in wire.filter._calls.open.values()) < 7 * MB
    for stream in broker.streams:
        broker.write(stream, reply[-1:], [("grpc-status", "0")])
    wire.pump()
    assert [poll.ended and poll.data == reply for poll in polls] == [True] * 40


def test_busy_telemetry_streams_do_not_hold_up_a_large_delivery():
    wire = Wire(SHARED)
    command = api.TelemetryCommand(status={"message": "x" * 100_000})
    for _ in range(8):
        stream = wire.call("Telemetry", official.publishing("orders"))
        wire.reply(command, end=False)
        assert stream.messages(api.TelemetryCommand) == [command]
    poll = wire.call("ReceiveMessage", POLL)
    wire.reply(delivery(bytes(MB)))
    assert poll.headers["grpc-status"] == "0"


def test_made_up_settings_are_not_kept():
    wire = Wire(SHARED)
    batches = (dict.fromkeys(range(start, start + 32), 1) for start in range(16, 240, 32))
    flood = b"".join(frames.SettingsFrame(0, batch).serialize() for batch in batches)
    tracemalloc.start()
    try:
        wire.feed(flood)
        gc.collect()
        # Threads that other tests have left allocate too.
        ours = [tracemalloc.Filter(True, f"*/{name}/*") for name in ("mqgate", "h2", "hyperframe")]
        kept = tracemalloc.take_snapshot().filter_traces(ours).traces
        assert sum(trace.size for trace in kept) < 50_000
    finally:
        tracemalloc.stop()
    assert wire.filter.to_client == [frames.SettingsFrame(flags=["ACK"]).serialize()] * 7


def test_a_ping_is_answered_and_its_answer_is_not():
    wire = Wire(SHARED)
    answer = frames.PingFrame(0, b"12345678", flags=["ACK"]).serialize()
    wire.feed(frames.PingFrame(0, b"12345678").serialize() + answer)
    assert wire.filter.to_client == [answer]


def test_the_pings_of_a_busy_client_are_answered_ten_times_a_second():
    wire = Wire(rig())
    wire.call("SendMessage", send("orders"))
    for _ in range(2):
        wire.feed(PING)
    assert (len(wire.filter.to_client), wire.filter.wake_at) == (1, 0.1)
    wire.rig.time = 0.1
    wire.filter.wake()
    assert wire.filter.to_client == [frames.PingFrame(flags=["ACK"]).serialize()] * 2


def test_a_change_of_the_initial_window_reaches_open_streams():
    wire = Wire(SHARED)
    wire.client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
    seen = wire.call("SendMessage", send("secret"))
    assert not seen.data
    wire.client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1000})
    wire.pump()
    assert (seen.statuses, seen.ended) == ([UNAUTHORIZED], True)


def test_a_long_stream_keeps_its_credit():
    wire = Wire(SHARED)
    wire.call("Telemetry", official.publishing("orders"))
    command = official.publishing("orders")
    for size in (30_000, 30_000, 30_000, 200_000, 65_000, 10):
        command.settings.user_agent.platform = "x" * size
        wire.write(command)
    assert len(wire.forwarded[0].messages(api.TelemetryCommand)) == 7


def test_resets_errors_and_half_closes_are_relayed():
    wire = Wire(SHARED)
    wire.call("ReceiveMessage", POLL)
    wire.client.h2.reset_stream(wire.last, ErrorCodes.CANCEL)
    reset, failed = wire.call("ReceiveMessage", POLL), wire.call("ReceiveMessage", POLL)
    wire.call("Telemetry", official.publishing("orders"), end=True)
    wire.broker.h2.reset_stream(3, ErrorCodes.INTERNAL_ERROR)
    error = [(":status", "200"), ("grpc-status", "8"), ("grpc-message", "too%20large")]
    wire.broker.h2.send_headers(5, error, end_stream=True)
    wire.pump()
    assert (wire.forwarded[0].reset, reset.reset) == (ErrorCodes.CANCEL, ErrorCodes.INTERNAL_ERROR)
    assert dict(error).items() <= failed.headers.items()
    assert wire.forwarded[3].ended


def test_a_drain_finishes_sends_and_turns_the_rest_away():
    wire = Wire(SHARED)
    stream = wire.call("Telemetry", official.publishing("orders"))
    poll, sending = wire.call("ReceiveMessage", POLL), wire.call("SendMessage", send("orders"))
    wire.filter.drain()
    late = wire.call("SendMessage", send("orders"))
    assert wire.client.goaway.last_stream_id == 5
    assert [each.headers["grpc-status"] for each in (stream, poll)] == ["14", "14"]
    assert (late.reset, len(wire.forwarded)) == (ErrorCodes.REFUSED_STREAM, 3)
    assert not wire.filter.closing
    wire.reply()
    assert sending.statuses == [OK]
    assert wire.filter.closing


def test_the_brokers_goodbye_is_passed_on():
    wire = Wire(SHARED)
    taken, missed = (wire.call("SendMessage", send("orders")) for _ in range(2))
    wire.filter.from_broker(frames.GoAwayFrame(last_stream_id=1).serialize())
    wire.reply(stream=1)
    assert (taken.statuses, missed.reset) == ([OK], ErrorCodes.REFUSED_STREAM)
    assert wire.client.goaway
    assert wire.filter.closing


def test_a_revoked_login_ends_every_call_and_forwards_no_more():
    wire = Wire(SHARED)
    poll = wire.call("ReceiveMessage", POLL)
    wire.filter.end(CloseReason.REVOKED, "the user is disabled")
    wire.client.call("SendMessage", send("orders"), login("alice"))
    wire.filter.from_client(wire.client.output())
    wire.pump()
    assert (poll.headers["grpc-status"], len(wire.forwarded)) == ("16", 1)
    assert wire.filter.closing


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
    wire = Wire(SHARED)
    with pytest.raises(ProtocolError, match=f"^the client sent .*{cause}"):
        wire.feed(MALFORMED[cause])
    wire.broker.receive(b"".join(wire.filter.to_broker))
    assert wire.forwarded == []


def test_a_second_request_in_one_call_is_not_forwarded():
    wire = Wire(SHARED)
    wire.call("SendMessage", send("orders"), end=False)
    with pytest.raises(ProtocolError, match="second request"):
        wire.write(send("secret"))
    assert wire.filter.to_broker == []


def test_ignoring_flow_control_ends_the_connection():
    wire = Wire(SHARED)
    for stream in (1, 3, 5):  # the third must wait its turn
        wire.feed(opened(stream) + data((12 * MB).to_bytes(5), stream))
    wire.feed(data(bytes(16384), 3) * 5)
    with pytest.raises(ProtocolError, match="flow control"):
        wire.feed(data(bytes(16384), 5) * 5)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (b"\x0a\x00" * (MB // 4), "too many fields"),
        (send("orders", keys=[""] * MB), "besides its bodies"),
    ],
    ids=["messages", "keys"],
)
def test_a_large_send_of_tiny_fields_is_refused_before_it_is_parsed(request_, cause):
    wire = Wire(SHARED)
    with pytest.raises(ProtocolError, match=cause):
        wire.call("SendMessage", request_)
    assert wire.forwarded == []


def test_a_flood_of_frames_is_served_in_turns():
    wire = Wire(SHARED)
    wire.hurry()
    wire.filter.from_client(PING * 100)
    assert (len(wire.filter.to_client), wire.filter.client_paused) == (1, True)
    assert wire.filter.wake_at == 0
    settle(wire.filter)
    assert len(wire.filter.to_client) == 100


def test_the_topics_of_a_telemetry_message_are_judged_in_turns():
    wire = Wire(rig([{"users": "*", "allow": "write", "topic": "*"}]))
    wire.call("Telemetry", official.publishing("first"))
    command = official.publishing(*(f"topic-{number}" for number in range(50)))
    wire.hurry()
    wire.filter.from_client(data(framed(command)))
    for _ in range(25):
        wire.filter.wake()
    assert wire.rig.context.decisions["allowed"] <= 26
    assert wire.filter.to_broker == []
    settle(wire.filter)
    wire.pump()
    assert wire.forwarded[0].messages(api.TelemetryCommand)[1:] == [command]


def test_nothing_is_delivered_while_a_reload_is_applied_in_turns():
    wire = Wire(rig())
    polls = [wire.call("ReceiveMessage", POLL) for _ in range(5)]
    wire.hurry()
    wire.rig.change_rules([], wire.filter)
    assert len(wire.rig.events("revoked")) == 1
    wire.broker.h2.send_headers(9, [(":status", "200")])
    wire.broker.write(9, framed(delivery(b"secret")))
    wire.feed(wire.broker.output(), wire.filter.from_broker)
    wire.pump()
    assert [poll.statuses for poll in polls] == [[UNAUTHORIZED]] * 5
    assert b"secret" not in polls[-1].data


@pytest.mark.parametrize(("start", "cause"), [(b"GET / ", "preface$"), (b"\x16\x03\x01", "TLS")])
def test_another_protocol_is_named(start, cause):
    with pytest.raises(ProtocolError, match=cause):
        GrpcFilter(SHARED.session(None), memory()).from_client(start)
