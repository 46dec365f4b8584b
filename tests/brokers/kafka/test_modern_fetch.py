"""Fetch sessions and topic ids, at a real broker and with real clients."""

import pytest

from mqgate.brokers.kafka.protocol import fast_path
from tests.brokers.kafka import librdkafka
from tests.brokers.kafka.conftest import RULES, USERS, listener, upstream
from tests.brokers.kafka.followers import PROGRAMS, follower
from tests.brokers.kafka.harness import header_of
from tests.brokers.kafka.tap import tap
from tests.brokers.kafka.wire import TOPIC, Wire, batch, fetching, frame, naming, producing, values
from tests.support.gate import gate
from tests.support.processes import eventually

LARGE = "x" * 600_000  # so that its request and its response are streamed


@pytest.fixture(scope="module")
def tapped_gate(tmp_path_factory, broker):
    with tap(broker.nodes[0].sasl_port) as relay:
        shape = listener(broker, upstream={**upstream(broker), "address": relay.address})
        with gate(tmp_path_factory.mktemp("gate"), shape, USERS, RULES) as running:
            yield running, relay


def id_of(direct, topic):
    asked = {"topics": [{"name": topic}], "allow_auto_topic_creation": False}
    return direct.ask("Metadata", 12, **asked).topics[0].topic_id


def delete(direct, topic):
    direct.ask("DeleteTopics", 5, topic_names=[topic], timeout_ms=30_000)
    eventually(lambda: not id_of(direct, topic))


def denying(action, *topics):
    return [*RULES, *({"users": "*", "deny": action, "topic": topic} for topic in topics)]


def partitions_of(response):
    return {
        topic.topic_id or topic.topic: (each.error_code, values(each.records))
        for topic in response.responses
        for each in topic.partitions
    }


@pytest.mark.parametrize("version", [7, 12, 13, 18])
def test_a_session_goes_as_at_kafka_while_a_right_is_taken_and_given(
    broker, direct, tapped_gate, version
):
    running, _ = tapped_gate
    _, lost = names = f"ok-kept-{version}", f"ok-lost-{version}"
    direct.create(*names)
    for name in names:
        direct.produce(name, b"one", b"two")
    keys = [id_of(direct, name) for name in names] if version >= 13 else names
    ids = {}

    def ask(epoch, *topics, **fields):
        outcomes = []
        for wire in (kafka, ours):
            session = {"session_id": ids.get(wire, 0), "session_epoch": epoch}
            answer = wire.ask("Fetch", version, **fetching(*topics, **session, **fields))
            ids[wire] = answer.session_id or session["session_id"]
            outcomes.append((answer.error_code, bool(answer.session_id), partitions_of(answer)))
        assert outcomes[0] == outcomes[1]
        return outcomes[0]

    def set_right(name, allowed):
        if allowed:
            direct.add_acls([("nobody", "allow", "read", TOPIC, name)])
        else:
            anything = dict.fromkeys(("pattern_type_filter", "operation", "permission_type"), 1)
            named = {"resource_type_filter": TOPIC, "resource_name_filter": name}
            whose = {"principal_filter": None, "host_filter": None}
            direct.ask("DeleteAcls", 3, filters=[anything | named | whose])
        expected = 0 if allowed else 29
        eventually(
            lambda: partitions_of(kafka.ask("Fetch", 12, **fetching(name)))[name][0] == expected
        )

    with Wire(broker.nodes[0].sasl_port, "nobody") as kafka, Wire(running.port, "alice") as ours:
        for name in names:
            set_right(name, True)
        assert ask(0, *keys) == (0, True, dict.fromkeys(keys, (0, [b"one", b"two"])))
        assert ask(1, *keys, offset=2) == (0, True, {})
        set_right(lost, False)
        running.change(rules=denying("read", lost))
        direct.produce(lost, b"three")
        for epoch in (2, 3):
            assert ask(epoch) == (0, True, {keys[1]: (29, [])})
        set_right(lost, True)
        running.change(rules=RULES)
        assert ask(4) == (0, True, {keys[1]: (0, [b"three"])})
        assert ask(4)[0] == 71
        forgotten = [{**naming(keys[1], "topic"), "partitions": [0]}]
        assert ask(5, forgotten_topics_data=forgotten) == (0, True, {})
        assert ask(-1) == (0, False, {})
        assert ask(6)[0] == 70
        for name in names:
            set_right(name, False)


def test_a_session_that_another_user_or_the_broker_knows_is_out_of_reach(
    shared_gate, direct, topics
):
    with Wire(shared_gate.port, "alice") as alice, Wire(shared_gate.port, "root") as root:
        for owner in (alice, direct):
            session_id = owner.ask("Fetch", 12, **fetching(topics[0], session_epoch=0)).session_id
            for epoch, code in ((1, 70), (-1, 0), (0, 0)):
                session = {"session_id": session_id, "session_epoch": epoch}
                assert root.ask("Fetch", 12, **fetching(topics[1], **session)).error_code == code
            answer = owner.ask("Fetch", 12, session_id=session_id, session_epoch=1)
            assert (answer.error_code, answer.session_id, answer.responses) == (0, session_id, [])


