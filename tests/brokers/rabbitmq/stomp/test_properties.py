"""What holds for any stream of frames, whole or damaged."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.system.fuzz.rabbitmq_stomp import client_stream

SENDABLE = [b"mine", b"/queue/mine", b"/topic/ok.1"]
DESTINATIONS = [b"destination:" + each for each in (*SENDABLE, b"mine.secret", b"/topic/no")]
LINES = [
    *DESTINATIONS,
    *(b"user-id:alice", b"user-id:bob", b"CC:no", b"x-dead-letter-exchange:theirs"),
    *(b"content-length:3", b"content-length:40", b"receipt:1", b"receipt:", b"transaction:t"),
    *(b"reply-to:/temp-queue/a", b"id:1", b"a:b\\\\c:d", b"destinations:a", b"a:b\r"),
]
frames = st.builds(
    lambda command, lines, body: b"\n".join((command, *lines, b"", body)) + b"\0",
    st.sampled_from([b"SEND"] * 5 + [b"\nSEND", b"ACK", b"BEGIN"]),
    st.lists(st.sampled_from(LINES), max_size=3)
    .map(lambda more: [DESTINATIONS[0], *more])
    .flatmap(st.permutations),
    st.sampled_from([b"abc", b"abc", b"a\0c", b"\0SEND\ndestination:mine.secret\n\n".ljust(40)]),
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(frames, max_size=4), st.integers(1, 50), st.integers(0, 300), st.binary(max_size=1))
def test_no_cut_cache_or_damage_gets_a_forbidden_message_through(frames, size, at, damage):
    cached = b"".join(b"SEND\ndestination:%b\n\n\0" % each for each in SENDABLE)
    data = b"".join(frames)
    for command, headers, _ in client_stream(cached + data[:at] + damage + data[at:], size):
        if command == b"SEND":
            destination = headers[b"destination"]
            assert destination not in (b"mine.secret", b"/topic/no")
            assert headers.get(b"user-id", b"alice") == b"alice"
            assert b"CC" not in headers
            assert b"x-dead-letter-exchange" not in headers or destination.startswith(b"/topic/")
