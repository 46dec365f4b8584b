"""Kafka's JSON message schemas, read from the data files of the kafka-python package.

That package is never imported: its clients would add a fifth to mqgate's memory. The schemas'
format is described in Kafka's clients/src/main/resources/common/message/README.md.
"""

import importlib.util
import json
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from mqgate.wire.kafka.extra_schemas import EXTRA_SCHEMAS
from mqgate.wire.kafka.extra_schemas.notation import Json

# The `struct` format of each type of a fixed size.
FIXED_FORMATS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "float64": "d",
}
_ALL_VERSIONS = range(2**15)
_COMMENT = re.compile(r"^\s*//.*", re.MULTILINE)
_WORD_START = re.compile(r"(?<!^)(?=[A-Z])")


class Record:
    """A message or a struct within one. Each has a subclass, with an attribute for each field.

    A field that was never set reads as a default shared by all, so lists are replaced and never
    changed in place.
    """

    __slots__ = ("entry_count",)  # of a decoded message: all its array elements and tags
    entry_count: int
    fields: ClassVar[dict[str, "Field"]]

    def __getattr__(self, name: str) -> Any:
        if name not in self.fields:
            raise AttributeError(name)
        return self.fields[name].default

    @classmethod
    def fields_in(cls, version: int) -> tuple[list["Field"], list["Field"]]:
        """The fields of a version: the untagged ones in order, and the tagged ones by tag."""
        present = [field for field in cls.fields.values() if version in field.versions]
        tagged = [field for field in present if version in field.tagged_versions]
        untagged = [field for field in present if version not in field.tagged_versions]
        return untagged, sorted(tagged, key=lambda field: field.tag)


@dataclass(frozen=True, slots=True)
class Field:
    name: str  # in snake case
    kind: str  # the type, or that of an array's elements
    is_array: bool
    record: type[Record] | None  # if `kind` is a struct
    versions: range
    nullable_versions: range
    flexible_versions: range  # in which its length is a varint
    tagged_versions: range
    tag: int
    default: Any

    @property
    def fixed_format(self) -> str:
        """Empty unless the field is one number or boolean."""
        return "" if self.is_array else FIXED_FORMATS.get(self.kind, "")


class Schema(NamedTuple):
    name: str
    api_key: int
    # A schema also keeps the fields of the versions before those that today's brokers speak.
    last_version: int
    flexible_versions: range  # which have tagged fields
    record: type[Record]


def schema_folder() -> Path:
    package = importlib.util.find_spec("kafka")
    folder = Path((package and package.origin) or "").parent / "protocol/schemas/resources"
    if package is None or not folder.is_dir():
        raise ImportError("mqgate needs the package kafka-python, version 3")
    return folder


def load_schema(name: str) -> Schema:
    """`name` is such as "FetchRequest"."""
    source = EXTRA_SCHEMAS.get(name) or json.loads(
        _COMMENT.sub("", (schema_folder() / f"{name}.json").read_text(encoding="utf-8"))
    )
    flexible = _versions(source["flexibleVersions"])
    common = {struct["name"]: struct["fields"] for struct in source.get("commonStructs", ())}
    record = _record_class(name, source["fields"], flexible, common)
    last_version = _versions(source["validVersions"])[-1]
    return Schema(name, source.get("apiKey", -1), last_version, flexible, record)


def _versions(text: str) -> range:
    """From "none", "3", "3-5" or "3+"."""
    if text == "none":
        return range(0)
    if text.endswith("+"):
        return _ALL_VERSIONS[int(text[:-1]) :]
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def _record_class(
    name: str, sources: list[Json], flexible: range, common: dict[str, list[Json]]
) -> type[Record]:
    fields = {field.name: field for field in (_field(each, flexible, common) for each in sources)}
    return type(name, (Record,), {"__slots__": tuple(fields), "fields": fields})


def _field(source: Json, flexible: range, common: dict[str, list[Json]]) -> Field:
    kind = source["type"].removeprefix("[]")
    members = source.get("fields") or common.get(kind)
    record = _record_class(kind, members, flexible, common) if members else None
    own_flexible = source.get("flexibleVersions")
    return Field(
        name=_WORD_START.sub("_", source["name"]).lower(),
        kind=kind,
        is_array=kind != source["type"],
        record=record,
        versions=_versions(source["versions"]),
        nullable_versions=_versions(source.get("nullableVersions", "none")),
        flexible_versions=_versions(own_flexible) if own_flexible else flexible,
        tagged_versions=_versions(source.get("taggedVersions", "none")),
        tag=source.get("tag", -1),
        default=_default(source, record),
    )


def _default(source: Json, record: type[Record] | None) -> Any:
    """None stands for null, for the UUID of zeros, and for a tagged struct that is absent."""
    kind, text = source["type"], str(source.get("default", ""))
    if text == "null":
        return None
    if kind.startswith("[]"):
        return []
    if record:
        return None if "tag" in source else record()
    match kind:
        case "string":
            return text
        case "bytes" | "records":
            return b""
        case "uuid":
            return uuid.UUID(text) if text else None
        case "bool":
            return text.lower() == "true"
        case "float64":
            return float(text or 0)
        case _ if kind in FIXED_FORMATS:
            return int(text or "0", 0)
    raise ValueError(f"the field {source['name']} has the unknown type {kind}")