def test_a_topic_that_is_made_again_is_judged_by_its_name(tapped_gate, direct, topics):
    running, relay = tapped_gate

    def errors(topic_id):
        written = wire.ask("Produce", 13, **producing(topic_id, records=batch(b"mine")))
        read = wire.ask("Fetch", 18, **fetching(topic_id))
        return written.responses[0].partition_responses[0].error_code, partitions_of(read)[
            topic_id
        ][0]

    with Wire(running.port, "alice") as wire:
        old = [id_of(direct, name) for name in topics]
        assert list(map(errors, old)) == [(0, 0), (29, 29)]
        for name in topics:
            delete(direct, name)
            direct.create(name)
        new = [id_of(direct, name) for name in topics]
        assert errors(old[0]) == (100, 100)
        assert list(map(direct.read, topics)) == [[], []]
        assert list(map(errors, new)) == [(0, 0), (29, 29)]
    assert list(map(direct.read, topics)) == [[b"mine"], []]
    forwarded = [each for each in relay.frames if header_of(each).api in ("Produce", "Fetch")]
    assert not any(denied.bytes in each for each in forwarded for denied in (old[1], new[1]))


@pytest.mark.parametrize("library", PROGRAMS)
def test_a_client_goes_on_through_a_revocation_and_a_deletion(
    tapped_gate, direct, tmp_path, library
):
    running, relay = tapped_gate
    kept, lost = names = f"ok-{library}-kept", f"ok-{library}-lost"
    direct.create(*names)
    ids = {id_of(direct, name).bytes: name.encode() for name in names}
    relay.frames.clear()
    with follower(library, tmp_path, running.port, *names) as client:
        for name, value in ((kept, "one"), (kept, LARGE), (lost, "one")):
            client.round_trip(name, value)
        # All that it has sent suits the fast path.
        by_name = {name: name for name in ids.values()}
        for each in list(relay.frames):
            if header_of(each).api == "Fetch":
                assert fast_path.fetch(each, by_name, ids)

        running.change(rules=denying("read", lost))
        client.wait_for(lost, "denied")
        direct.produce(lost, b"two")
        client.round_trip(kept, "two")
        assert "two" not in client.seen(lost)
        running.change(rules=RULES)
        client.wait_for(lost, "two")
        assert [each for each in client.seen(lost) if each != "denied"] == ["one", "two"]

        delete(direct, lost)
        client.round_trip(kept, "three")
        direct.create(lost)
        client.round_trip(lost, "again")
        assert client.seen(kept) == ["one", LARGE, "two", "three"]
    fetches = relay.requests("Fetch")
    assert max(version for version, _ in fetches) >= 16
    if library != "librdkafka":  # which has no sessions, and produces by name
        assert any(request.session_epoch > 1 for _, request in fetches)
        assert {version for version, _ in relay.requests("Produce")} == {13}


def test_librdkafka_takes_a_full_response_under_its_least_limit(shared_gate, direct, topics):
    """It wants its limit to be only 512 bytes over what it asks for, and hangs up on more."""
    payloads = [bytes([number]) * 200_000 for number in range(4)]
    for payload in payloads:
        direct.produce(topics[0], payload)
    most = 500_000
    limits = dict.fromkeys(("message.max.bytes", "fetch.max.bytes"), most)
    limits["receive.message.max.bytes"] = most + 512
    with librdkafka.consumer(shared_gate.port, topics[0], **limits) as reader:
        assert [librdkafka.take(reader).value() for _ in payloads] == payloads


def test_a_request_behind_a_long_poll_leaves_the_memory_reserve_to_others(broker, topics, tmp_path):
    """A user's share of the pool is 512 KiB here, so either large request needs the reserve."""
    limits = {"frame_size": "1MiB", "memory": "2MiB"}
    names = [{"name": f"ok-{number:030000}"} for number in range(20)]
    with (
        gate(tmp_path, listener(broker), USERS, RULES, limits=limits) as running,
        Wire(running.port, "reader") as parked,
        Wire(running.port, "alice") as other,
    ):
        parked.ask("Fetch", 12, **fetching(topics[0]))
        poll = frame("Fetch", 12, **fetching(topics[0], wait=600_000))
        behind = frame("Metadata", 9, topics=names, allow_auto_topic_creation=False)
        parked.socket.sendall(poll + behind[:1000])
        other.metadata()  # by now, the worker has read that
        assert other.produce(topics[0], bytes(900_000)) == 0
        assert partitions_of(parked.receive("Fetch", 12))[topics[0]] == (0, [bytes(900_000)])
        parked.socket.sendall(behind[1000:])
        assert len(parked.receive("Metadata", 9).topics) == len(names)
        assert not running.events("closed", user="reader")
