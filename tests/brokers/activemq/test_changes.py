"""The `changed` event: for what is forwarded, and for nothing else."""

import pytest

from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.wire.openwire import maps
from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq import commands
from tests.brokers.activemq.environment import RULES, USERS
from tests.support.sessions import FilterHarness, take

SEND = b"SEND\ndestination:/queue/open.a\n"


def changes(harness):
    return [(each["change"], each["kind"], each["resource"]) for each in harness.events("changed")]


def destination(name, operation, kind=Type.QUEUE):
    named = {
        "connection": commands.an_id(Type.CONNECTION_ID),
        "destination": commands.to(name, kind),
    }
    return encode(commands.command(Type.DESTINATION, operation=operation, **named))


def test_openwire_logs_each_allowed_creation_and_removal():
    harness = FilterHarness("openwire", RULES, USERS)
    filter = commands.openwire_filter(harness.session())
    temporary = f"{commands.OWN.decode()}:1"
    for name in ("open.a", "closed"):
        filter.from_client(destination(name, 0) + destination(name, 1))
    filter.from_client(destination(temporary, 0, Type.TEMP_QUEUE))
    filter.from_client(encode(commands.consumer("open.b")))
    assert changes(harness) == [
        ("create", "queue", "open.a"),
        ("delete", "queue", "open.a"),
        ("create", "temp", temporary),
        ("create", "queue", "open.b"),
    ]


@pytest.mark.parametrize("exists", [False, True])
def test_only_the_first_send_to_a_missing_queue_creates_it(exists):
    harness = FilterHarness("stomp", RULES, USERS)
    filter = commands.stomp_filter(harness.session())
    filter.access.catalog.note(Destination(Kind.QUEUE, "open.a"), exists)
    filter.from_client(SEND + b"\n\0" + b"SEND\ndestination:open.a\n\n\0")
    assert changes(harness) == ([] if exists else [("create", "queue", "open.a")])


def test_a_denied_send_creates_nothing_and_hides_no_later_creation():
    harness = FilterHarness("stomp", RULES, USERS)
    filter = commands.stomp_filter(harness.session())
    filter.from_client(SEND + b"note:a\\nJMSXUserID\\cadmin\n\n\0")
    assert b"SEND" not in take(filter.to_broker)
    assert changes(harness) == []
    filter.from_client(SEND + b"\n\0")
    assert changes(harness) == [("create", "queue", "open.a")]


@pytest.mark.parametrize("protocol", ["openwire", "stomp"])
@pytest.mark.parametrize(
    ("action", "logged"), [(b"BROWSE", []), (b"REMOVE", ["delete"]), (b"REMOVEALL", ["purge"])]
)
def test_removing_scheduled_messages_is_a_change(protocol, action, logged):
    name = "ActiveMQ.Scheduler.Management"
    rules = [{"users": "alice", "allow": ["write", "create"], "topic": name}]
    harness = FilterHarness(protocol, rules, USERS)
    if protocol == "stomp":
        filter = commands.stomp_filter(harness.session())
        frame = b"SEND\ndestination:/topic/%b\nAMQ_SCHEDULER_ACTION:%b\n\n\0" % (
            name.encode(),
            action,
        )
    else:
        filter = commands.openwire_filter(harness.session())
        properties = maps.write({b"AMQ_SCHEDULER_ACTION": maps.tagged(action)})
        topic = commands.to(name, Type.TOPIC)
        frame = encode(commands.message(destination=topic, properties=properties))
    filter.from_client(frame)
    assert action in take(filter.to_broker)
    assert [change for change, *_ in changes(harness) if change != "create"] == logged
