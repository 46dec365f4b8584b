"""Generates the function that decodes one version of one message.

It trusts no peer: it refuses nulls where none may stand, endless varints, huge strings and huge
arrays, and it keeps no unknown tag. It raises `ValueError`, or `IndexError` or `struct.error` if
the data is cut short. A string or bytes field that is cut short shows only in an end past the data.
"""

import struct
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from mqgate.wire import Chunk
from mqgate.wire.kafka.framing import INT16, INT32, UUID_BYTES, bad_count, read_varint
from mqgate.wire.kafka.schemas import FIXED_FORMATS, Field, Record, Schema
from mqgate.wire.kafka.source import FunctionSource, runs

# Takes the data, where to start, and how many entries (array elements and tags) there may be.
# Returns the value, where it ends, and how many more entries there could have been.
Decoder = Callable[[Chunk, int, int], tuple[Any, int, int]]

MIN_LAZY_MESSAGE_BYTES = 256 * 1024
# How a slice of the data becomes a value. Records in a `memoryview` are not copied.
_CONTENT = {"string": "str({}, 'utf-8')", "bytes": "bytes({})", "records": "{}"}


class DecoderOptions(NamedTuple):
    keeps_tagged_fields: bool = True  # those that the schema knows
    max_string_bytes: int | None = None
    lazy_field: str | None = None  # arrays of this name become a `LazyArray` in a large message


@dataclass(slots=True)
class LazyArray:
    """An array that is decoded anew at each use. To change its entries, put a list in its place.

    With a million entries alive, each pass of the garbage collector would stop the worker.
    """

    count: int
    decode: Decoder
    data: Chunk
    at: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        entries, _, _ = self.decode(self.data, self.at, sys.maxsize)  # counted the first time
        yield from entries


def generate_decoder(schema: Schema, version: int, options: DecoderOptions) -> Decoder:
    generator = _DecoderGenerator(schema, version, options)
    generator.record(schema.record, "result")
    return generator.finish()


def _read_uuid(data: Chunk, at: int) -> uuid.UUID | None:
    number = int.from_bytes(data[at : at + UUID_BYTES])
    return uuid.UUID(int=number) if number else None


