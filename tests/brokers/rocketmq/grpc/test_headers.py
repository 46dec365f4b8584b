"""Our header codec against hpack's."""

import hpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqgate.wire.http2.headers import Decoder, encode

TEXT = st.sampled_from([b":path", b"te", b"", b"x" * 127, b"y" * 900]) | st.binary(max_size=4)
FIELDS = st.lists(st.tuples(TEXT, TEXT), max_size=4)
TABLE_SIZES = st.sampled_from([0, 100, 4096, 4096, 4096])


@given(st.lists(st.tuples(FIELDS, st.booleans(), st.booleans(), TABLE_SIZES), max_size=20))
def test_a_connections_blocks_decode_as_they_were_encoded(blocks):
    encoder, decoder = hpack.Encoder(), Decoder()
    for fields, huffman, sensitive, table_size in blocks:
        encoder.header_table_size = table_size
        block = encoder.encode([(*field, sensitive) for field in fields], huffman)
        assert decoder.decode(block) == dict(fields)


def test_entries_deep_in_the_table_are_found():
    encoder, decoder = hpack.Encoder(), Decoder()
    fields = {b"%d" % number: b"v" for number in range(100)}
    assert [decoder.decode(encoder.encode(fields)) for _ in range(2)] == [fields, fields]


def test_the_same_block_means_another_field_once_the_table_has_changed():
    encoder, decoder = hpack.Encoder(), Decoder()
    for value in (b"alice", b"bob"):
        fields = {b"authorization": value}
        assert decoder.decode(encoder.encode(fields)) == fields
        assert [decoder.decode(b"\xbe") for _ in range(2)] == [fields, fields]


@given(st.binary(max_size=12))
def test_any_bytes_mean_the_same_to_both_or_are_refused(block):
    try:
        expected = dict(hpack.Decoder().decode(block, raw=True))
    except hpack.HPACKError:
        with pytest.raises(ValueError, match="malformed"):
            Decoder().decode(block)
    else:
        assert Decoder().decode(block) == expected


@given(FIELDS)
def test_what_we_encode_hpack_decodes(fields):
    assert hpack.Decoder().decode(encode(fields), raw=True) == fields
