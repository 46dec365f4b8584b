"""Each STOMP frame is one WebSocket message, however the stream is cut."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from mqgate.wire.stomp.boundaries import FrameSplitter

BODIES = st.lists(st.sampled_from([b"\0", b"\n\n", b"x", b"\ncontent-length:3\n"])).map(b"".join)


@st.composite
def frames(draw):
    body, end = draw(BODIES), draw(st.sampled_from([b"\n", b"\r\n"]))
    lengths = [b"content-length:%d" % len(body), b"content-length:0"]
    headers = lengths if b"\0" in body or draw(st.booleans()) else []
    return end.join([b"MESSAGE", b"id:1", *headers, b"", body]) + b"\0"


@given(st.lists(frames() | st.just(b"\n"), max_size=5), st.lists(st.integers(0, 200)))
def test_messages_end_where_frames_do(parts, cuts):
    stream, split = b"".join(parts), FrameSplitter()
    messages, edges = [b""], sorted({0, *cuts, len(stream)})
    for start, end in itertools.pairwise(edges):
        for piece, is_last in split(stream[start:end]):
            messages[-1] += piece
            messages += [b""] * is_last
    assert b"".join(messages) == stream
    found = [each.removesuffix(b"\n") for each in messages if each.strip(b"\n")]
    assert found == [each for each in parts if each != b"\n"]
