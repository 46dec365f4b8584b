"""What the rules are asked about one action on one destination. Filters and `explain` share it.

Some destinations hold what was sent to others, or show their names. Those that the broker names
are reserved, so that a broad allow does not open them. And where a name says which destination it
is about, a deny on that destination holds for it too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mqgate.brokers.activemq.catalog import GENERAL_ADVISORIES
from mqgate.brokers.activemq.destinations import Destination, Kind, qualified
from mqgate.policy import Request

XA = Request("write", "transaction", "xa")
# The Java client will not start without these, and sends only to temporary destinations that
# they have announced. So reading them needs no rule.
FREE_TOPICS = {
    Destination(Kind.TOPIC, f"ActiveMQ.Advisory.Temp{kind}") for kind in ("Queue", "Topic")
}
# mqgate sends itself a message here, to see how the broker reads MQTT's names.
PROBE_TOPIC = Destination(Kind.TOPIC, "ActiveMQ.Advisory.mqgate")

_ADVISORY = "ActiveMQ.Advisory"
_DEAD_LETTERS = "ActiveMQ.DLQ"
_STATISTICS = "ActiveMQ.Statistics"
_QUEUE, _TOPIC = (Kind.QUEUE,), (Kind.TOPIC,)
_NAMED_KINDS = {"Queue": Kind.QUEUE, "Topic": Kind.TOPIC}
# Each of these advisories carries the message that it is about.
_MESSAGE_EVENTS = (
    "Expired",
    "MessageConsumed",
    "MessageDLQd",
    "MessageDelivered",
    "MessageDiscarded",
    "MessageDispatched",
    "NoConsumer",
)
# The broker makes a queue of this name, copies every virtual topic to it, and hands what it holds
# to any consumer of any consumer queue.
_EVERY_CONSUMER_QUEUE = Destination(Kind.QUEUE, "Consumer.>")
# Every pattern in the tables below starts with one of these, or a wildcard that matches them does.
FIRST_WORDS = ("ActiveMQ.", "Consumer.", "DLQ.", "*", ">")


class Reserved(NamedTuple):
    """The destinations `start + rest`, which only an allow that begins with `start` grants."""

    start: str
    rest: str
    kinds: tuple[Kind, ...]
    actions: tuple[str, ...]

    def reached_by(self, action: str, part: Destination) -> Destination | None:
        """Those of these destinations that `action` on `part` reaches."""
        applies = part.kind in self.kinds and action in self.actions
        return part.overlap(self.start + self.rest) if applies else None


# A forged dead letter goes to any queue that it names when an operator retries it.
_DEAD_LETTER_ACTIONS = ("read", "write", "delete")
RESERVED = (
    Reserved(_DEAD_LETTERS, ".>", _QUEUE, _DEAD_LETTER_ACTIONS),
    *(Reserved(_DEAD_LETTERS, f".{word}.>", _TOPIC, _DEAD_LETTER_ACTIONS) for word in _NAMED_KINDS),
    *(Reserved(f"{_ADVISORY}.{event}", ".*.*.>", _TOPIC, ("read",)) for event in _MESSAGE_EVENTS),
    Reserved(f"{_ADVISORY}.NetworkBridge.ForwardFailure", "", _TOPIC, ("read",)),
    # With the broker's plugins of these names, a message here is a command to the broker.
    Reserved(_STATISTICS, ".>", _QUEUE + _TOPIC, ("write",)),
    Reserved("ActiveMQ.Agent", "", _TOPIC, ("write",)),
)


class _Source(NamedTuple):
    """Reading `PREFIX.NAME`, of one of `kinds`, amounts to `action` on the `kind` NAME."""

    prefix: str
    kinds: tuple[Kind, ...]
    action: str
    kind: Kind


def _source_table() -> Iterator[_Source]:
    yield _Source("DLQ", _QUEUE, "read", Kind.QUEUE)  # the prefix that ActiveMQ's manual suggests
    for word, kind in _NAMED_KINDS.items():
        yield _Source(f"{_DEAD_LETTERS}.{word}", _QUEUE + _TOPIC, "read", kind)
        for event in _MESSAGE_EVENTS:
            yield _Source(f"{_ADVISORY}.{event}.{word}", _TOPIC, "read", kind)
        yield _Source(f"{_ADVISORY}.*.{word}", _TOPIC, "describe", kind)
        yield _Source(f"{_ADVISORY}.VirtualDestination.Consumer.{word}", _TOPIC, "describe", kind)


_SOURCES = tuple(_source_table())


def required_on(action: str, part: Destination) -> tuple[Request, ...]:
    """The request on `part` itself comes first. Raises `BadName`."""
    own = part.request(action)
    if part.temporary or not part.name.startswith(FIRST_WORDS):
        return (own,)
    others = []
    for family in RESERVED:
        if reached := family.reached_by(action, part):
            request = reached.request(action)._replace(reserved_start=family.start)
            if reached == part:
                own = request
            else:
                others.append(request)
    others += (request._replace(unless_denied=True) for request in _sources(action, part))
    return tuple(dict.fromkeys((own, *others)))


def _sources(action: str, part: Destination) -> Iterator[Request]:
    """What `action` on `part` amounts to on other destinations."""
    if action in ("read", "write") and (topic := _virtual_topic_of(part)):
        yield topic.request(action)
    if action == "write" and (asked := _statistics_of(part)):
        yield asked.request("describe")
    if action != "read":
        return
    for source in _SOURCES:
        if part.kind in source.kinds and (name := part.after(source.prefix)):
            about = Destination(source.kind, name)
            yield about.request(source.action)
            if source.action == "read" and (topic := _virtual_topic_of(about)):
                yield topic.request("read")
    for word, kind in _NAMED_KINDS.items():
        if part.kind is Kind.TOPIC and part.overlap(f"{_ADVISORY}.{word}"):
            yield Destination(kind, ">").request("describe")


def _virtual_topic_of(part: Destination) -> Destination | None:
    """The topics that feed `part`, if it is a consumer queue."""
    name = part.after("Consumer.*") if part.kind is Kind.QUEUE else None
    return Destination(Kind.TOPIC, name) if name else None


def _statistics_of(part: Destination) -> Destination | None:
    """The destinations whose figures the statistics plugin sends in answer to a message here."""
    prefix = f"{_STATISTICS}.Destination"
    if not part.name.startswith(prefix):
        return None
    name = part.name.removeprefix(prefix).removeprefix(".")
    name = name.replace(f"{prefix}.List.End.With.Null", "").strip()
    kind = qualified(name) or part.kind
    asked = Destination(kind, name.removeprefix(kind.value).strip())
    return None if asked.temporary else asked


def fixed_refusal(action: str, part: Destination) -> str | None:
    """Why no rule can allow this."""
    # mqgate learns what exists from these, and over STOMP cannot tell a forgery.
    if action == "write" and part in GENERAL_ADVISORIES:
        return "only the broker may send this advisory"
    if action == "write" and part == PROBE_TOPIC:
        return "only mqgate may send to this topic"
    if action == "read" and part == _EVERY_CONSUMER_QUEUE:
        return "Consumer.> would spill virtual topics to other consumers; use Consumer.*.>"
    return None


def required(action: str, parts: Sequence[Destination]) -> tuple[Request, ...]:
    """All that is asked where every part exists. Raises `ValueError` for what is always refused."""
    if action in ("create", "delete") and len(parts) > 1:
        raise ValueError("a composite destination cannot be created or removed")
    requests: list[Request] = []
    for part in parts:
        if reason := fixed_refusal(action, part):
            raise ValueError(reason)
        requests += required_on(action, part)
        if part.alias:
            requests.append(part.request("create"))
    return tuple(dict.fromkeys(requests))
