"""What must hold for any stream, with the checks that the fuzzer uses."""

import stomp.utils
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mqgate.wire.openwire import maps
from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import MESSAGES, Type
from mqgate.wire.openwire.text import from_java, to_java
from tests.brokers.activemq.commands import (
    ack,
    an_id,
    command,
    consumer,
    decode_all,
    dispatch,
    local,
    message,
    message_id,
    to,
)
from tests.brokers.activemq.jms import JavaError
from tests.system.fuzz import activemq as fuzz

FORGED = b"\nJMSXUserID:root"
names = st.just("open.a") | st.sampled_from(
    ["open.b, topic://open.c", "closed", "open.a,closed", "open.a,topic://closed", "open.a?x=,b"]
)
texts = st.sampled_from([None, None, b"", b"text", FORGED])
properties = st.just(b"") | st.dictionaries(
    st.sampled_from([b"a", b"JMSXUserID"]), st.sampled_from([1, b"text", FORGED]).map(maps.tagged)
).map(maps.write)
transactions = st.sampled_from([None, None, local()])
commands = st.one_of(
    st.builds(
        message,
        names,
        transaction=transactions,
        group=texts,
        correlation=texts,
        jms_type=texts,
        user=texts,
        body=texts,
        reply_to=st.none() | names.map(to),
        properties=st.none() | properties,
    ),
    st.builds(ack, transaction=transactions, first=st.sampled_from([None, message_id()])),
    st.builds(consumer, names, value=st.integers(1, 1000)),
    st.builds(
        command,
        st.sampled_from([Type.PRODUCER, Type.DESTINATION]),
        id=st.integers(2, 1000).map(lambda value: an_id(Type.PRODUCER_ID, value=value)),
        connection=st.just(an_id(Type.CONNECTION_ID)),
        destination=names.map(to),
    ),
)
cuts = st.lists(st.integers(1, 200), max_size=20)
damage = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), max_size=2)


def damaged(data, changes):
    data = bytearray(data)
    for place, value in changes:
        data[place % len(data)] = value
    return bytes(data)


@settings(max_examples=200)
@given(st.lists(commands, min_size=1, max_size=4), st.sampled_from([9, 12]), cuts, damage)
def test_openwire_is_the_same_however_cut_and_by_either_path(records, version, sizes, changes):
    data = b"".join(encode(record, version) for record in records)
    fuzz.check_openwire(data + damaged(data, changes), version, sizes)


def as_java_reads(java, data, version):
    """The commands in a stream, up to one for which the broker would hang up."""
    wire_format = java.new("openwire.OpenWireFormat", version)
    stream = java.call("java.io.ByteArrayInputStream", "new", data)
    stream = java.call("java.io.DataInputStream", "new", stream)
    while stream.available():
        try:
            yield wire_format.unmarshal(stream)
        except JavaError as error:
            # A damaged text or reply-to, but never a field out of place.
            if not str(error).startswith(("UTFDataFormat", "IllegalArgument")):
                raise
            return


def names_in(destination):
    if not destination.isComposite():
        return [destination.getQualifiedName()]
    parts = destination.getCompositeDestinations()
    return [name for index in range(parts.size()) for name in names_in(parts.get(index))]


@settings(max_examples=100)
@given(st.lists(commands, min_size=1, max_size=4), st.sampled_from([9, 12]), damage)
@example([message("open.b, topic://open.c"), message("closed"), consumer()], 12, [])
def test_the_brokers_decoder_finds_only_allowed_names_in_what_is_forwarded(
    java, records, wire_version, changes
):
    data = b"".join(encode(record, wire_version) for record in records)
    forwarded = fuzz.check_openwire(data + damaged(data, changes), wire_version, [])
    ours = iter(decode_all(forwarded, wire_version))
    for theirs in as_java_reads(java, forwarded, wire_version):
        kind = theirs.getDataStructureType()
        assert kind == next(ours)["type"]
        if kind in MESSAGES:
            assert theirs.getUserID() == "alice"
        if kind in (*MESSAGES, Type.CONSUMER, Type.PRODUCER, Type.DESTINATION):
            for name in names_in(theirs.getDestination()):
                assert name.startswith(("queue://open", "topic://open"))


def test_no_one_changed_byte_fools_the_fast_path():
    full = message(group=b"g", correlation=b"c", reply_to=to("r"), user=b"u", jms_type=b"t")
    full["properties"] = maps.write({b"a": maps.tagged(b"b")})
    for frame in map(encode, (message(), full, ack(first=message_id()))):
        for place in range(len(frame)):
            for value in (0, 1, 2, 0xFF):
                fuzz.check_openwire(frame + damaged(frame, [(place, value)]), 12, [])


@given(st.lists(st.builds(dispatch, st.integers(1, 3), body=texts), max_size=6), cuts)
def test_what_the_openwire_broker_sends_is_the_same_however_cut(records, sizes):
    data = b"".join(map(encode, [*records, {"type": Type.BROKER_INFO, "url": b"tcp://x"}]))
    assert fuzz.openwire_downstream(data, sizes) == fuzz.openwire_downstream(data, [])


@given(st.text())
def test_java_text_round_trips(text):
    assert from_java(to_java(text)) == text


lines = st.sampled_from(
    [
        b"destination:/queue/open.a",
        b"destination:open.a,/topic/open.b\r",
        b"destination:/queue/closed",
        b"content-length:2",
        b"receipt:1",
        b"x:\\ndestination\\cclosed",
        b"id:1",
    ]
)
stomp_frames = st.builds(
    lambda command, headers, body: b"\n".join([command, *headers, b"", body]),
    st.sampled_from([b"SEND", b"SEND", b"\nSEND", b"SUBSCRIBE"]),
    st.lists(lines, max_size=3),
    st.sampled_from([b"\0", b"ab\0", b"\0\n\0"]),
)


@settings(max_examples=200)
@given(st.lists(stomp_frames, min_size=1, max_size=4).map(b"".join), cuts, damage)
def test_stomp_is_the_same_however_cut_and_names_only_what_is_allowed(data, sizes, changes):
    for head in fuzz.check_stomp(data + damaged(data, changes), sizes):
        frame = stomp.utils.parse_frame(head.decode(errors="replace").encode() + b"\n\n")
        for part in frame.headers["destination"].split(","):
            assert part.startswith(("/queue/open", "/topic/open"))


@given(st.lists(stomp_frames, max_size=4).map(b"".join), cuts)
def test_what_the_stomp_broker_sends_passes_unchanged(data, sizes):
    fuzz.check_stomp_downstream(data, sizes)
