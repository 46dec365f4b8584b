"""The generated decoders and encoders, in every version of every message, against kio's."""

import dataclasses
import io
import itertools
import struct
import subprocess
import sys
import uuid

import pytest
from kio.index import UnknownEntity, load_request_schema, load_response_schema
from kio.serial import entity_reader, entity_writer

from mqgate.errors import ProtocolError
from mqgate.wire.kafka.codec import Codec, requests, responses
from mqgate.wire.kafka.extra_schemas import EXTRA_SCHEMAS
from mqgate.wire.kafka.framing import framed
from mqgate.wire.kafka.schemas import Record, schema_folder

NAMES = sorted({path.stem for path in schema_folder().glob("*.json")} | EXTRA_SCHEMAS.keys())
BODY_AT = 4


def sample(record, version, numbers, with_nulls):
    """Fields that all differ from their defaults, and from their neighbours."""

    def element(field):
        number = next(numbers)
        if field.record:
            return sample(field.record, version, numbers, with_nulls)
        text = f"é{number}" * number  # from 3 bytes to more than a varint of one byte covers
        by_kind = {
            "string": text,
            "bytes": text.encode(),
            "records": text.encode(),
            "uuid": uuid.UUID(int=number),
            "bool": not field.default,
            "float64": number / 2,
        }
        return by_kind.get(field.kind, number)

    def value(field):
        if with_nulls and version in field.nullable_versions:
            return None
        return [element(field), element(field)] if field.is_array else element(field)

    return {
        name: value(field) for name, field in record.fields.items() if version in field.versions
    }


def samples(codec):
    for version, with_nulls in itertools.product(range(codec.schema.last_version + 1), (0, 1)):
        numbers = itertools.cycle(range(2, 60))  # each is also an error code, which kio checks
        fields = sample(codec.schema.record, version, numbers, with_nulls)
        yield version, fields, codec.encode(b"", codec(**fields), version)


def as_fields(value, version):
    if isinstance(value, Record):
        present = (name for name, field in value.fields.items() if version in field.versions)
        return {name: as_fields(getattr(value, name), version) for name in present}
    return [as_fields(each, version) for each in value] if isinstance(value, list) else value


def assert_same(ours, theirs):
    """kio has names and types of its own for times, so those are compared as bytes only."""
    if isinstance(ours, dict):
        assert len(ours) == len(dataclasses.fields(theirs))
        for name in ours:
            if hasattr(theirs, name):
                assert_same(ours[name], getattr(theirs, name))
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif not type(theirs).__module__.endswith("datetime"):
        assert ours == theirs


@pytest.mark.parametrize("name", NAMES)
def test_every_version_reads_back_what_it_wrote_and_refuses_less(name):
    codec = Codec(name)
    for version, fields, data in samples(codec):
        assert as_fields(codec.decode(data, BODY_AT, version), version) == fields
        for end in {BODY_AT, len(data) // 2 + 2, len(data) - 1} if fields else ():
            with pytest.raises(ProtocolError, match=f"malformed {name} v{version}"):
                codec.decode(data[:end], BODY_AT, version)


NEWER_THAN_KIO = "StreamsGroupTopologyDescriptionUpdate"
IN_KIO = [it for it in NAMES if it.endswith(("Request", "Response")) and NEWER_THAN_KIO not in it]


@pytest.mark.parametrize("name", IN_KIO)
def test_kio_reads_the_same_values_and_writes_the_same_bytes(name):
    codec, compared = Codec(name), 0
    load = load_request_schema if name.endswith("Request") else load_response_schema
    for version, fields, data in samples(codec):
        try:
            schema = load(codec.schema.api_key, version)
        except UnknownEntity:  # kio has only the versions that Kafka 4 speaks
            continue
        theirs, size = entity_reader(schema)(data, BODY_AT)
        assert_same(fields, theirs)
        entity_writer(schema)(written := io.BytesIO(), theirs)
        assert (size, framed(written.getvalue())) == (len(data) - BODY_AT, data)
        compared += 1
    assert compared


def test_a_version_that_only_old_brokers_speak_has_its_old_layout():
    partitions = [{"partition": 3, "fetch_offset": 4, "partition_max_bytes": 5}]
    fetch = requests("Fetch")(
        max_wait_ms=1, min_bytes=2, topics=[{"topic": "t", "partitions": partitions}]
    )
    expected = struct.pack(">iiiih1siiqi", -1, 1, 2, 1, 1, b"t", 1, 3, 4, 5)
    assert requests("Fetch").encode(b"", fetch, 0) == framed(expected)


def test_an_unknown_tag_is_skipped_and_a_known_one_must_fit_its_size():
    codec = responses("ApiVersions")
    start = codec.encode(b"", codec(), 3)[:-1]
    epoch = struct.pack(">q", 7)
    tags = b"\2" + b"\1\x08" + epoch + b"\x63\3new"
    assert codec.decode(start + tags, BODY_AT, 3).finalized_features_epoch == 7
    with pytest.raises(ProtocolError, match="finalized_features_epoch overruns its tag"):
        codec.decode(start + b"\1\1\4" + epoch, BODY_AT, 3)


def test_the_package_that_ships_the_schemas_is_not_imported():
    script = (
        "import sys; from mqgate.wire.kafka.codec import requests; requests('Fetch');"
        "sys.exit('kafka' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