class _DecoderGenerator:
    """Each method adds code that reads a value at `at` into `target`, and moves `at` past it."""

    def __init__(self, schema: Schema, version: int, options: DecoderOptions) -> None:
        self._schema = schema
        self._version = version
        self._options = options
        self._source = FunctionSource(
            "data, at, entries_left",
            LazyArray=LazyArray,
            bad_count=bad_count,
            read_int16=INT16.unpack_from,
            read_int32=INT32.unpack_from,
            read_uuid=_read_uuid,
            read_varint=read_varint,
            unpack_from=struct.unpack_from,
        )

    def finish(self) -> Decoder:
        self._source.add("return result, at, entries_left")
        label = f"decoder of {self._schema.name} v{self._version}"
        return cast(Decoder, self._source.compile(label))

    def record(self, record: type[Record], target: str) -> None:
        source = self._source
        name = source.variable("record")
        source.add(f"{target} = {name} = {source.constant(record)}()")
        untagged, tagged = record.fields_in(self._version)
        for layout, fields in runs(untagged):
            if layout:
                targets = "".join(f"{name}.{field.name}, " for field in fields)
                source.add(f"{targets} = {source.constant(layout.unpack_from)}(data, at)")
                source.add(f"at += {layout.size}")
            else:
                for field in fields:
                    self.field(field, f"{name}.{field.name}")
        if self._version in self._schema.flexible_versions:
            with source.block("if data[at]"):
                self._tags(tagged if self._options.keeps_tagged_fields else [], name)
            with source.block("else"):
                source.add("at += 1")

    def field(self, field: Field, target: str) -> None:
        nullable = self._version in field.nullable_versions
        if not field.is_array:
            self._element(field, target, nullable)
        elif field.name == self._options.lazy_field:
            self._lazy_array(field, target, nullable)
        else:
            self._array(field, target, nullable)

    def _element(self, field: Field, target: str, nullable: bool) -> None:
        """The field's value, or one element of it if it is an array."""
        source = self._source
        if field.record and nullable:
            source.add("at += 1")
            with source.block("if data[at - 1] >= 0x80"):  # a negative int8
                source.add(f"{target} = None")
            with source.block("else"):
                self.record(field.record, target)
        elif field.record:
            self.record(field.record, target)
        elif field.kind == "uuid":
            source.add(f"{target} = read_uuid(data, at)", f"at += {UUID_BYTES}")
        elif field.kind in FIXED_FORMATS:
            layout = struct.Struct(f">{FIXED_FORMATS[field.kind]}")
            source.add(f"{target}, = {source.constant(layout.unpack_from)}(data, at)")
            source.add(f"at += {layout.size}")
        else:
            self._string_or_bytes(field, target, nullable)

    def _string_or_bytes(self, field: Field, target: str, nullable: bool) -> None:
        source, is_string = self._source, field.kind == "string"
        self._length(field, INT16 if is_string else INT32)
        with source.block("if length >= 0"):
            if is_string and (limit := self._options.max_string_bytes):
                source.add(f"if length > {limit}: raise ValueError('a string is too long')")
            content = _CONTENT[field.kind].format("data[at : (at := at + length)]")
            source.add(f"{target} = {content}")
        with source.block("elif length == -1"):
            self._null(field, target, nullable)
        source.add(f"else: raise ValueError('{field.name} has a negative length')")

    def _array(self, field: Field, target: str, nullable: bool) -> None:
        source = self._source
        self._length(field, INT32)
        with source.block("if length == -1"):
            self._null(field, target, nullable)
        with source.block("else"):
            self._count_entries()
            if code := FIXED_FORMATS.get(field.kind):
                source.add(f"{target} = [*unpack_from(f'>{{length}}{code}', data, at)]")
                source.add(f"at += length * {struct.calcsize('>' + code)}")
                return
            array = source.variable("array")
            source.add(f"{target} = {array} = []")
            with source.block("for _ in range(length)"):
                element = source.variable("element")
                self._element(field, element, nullable=False)
                source.add(f"{array}.append({element})")

    def _lazy_array(self, field: Field, target: str, nullable: bool) -> None:
        """It is decoded in full once, which checks it and finds its end."""
        source, options = self._source, self._options._replace(lazy_field=None)
        alone = _DecoderGenerator(self._schema, self._version, options)
        alone.field(field, "result")
        decode, start = source.constant(alone.finish()), source.variable("start")
        source.add(f"{start} = at")
        self._array(field, target, nullable)
        with source.block(f"if len(data) > {MIN_LAZY_MESSAGE_BYTES} and {target}"):
            source.add(f"{target} = LazyArray(len({target}), {decode}, data, {start})")

    def _tags(self, known: list[Field], record_name: str) -> None:
        source = self._source
        source.add("length, at = read_varint(data, at)")
        self._count_entries()
        with source.block("for _ in range(length)"):
            tag, end = source.variable("tag"), source.variable("end")
            source.add(f"{tag}, at = read_varint(data, at)", "length, at = read_varint(data, at)")
            source.add(f"{end} = at + length")
            for field in known:
                with source.block(f"if {tag} == {field.tag}"):
                    self.field(field, f"{record_name}.{field.name}")
                    source.add(f"if at > {end}: raise ValueError('{field.name} overruns its tag')")
            source.add(f"at = {end}")

    def _length(self, field: Field, classic: struct.Struct) -> None:
        """Into `length`, which is -1 for null. A flexible version has a varint of one more."""
        source = self._source
        if self._version in field.flexible_versions:
            source.add(
                "length = data[at]",
                "if length < 0x80: at += 1",
                "else: length, at = read_varint(data, at)",
                "length -= 1",
            )
        else:
            source.add(f"length, = read_int{8 * classic.size}(data, at)", f"at += {classic.size}")

    def _count_entries(self) -> None:
        self._source.add("if not 0 <= length <= entries_left: raise bad_count(length)")
        self._source.add("entries_left -= length")

    def _null(self, field: Field, target: str, nullable: bool) -> None:
        refusal = f"raise ValueError('{field.name} is null')"
        self._source.add(f"{target} = None" if nullable else refusal)
