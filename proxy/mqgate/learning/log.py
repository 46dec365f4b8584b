"""The accesses that a log records, read a line at a time."""

import contextlib
import gzip
import json
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from tqdm import tqdm

from mqgate.addresses import IPAddress, parse_ip
from mqgate.diagnostics import ConfigError, Diagnostic, Origin
from mqgate.policy import EVERY_KEY, KINDS, Request, Wildcard
from mqgate.policy.rule import ANY, CONNECT
from mqgate.spec import broker_specs

MAX_LINE_BYTES = 2**20
_TEXTS = ("user", "listener", "action", "peer")
_OPTIONAL_TEXTS = ("broker", "kind", "resource", "vhost", "routing_key", "binding_key")
_STORED_TEXTS = ("stored_kind", "stored_resource")


class Stored(NamedTuple):
    """A session that was resumed, with subscriptions that the log may not show."""

    kind: str  # of what its deliveries need `read` on
    name: str | None  # if that is always the same, such as an exchange
    observed: bool  # it was also sent what the rules deny


class LoggedAccess(NamedTuple):
    user: str
    listener: str
    broker: str
    peer: IPAddress
    anonymous: bool
    groups: frozenset[str] | None  # of a user whom no file lists, such as a token's
    request: Request
    refused: bool  # it was denied, and not forwarded
    observed: bool  # it was denied, and forwarded all the same
    listed: bool  # the name was only shown in a list
    any_name: bool  # the action was needed on some name, whichever it is
    stored: Stored | None = None


class LogReader:
    """Yields accesses and refusals. Raises `ConfigError`, also if there is no access."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.limited = False  # whether the rules in force held limits that learned ones must keep
        self._paths = paths
        self._unread = 0
        self._first_unread: Origin | None = None
        self._dropped = 0

    def __iter__(self) -> Iterator[LoggedAccess]:
        seen = False
        total = sum(path.stat().st_size for path in self._paths if path.is_file()) or None
        # Shown on a terminal only, and only if the reading takes a while.
        with tqdm(total=total, unit="B", unit_scale=True, disable=None, delay=0.5) as progress:
            for path in self._paths:
                for number, line in enumerate(_lines(path, progress), 1):
                    if access := self._read(line, path, number):
                        seen = seen or not access.refused
                        yield access
        if not seen:
            cause = (
                "no traffic from observe mode or record mode is in this log: set `mode: record` on"
                " the listener, and save what `mqgate run` prints as it is, a JSON object a line in"
                " UTF-8 (to a terminal it prints no JSON)"
            )
            raise ConfigError(*(Diagnostic(Origin(str(path)), cause) for path in self._paths))

    def notes(self) -> Iterator[str]:
        """Reasons to think that the log is not the whole story."""
        if self._unread:
            yield f"skipped {self._unread} lines that are not JSON, from {self._first_unread} on"
        if self._dropped:
            yield f"mqgate dropped {self._dropped} lines that it could not write to this log"

    def _read(self, line: bytes, path: Path, number: int) -> LoggedAccess | None:
        if not line.strip():
            return None
        try:
            # Compose, kubectl and syslog each put something of their own before the line.
            entry = json.loads(line[line.index(b"{") :].decode())
        except (ValueError, RecursionError):
            self._unread += 1
            self._first_unread = self._first_unread or Origin(str(path), number)
            return None
        event = entry.get("event")
        if event == "log_dropped" and isinstance(entry.get("lines"), int):
            self._dropped += entry["lines"]
        if event not in ("allowed", "denied"):
            return None
        self.limited = self.limited or entry.get("limited") is True
        refused = event == "denied" and entry.get("enforced") is not False
        try:
            return _parse_access(entry, refused)
        except ValueError as error:
            if refused:
                return None  # not every refusal is of an action on a name
            raise ConfigError(Diagnostic(Origin(str(path), number), str(error))) from None


def _lines(path: Path, progress: "tqdm[Any]") -> Iterator[bytes]:
    number = 0
    try:
        with contextlib.ExitStack() as stack:
            raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            packed = path.suffix.lower() == ".gz"
            file: IO[bytes] | gzip.GzipFile = gzip.GzipFile(fileobj=raw) if packed else raw
            start = progress.n
            while line := file.readline(MAX_LINE_BYTES + 1):
                number += 1
                if len(line) > MAX_LINE_BYTES:
                    cause = f"a line of mqgate's log is never over {MAX_LINE_BYTES >> 20} MiB"
                    raise ConfigError(Diagnostic(Origin(str(path), number), cause))
                progress.update(start + raw.tell() - progress.n if packed else len(line))
                yield line
    except (OSError, EOFError, zlib.error) as error:
        cause = f"cannot read it: {getattr(error, 'strerror', None) or error}"
        raise ConfigError(Diagnostic(Origin(str(path), number + 1), cause)) from None


def _parse_access(entry: dict[str, Any], refused: bool) -> LoggedAccess:
    needed = _TEXTS if refused else (*_TEXTS, "broker")  # which enforce mode does not log
    given = (each for each in (*_OPTIONAL_TEXTS, *_STORED_TEXTS) if each in entry)
    for field in (*needed, *given):
        if not isinstance(entry.get(field), str) or (field in needed and not entry[field]):
            raise ValueError(f"this `{entry['event']}` line has no text for `{field}`")
    if entry["user"] == ANY or not entry["user"].isprintable():
        raise ValueError("no rule can name this line's user")
    action, kind = entry["action"], entry.get("kind", "")
    if action not in (KINDS.get(kind, ()) if kind else (CONNECT,)):
        raise ValueError(f"{action!r} is not an action on {kind or 'a connection'!r}")
    name: str | Wildcard = entry.get("resource", "")
    key: str | Wildcard | None = entry.get("routing_key")
    if entry.get("wildcard") == "resource":
        name = _wildcard(str(name), entry)
    elif entry.get("wildcard") == "routing_key" and key is not None:
        key = _wildcard(str(key), entry)
    request = Request(
        action,
        kind,
        name,
        entry.get("vhost"),
        key,
        reserved=entry.get("reserved") is True,
        unless_denied=entry.get("unless_denied") is True,
        binding_key=entry.get("binding_key"),
        by_declarer=entry.get("by_declarer") is True,
    )
    groups = entry.get("groups")
    return LoggedAccess(
        entry["user"],
        entry["listener"],
        entry.get("broker", ""),
        parse_ip(entry["peer"]),
        entry.get("anonymous") is True,
        frozenset(map(str, groups)) if isinstance(groups, list) else None,
        request,
        refused=refused,
        observed=entry["event"] == "denied" and not refused,
        listed=entry.get("listed") is True,
        any_name=entry.get("any_name") is True,
        stored=_stored(entry),
    )


def _stored(entry: dict[str, Any]) -> Stored | None:
    if (kind := entry.get("stored_kind")) is None:
        return None
    if "read" not in KINDS.get(kind, ()):
        raise ValueError(f"'read' is not an action on {kind!r}")
    return Stored(kind, entry.get("stored_resource"), entry.get("observed") is True)


def _wildcard(text: str, entry: dict[str, Any]) -> str | Wildcard:
    """The log gives the broker's label, not its type, so each syntax that could fit is tried."""
    if text == EVERY_KEY.text:
        return EVERY_KEY
    for spec in sorted(broker_specs().values(), key=lambda it: it.name != entry.get("broker")):
        syntax = spec.wildcard_syntax
        if syntax and syntax.field == entry["wildcard"] and entry.get("kind") in spec.kinds:
            read = Wildcard.read(text, one=syntax.one, many=syntax.many)
            if isinstance(read, Wildcard):
                return read
    return text
