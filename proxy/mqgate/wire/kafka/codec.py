"""Message bodies to objects and back, by kafka-python's code generator.

The library is written for clients, which trust their peer. The decoders made here also refuse
nulls where none may stand, endless varints, huge strings and huge arrays, and copy no tags.
A request is always forwarded as encoded again, so the broker sees exactly what was checked.
"""

import functools
import io
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from mqgate.errors import ProtocolError
from mqgate.wire import Chunk
from mqgate.wire.kafka.buffers import Draft
from mqgate.wire.kafka.framing import MAX_STRING_BYTES, read_varint
from mqgate.wire.kafka.library import CodegenContext, StructField
from mqgate.wire.kafka.schemas import describe

Message = Any  # a `Record`, whose fields are known only at run time
Fields = dict[str, Any]
Reader = Callable[[memoryview, int], tuple[Any, int]]  # a value, and the place after it

MAX_ENTRIES = 100_000  # array elements and tags in one request
# A short request can ask for a vast response, and each entry of one costs some 300 bytes here.
MAX_ANSWER_ENTRIES = 1_000_000
# The inner arrays that make a response vast. In one of over `PACKED_FROM` bytes they are `Packed`.
_BULK = {
    "MetadataResponse": "partitions",
    "OffsetFetchResponse": "partitions",
    "DescribeLogDirsResponse": "partitions",
    "DescribeConfigsResponse": "configs",
    "CreateTopicsResponse": "configs",
    "DescribeGroupsResponse": "members",
    "DescribeProducersResponse": "active_producers",
}
PACKED_FROM = 256 * 1024
_budget = threading.local()  # large messages are decoded on other threads


class Record:
    """A message or a part of one, with an attribute for each field.

    A field that was never set reads as a default shared by all, so lists are replaced and never
    changed in place.
    """

    # The generated code sets the first three. `weight` is a decoded message's count of entries.
    __slots__ = ("_version", "tags", "unknown_tags", "weight")
    fields: ClassVar[dict[str, Any]]

    def __init__(self, version: int | None = None, **values: object) -> None:
        for name in values.keys() & self.fields.keys():
            setattr(self, name, values[name])

    def __getattr__(self, name: str) -> Any:
        if name not in self.fields:
            raise AttributeError(name)
        return self.fields[name].default


@dataclass(slots=True)
class Packed:
    """An array that is decoded anew at each use. To change its entries, put a list in its place.

    With a million entries alive, each pass of the garbage collector would stop the worker.
    """

    count: int
    read: Reader
    data: memoryview
    at: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Message]:
        _budget.left = sys.maxsize  # the entries were counted the first time
        yield from self.read(self.data, self.at)[0]


def _short_string(data: memoryview, encoding: str) -> str:
    if len(data) > MAX_STRING_BYTES:
        raise ValueError("a string is too long")
    return str(data, encoding)


def _counted(count: int) -> range:
    _budget.left -= count
    if count < 0 or _budget.left < 0:
        raise ValueError(f"an array count of {count} is negative or passes the limit of entries")
    return range(count)


def _read_tags(known: dict[int, Any], into: Message, data: memoryview, at: int) -> int:
    count, at = read_varint(data, at)
    for _ in _counted(count):
        tag, at = read_varint(data, at)
        size, at = read_varint(data, at)
        if field := known.get(tag):
            source = io.BytesIO(data[at : at + size])
            setattr(into, field.name, field.decode(source, into._version, True, None))
        at += size
    return at


class _Source(CodegenContext):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.globs.update(range=_counted, read_tags=_read_tags, Packed=Packed)

    def emit(self, indent: str, line: str) -> None:
        super().emit(indent, line)
        shift, _, step = line.partition(" += ")
        if step == "7" and shift.lstrip().startswith("_sh"):
            super().emit(indent, f"    if {shift} > 28: raise ValueError('a varint is too long')")


def _compile(emit: Callable[..., None], version: int, flexible: bool, **builtins: Any) -> Reader:
    source = _Source()
    source.globs.update(builtins)
    source.emit("", "def decode(data, pos):")
    emit(source, "obj", " ", version=version, compact=flexible, tagged=flexible)
    source.emit(" ", "return obj, pos")
    exec(compile(source.source(), f"<decoder v{version}>", "exec"), source.globs)
    return cast(Reader, source.globs["decode"])


