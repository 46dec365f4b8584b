"""Generates the function that encodes one version of one message."""

import struct
from collections.abc import Callable
from typing import cast

from mqgate.wire.kafka.framing import INT16, INT32, NO_TAGS, ONE_BYTE_VARINTS, varint
from mqgate.wire.kafka.schemas import FIXED_FORMATS, Field, Record, Schema
from mqgate.wire.kafka.source import FunctionSource, runs

# Takes a message, and a function to call with each piece of its encoding.
Encoder = Callable[[Record, Callable[[bytes], object]], None]


def generate_encoder(schema: Schema, version: int) -> Encoder:
    generator = _EncoderGenerator(schema, version)
    generator.record(schema.record, "message")
    return cast(Encoder, generator.source.compile(f"encoder of {schema.name} v{version}"))


def _tagged(tag: int, pieces: list[bytes]) -> bytes:
    content = b"".join(pieces)
    return varint(tag) + varint(len(content)) + content


class _EncoderGenerator:
    """Each method adds code that writes the value of the variable `name`.

    Nothing is checked: a null is written as null even where the schema allows none.
    """

    def __init__(self, schema: Schema, version: int) -> None:
        self._version = version
        self._has_tags = version in schema.flexible_versions
        self.source = FunctionSource(
            "message, write",
            ONE_BYTE_VARINTS=ONE_BYTE_VARINTS,
            int16=INT16.pack,
            int32=INT32.pack,
            pack=struct.pack,
            tagged=_tagged,
            varint=varint,
        )

    def record(self, record: type[Record], name: str) -> None:
        source = self.source
        untagged, tagged = record.fields_in(self._version)
        for layout, fields in runs(untagged):
            if layout:
                values = ", ".join(f"{name}.{field.name}" for field in fields)
                source.add(f"write({source.constant(layout.pack)}({values}))")
            else:
                for field in fields:
                    value = source.variable("value")
                    source.add(f"{value} = {name}.{field.name}")
                    self._field(field, value)
        if tagged:
            self._tags(tagged, name)
        else:
            source.add(f"write({NO_TAGS!r})" if self._has_tags else "pass")

    def _field(self, field: Field, name: str) -> None:
        source = self.source
        if field.is_array:
            self._array(field, name)
        elif field.record and self._version in field.nullable_versions:
            with source.block(f"if {name} is None"):
                source.add(r"write(b'\xff')")
            with source.block("else"):
                source.add(r"write(b'\x01')")
                self.record(field.record, name)
        else:
            self._element(field, name)

    def _element(self, field: Field, name: str) -> None:
        """The field's value, or one element of it if it is an array."""
        source = self.source
        if field.record:
            self.record(field.record, name)
        elif field.kind == "uuid":
            source.add(f"write({name}.bytes if {name} else {bytes(16)!r})")
        elif code := FIXED_FORMATS.get(field.kind):
            source.add(f"write(pack('>{code}', {name}))")
        else:
            classic = INT16 if field.kind == "string" else INT32
            self._if_null(field, name, classic)
            with source.block("else"):
                if field.kind == "string":
                    source.add(f"{name} = {name}.encode()")
                self._length(field, name, classic)
                source.add(f"write({name})")

    def _array(self, field: Field, name: str) -> None:
        source = self.source
        self._if_null(field, name, INT32)
        with source.block("else"):
            self._length(field, name, INT32)
            if code := FIXED_FORMATS.get(field.kind):
                source.add(f"if length: write(pack(f'>{{length}}{code}', *{name}))")
                return
            element = source.variable("element")
            with source.block(f"for {element} in {name}"):
                self._element(field, element)

    def _tags(self, fields: list[Field], record_name: str) -> None:
        """A tagged field is left out if it has its default. Its size goes before its content."""
        source = self.source
        tags, pieces, outer = map(source.variable, ("tags", "pieces", "outer_write"))
        source.add(f"{tags} = []")
        for field in fields:
            value = source.variable("value")
            source.add(f"{value} = {record_name}.{field.name}")
            with source.block(f"if {value} != {source.constant(field.default)}"):
                source.add(f"{outer}, {pieces} = write, []", f"write = {pieces}.append")
                self._field(field, value)
                source.add(f"write = {outer}", f"{tags}.append(tagged({field.tag}, {pieces}))")
        source.add(f"write(varint(len({tags})) + b''.join({tags}) if {tags} else {NO_TAGS!r})")

    def _if_null(self, field: Field, name: str, classic: struct.Struct) -> None:
        null = varint(0) if self._version in field.flexible_versions else classic.pack(-1)
        self.source.add(f"if {name} is None: write({null!r})")

    def _length(self, field: Field, name: str, classic: struct.Struct) -> None:
        """Also sets `length`. A flexible version has a varint of one more than the length."""
        self.source.add(f"length = len({name})")
        if self._version in field.flexible_versions:
            short = "ONE_BYTE_VARINTS[length + 1]"
            self.source.add(f"write({short} if length < 0x7F else varint(length + 1))")
        else:
            self.source.add(f"write(int{8 * classic.size}(length))")
