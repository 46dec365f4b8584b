"""The output of `kafka-dump-log.sh --cluster-metadata-decoder`, for snapshots and logs.

As a broker does, this starts from the newest snapshot and replays the log from its end. No record
may be missing, since it could be a deny or the removal of a user.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mqgate.brokers.kafka.importer.acls import CHATTER, Acl, folded
from mqgate.brokers.kafka.importer.entities import Entities
from mqgate.diagnostics import ConfigError, Diagnostic, Origin
from mqgate.wire.kafka import acls

_LOG = re.compile(r"(?:Log )?starting offset: (\d{1,19})", re.I)
_SNAPSHOT = re.compile(
    r"Snapshot end offset: (\d{1,19}), epoch: \d+|KRaft bootstrap snapshot", re.I
)
_BATCH = re.compile(r"baseOffset: \d+ lastOffset: (\d{1,19}) .* isvalid: (true|false)", re.I)
_RECORD = re.compile(r"\| offset: (\d{1,19}) .*? headerKeys: \[[^]]*\](.*)", re.I)
_PAYLOAD = re.compile(r' payload: (\{"type":"(\w+)".*\})', re.I)
_IGNORED = re.compile(r"Dumping |Found \d+ invalid bytes at the end", re.I)
_WANTED = re.compile(r"SCRAM|ACCESS_CONTROL|CLIENT_QUOTA|_TRANSACTION_|DELEGATION_TOKEN")
_MECHANISMS = {1: "SCRAM-SHA-256", 2: "SCRAM-SHA-512"}
_KINDS = {code: folded(name) for name, code in acls.RESOURCE_TYPES.items()}
_OPERATIONS = {code: folded(name) for name, code in acls.OPERATIONS.items()}
_WHOLE = "give the whole output of kafka-dump-log.sh --cluster-metadata-decoder"
_EVERY_FILE = "dump the newest .checkpoint and every .log"


class _Record(NamedTuple):
    offset: int
    type: str
    data: Any
    origin: Origin


@dataclass
class Dump:
    """Of one snapshot or log segment."""

    origin: Origin
    is_snapshot: bool
    start: int  # of a snapshot: the offset in the log from which it needs replaying
    end: int  # the offset of the next record
    records: list[_Record] = field(default_factory=list)  # those that the import needs
    batch_end: int = 0
    has_footer: bool = False


def _fault(origin: Origin, cause: str) -> ConfigError:
    return ConfigError(Diagnostic(origin, cause))


def is_dump(first_lines: Iterable[str]) -> bool:
    starts = ("dumping ", "baseoffset: ", "| offset: ")
    return any(line.lstrip().lower().startswith(starts) for line in first_lines)


def read(lines: Iterable[str], file: str) -> list[Dump]:
    dumps: list[Dump] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        origin = Origin(file, number)
        if dumps and (found := _RECORD.fullmatch(line)):
            _add_record(dumps[-1], int(found[1]), found[2], origin)
        elif dumps and (found := _BATCH.fullmatch(line)):
            if found[2].lower() == "false":
                raise _fault(origin, "this batch is corrupt: dump another controller's files")
            dumps[-1].batch_end = int(found[1]) + 1
        elif found := _LOG.fullmatch(line):
            dumps.append(Dump(origin, False, int(found[1]), int(found[1])))
        elif found := _SNAPSHOT.fullmatch(line):
            dumps.append(Dump(origin, True, int(found[1] or 0), 0))
        elif line and not (_IGNORED.match(line) or CHATTER.match(line)):
            raise _fault(origin, f"{_WHOLE}, unfiltered and without --skip-record-metadata")
    if not dumps:
        raise _fault(Origin(file), f"this holds no snapshot or log: {_WHOLE}")
    for dump in dumps:
        if dump.end < dump.batch_end or (dump.is_snapshot and not dump.has_footer):
            raise _fault(dump.origin, f"this dump is cut short, or shows no records: {_WHOLE}")
    return dumps


def _add_record(dump: Dump, offset: int, rest: str, origin: Origin) -> None:
    if offset != dump.end:
        raise _fault(origin, f"the record at offset {dump.end} is missing: {_WHOLE}")
    dump.end += 1
    if payload := _PAYLOAD.fullmatch(rest):
        if _WANTED.search(kind := payload[2].upper()):
            try:
                dump.records.append(_Record(offset, kind, json.loads(payload[1])["data"], origin))
            except (ValueError, KeyError, RecursionError):
                raise _fault(origin, "this record is not whole JSON") from None
    elif not rest or rest.lower().startswith((" payload:", " key:")):
        raise _fault(origin, f"this record is not decoded: {_WHOLE}, of the broker's own release")
    else:
        dump.has_footer |= rest.lower().startswith(" snapshotfooter")


def _in_order(dumps: list[Dump]) -> Iterator[_Record]:
    snapshots = (dump for dump in dumps if dump.is_snapshot)
    newest = max(snapshots, key=lambda dump: dump.start, default=None)
    offset = newest.start if newest else 0
    logs = sorted((dump for dump in dumps if not dump.is_snapshot), key=lambda it: it.start)
    if newest and all(log.end < offset for log in logs):
        raise _fault(newest.origin, f"the changes after this snapshot are missing: {_EVERY_FILE}")
    yield from newest.records if newest else ()
    for log in logs:
        if log.start > offset:
            cause = f"the records {offset} to {log.start - 1} are missing"
            raise _fault(log.origin, f"{cause}: {_EVERY_FILE}")
        yield from (record for record in log.records if record.offset >= offset)
        offset = max(offset, log.end)


def _committed(records: Iterable[_Record]) -> Iterator[_Record]:
    held: list[_Record] | None = None
    for record in records:
        if record.type == "BEGIN_TRANSACTION_RECORD":
            held = []
        elif record.type in ("END_TRANSACTION_RECORD", "ABORT_TRANSACTION_RECORD"):
            yield from held if held and record.type.startswith("END") else ()
            held = None
        elif held is None:
            yield record
        else:
            held.append(record)


def _identity(record: _Record) -> tuple[object, ...]:
    """Equal for the records that replace or remove one another."""
    kind, data = record.type.removeprefix("REMOVE_"), record.data
    if kind == "USER_SCRAM_CREDENTIAL_RECORD":
        return kind, data["name"], data["mechanism"]
    if kind == "CLIENT_QUOTA_RECORD":
        return kind, data["key"], frozenset(_entity(data).items())
    return kind, data["tokenId" if kind == "DELEGATION_TOKEN_RECORD" else "id"]


def _entity(data: Any) -> dict[str, str | None]:
    names = {_text(each["entityType"]): each["entityName"] for each in data["entity"]}
    return {kind: None if name is None else _text(name) for kind, name in names.items()}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _acl(data: Any, origin: Origin) -> Acl:
    return Acl(
        _KINDS[data["resourceType"]],
        _text(data["resourceName"]),
        {acls.LITERAL: False, acls.PREFIXED: True}[data["patternType"]],
        _text(data["principal"]),
        _text(data["host"]),
        _OPERATIONS[data["operation"]],
        {acls.DENY: False, acls.ALLOW: True}[data["permissionType"]],
        origin,
        in_zookeeper=False,
    )


def replay(dumps: list[Dump], entities: Entities, notes: list[str]) -> list[Acl]:
    """Add the credentials and quotas that are in force to `entities`, and return the ACLs."""
    current: dict[tuple[object, ...], _Record] = {}
    found = []
    try:
        for record in _committed(_in_order(dumps)):
            if record.type.startswith("REMOVE_") or record.data.get("remove"):
                current.pop(_identity(record), None)
            else:
                current[_identity(record)] = record
        for record in current.values():
            _, kind, data, origin = record
            if kind == "USER_SCRAM_CREDENTIAL_RECORD":
                parts = tuple(data[key] for key in ("iterations", "salt", "storedKey", "serverKey"))
                mechanism = _MECHANISMS[data["mechanism"]]
                entities.add_verifier(_text(data["name"]), mechanism, parts, origin)
            elif kind == "CLIENT_QUOTA_RECORD":
                entities.add_quota(_entity(data), _text(data["key"]), data["value"], origin)
            elif kind == "DELEGATION_TOKEN_RECORD":
                notes.append("Delegation tokens are left out: mqgate refuses those.")
            else:
                found.append(_acl(data, origin))
    except (KeyError, TypeError, AttributeError):
        raise _fault(record.origin, "this record lacks a field, or has an unknown value") from None
    return found