def _prepare(field: Any, from_client: bool, bulk: str | None, element: bool = False) -> None:
    emit_plain = field.emit_decode_from

    def emit_checked(source: _Source, name: str, indent: str, version: int, **how: Any) -> None:
        packs = field.is_array() and field.name == bulk
        if packs:
            source.emit(indent, "start = pos")
        emit_plain(source, name, indent, version=version, **how)
        if packs:
            read = source.next_var()
            source.globs[read] = _compile(emit_plain, version, how["compact"])
            source.emit(indent, f"if {name} and len(data) > {PACKED_FROM}:")
            source.emit(indent, f"    {name} = Packed(len({name}), {read}, data, start)")
        if element or not field.nullable_for_version_q(version):
            source.emit(indent, f"if {name} is None: raise ValueError('{field.name} is null')")

    def emit_tags(source: _Source, name: str, indent: str, version: int) -> None:
        # In the versions that are served, only brokers have a use for a request's tags.
        known = source.next_var()
        source.globs[known] = {} if from_client else field.tagged_fields(version)._tags
        source.emit(indent, f"pos = read_tags({known}, {name}, data, pos)")

    if field.is_array() or field.type_str in ("string", "bytes"):
        field.emit_decode_from = emit_checked
    if field.is_array():
        _prepare(field.array_of, from_client, bulk, element=True)
    elif field.is_struct():
        field._emit_tagged_decode = emit_tags
        members = {"__slots__": tuple(field.fields), "fields": field.fields}
        field.set_data_class(type(field.type_str, (Record,), members))
        for inner in field.fields.values():
            _prepare(inner, from_client, bulk)


def _build(shape: Any, fields: Fields) -> Message:
    message = shape.data_class()
    for name, value in fields.items():
        field = shape.fields[name]
        if field.is_struct_array() and value:
            value = [_build(field, each) if isinstance(each, dict) else each for each in value]
        elif isinstance(value, dict):
            value = _build(field, value)
        setattr(message, name, value)
    return message


def extend(message: Message, name: str, entries: Iterable[Fields]) -> None:
    """Add entries, given as plain dictionaries, to one of a message's arrays."""
    added = [_build(message.fields[name], entry) for entry in entries]
    setattr(message, name, [*getattr(message, name), *added])


class Codec:
    """The requests or the responses of one API."""

    def __init__(self, api: str, side: str) -> None:
        spec = describe(api, side)
        self.name: str = spec["name"]
        self.key: int = spec["apiKey"]
        first = spec["flexibleVersions"].rstrip("+")
        self.flexible_from = 2**15 if first == "none" else int(first)
        self._from_client = side == "Request"
        self._most = MAX_ENTRIES if self._from_client else MAX_ANSWER_ENTRIES
        if self.name == "MetadataResponse":  # as large as the cluster, whatever was asked
            self._most = sys.maxsize
        self._shape = StructField(spec)
        _prepare(self._shape, self._from_client, _BULK.get(self.name))
        self._decoders: dict[int, Reader] = {}

    def __call__(self, **fields: Any) -> Message:
        """A new message. Entries of its arrays may be plain dictionaries."""
        return _build(self._shape, fields)

    def encode(self, header: bytes, message: Message, version: int) -> bytes:
        """A whole frame."""
        flexible = version >= self.flexible_from
        out = Draft(header)
        self._shape.compiled_encode_into(version, flexible, flexible)(message, out)
        return out.finish()

    def decode(self, data: Chunk, at: int, version: int) -> Message:
        """Like the broker, this ignores bytes after the last field, which librdkafka sends."""
        decoder = self._decoders.get(version) or self._decoder(version)
        _budget.left = most = self._most if self._from_client else min(self._most, len(data))
        cause = "it is cut short"
        try:
            message, end = decoder(memoryview(data), at)
            if end <= len(data):
                message.weight = most - _budget.left
                return message
        except (IndexError, struct.error):
            pass
        except UnicodeDecodeError:
            cause = "a string is not UTF-8"
        except (ValueError, AssertionError) as error:
            cause = str(error)
        raise ProtocolError(f"malformed {self.name} v{version}: {cause}")

    def _decoder(self, version: int) -> Reader:
        builtins: dict[str, Any] = {"str": _short_string} if self._from_client else {}
        if self.name == "ProduceRequest":
            builtins["bytes"] = memoryview  # records stay where they are
        flexible = version >= self.flexible_from
        decoder = _compile(self._shape.emit_decode_from, version, flexible, **builtins)
        self._decoders[version] = decoder
        return decoder


@functools.cache
def requests(api: str) -> Codec:
    return Codec(api, "Request")


@functools.cache
def responses(api: str) -> Codec:
    return Codec(api, "Response")
