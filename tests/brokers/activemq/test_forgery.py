"""What could forge the broker's headers for STOMP consumers, with the filters fed plain bytes."""

import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqgate.wire.openwire import maps
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq import test_stomp_filter as stomp
from tests.brokers.activemq.commands import message, openwire_filter, stomp_filter
from tests.brokers.activemq.environment import RULES, USERS
from tests.brokers.activemq.test_openwire_filter import refusal, say, with_length
from tests.support.sessions import FilterHarness, take

FRAME = b"\0\nRECEIPT\nreceipt-id:1\n\n"


@pytest.fixture(scope="module")
def harness():
    return FilterHarness("openwire", RULES, USERS)


@pytest.fixture
def filter(harness):
    filter = openwire_filter(harness.session())
    say(filter, message())  # so that the fast path has its chance
    return filter


def having(**values):
    return maps.write({name.encode(): maps.tagged(value) for name, value in values.items()})


def text(content, **fields):
    return {**message(body=with_length(content), **fields), "type": Type.TEXT_MESSAGE}


REFUSED = {
    "padded name": message(properties=having(**{" destination": b"x"})),
    "NUL as a character": message(properties=maps.write({b"a": b"\3\0\0"})),
    "NUL in a correlation id": message(correlation=b"a\xc0\x80"),
    "line in a type": message(jms_type=b"a\r\n subscription :1"),
    "forged shadows": message(group=b"\nmqgate_shadows:destination=/queue/payroll"),
    "blank line before a shadow": message(properties=having(destination=b"x", a=b"\n")),
    "long head with a shadow": message(
        properties=having(destination=b"x", **dict.fromkeys("abcde", b"x" * 60_000))
    ),
    "frame in bytes": message(properties=having(a=b"\n\n"), body=FRAME),
    "frame across two pieces": message(correlation=b"\n", body=bytes((128 << 10) - 5) + FRAME),
    "frame in compressed bytes": message(
        correlation=b"\n", compressed=True, body=bytes(4) + zlib.compress(FRAME)
    ),
    "frame in a text after a blank line": text(FRAME, correlation=b"\n"),
    "overlong NUL in a text": text(b"a\xe0\x80\x80"),
    "long text with a NUL": text(b"\xc0\x80" + b"x" * (4 << 20)),
    "text that cannot be inflated": text(b"abc", compressed=True),
}


@pytest.mark.parametrize("forged", REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_made_safe_reaches_nobody(filter, forged):
    for _ in range(2):
        assert "is not authorized" in refusal(filter, forged)


@pytest.mark.parametrize(
    ("sent", "properties"),
    [
        (text(b"a\xc0\x80\xed\xa0\xbd\xed\xb8\x80\xed\xa0\xbd"), {"content-length": b"7"}),
        (text(b"a\0"), {"content-length": b"2"}),
        (text("अ　".encode(), properties=having(**{"content-length": b"1"})), {}),
        (message(properties=having(mqgate_shadows=b"destination=/queue/payroll")), {}),
        (message(properties=having(a=b"\n\n"), body=b"\0\1\2"), {"a": b"\n\n"}),
        (message(properties=having(type=b"a", destinations=b"b")), None),
    ],
)
def test_the_rest_passes_with_the_same_content(filter, sent, properties):
    forwarded, _ = say(filter, sent, sent)
    expected = sent["properties"] if properties is None else having(**properties)
    assert [each["properties"] for each in forwarded] == [expected] * 2
    for each in forwarded:
        assert (zlib.decompress(each["body"]) if each["compressed"] else each["body"]) == sent[
            "body"
        ]


TEXT = b"amq-msg-type:text\n"


@pytest.mark.parametrize(
    ("headers", "harmless", "forged"),
    [
        (b"", b"ab", b"a\xc0\x80"),  # which 5.17 reads as Java's modified UTF-8
        (b"a:\\n\ncontent-length:2\n", b"ab", b"a\0"),
        (TEXT + b"content-length:2\n", b"a\0", b"\xff\0"),
    ],
)
def test_a_stomp_body_is_judged_though_its_headers_have_passed(harness, headers, harmless, forged):
    filter, head = stomp_filter(harness.session()), stomp.SEND + headers + b"\n"
    assert stomp.say(filter, head + harmless + b"\0")[0].endswith(harmless + b"\0")
    forwarded, answer = stomp.say(filter, head + forged + b"\0")
    assert (forwarded, answer[:5]) == (b"", b"ERROR")


def test_an_overlong_nul_is_found_across_two_reads(harness):
    filter = stomp_filter(harness.session())
    stomp.say(filter, stomp.SEND + b"\na\xc0")
    forwarded, answer = stomp.say(filter, b"\x80\0")
    assert (forwarded, answer[:5]) == (b"", b"ERROR")


def test_a_stomp_producer_sets_no_length_and_no_shadows_of_its_own(harness):
    headers = TEXT + b"content-length:1\nmqgate_shadows:x\nbrowser:end\n"
    forwarded, _ = stomp.say(stomp_filter(harness.session()), stomp.SEND + headers + b"\n\xff\0")
    assert forwarded == stomp.SEND + TEXT + b"browser:end\nmqgate_shadows:browser=\n\n\xff\0"


@given(st.lists(st.integers(1, 60), max_size=10))
def test_a_dead_letter_shows_the_queue_that_delivers_it_however_cut(harness, sizes):
    filter = stomp_filter(harness.session())
    stomp.say(filter, stomp.SUBSCRIBE + b"\n\0")
    start, shadows = b"MESSAGE\nsubscription:1\n", b"mqgate_shadows:destination=/queue/origin\n"
    quoting = start + b"\n" + shadows + b"\0\n"
    data = (quoting + start + b"destination:x\n" + shadows + b"\nbody\0\n") * 2
    for size in (*sizes, len(data)):
        filter.from_broker(data[:size])
        data = data[size:]
    restored = start + b"destination:/queue/open.a\nproperty.destination:x\n\nbody\0\n"
    assert take(filter.to_client) == (quoting + restored) * 2
