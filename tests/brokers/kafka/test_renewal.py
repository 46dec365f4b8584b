"""Requests with acks=0, while mqgate's login at the broker is short-lived."""

import math
from collections import deque

import pytest

from tests.brokers.kafka.conftest import RULES, USERS, listener, upstream
from tests.brokers.kafka.harness import (
    FilteredConnection,
    answer_to,
    frames,
    header_of,
    kafka_harness,
)
from tests.brokers.kafka.test_logins import add_scram
from tests.brokers.kafka.wire import Wire, batch, frame, producing
from tests.support.gate import gate
from tests.support.processes import eventually

LIFETIME = 5
ACCOUNT = {"address": "127.0.0.1:7001", "username": "mqgate", "password": "mqgate-pw"}


def unanswered(size):
    return frame("Produce", 9, **producing("ok", acks=0, records=bytes(size)))


def serve(burst, seconds_for, lifetime=LIFETIME):
    """Play a broker that takes `seconds_for(n)` over its nth Produce. Returns the APIs it read."""
    harness = kafka_harness(listener={"upstream": ACCOUNT})
    connection = FilteredConnection(harness, lifetime=lifetime)
    expiry, seen, stored = harness.time + lifetime, [], 0
    socket = deque(frames(connection.client(burst)))
    while socket:
        request = socket.popleft()
        seen.append(api := header_of(request).api)
        assert api.startswith("Sasl") or harness.time <= expiry, f"expired after {stored}"
        if api == "Produce":
            stored += 1
            harness.time += seconds_for(stored)
            continue
        fields = {}
        if api == "SaslAuthenticate":
            expiry, fields = harness.time + lifetime, {"session_lifetime_ms": 1000 * lifetime}
        assert connection.broker(answer_to(request, **fields)) == b""
        socket += frames(connection.forwarded())
    return seen


@pytest.mark.parametrize(
    ("count", "size", "seconds_for"),
    [
        (3000, 70, lambda _: 0.01),
        # As under one of Kafka's quotas, where each request waits for all the excess so far.
        (1200, 70, lambda n: max(0, n - 1000) / 1000),
        (40, 40_000, lambda _: 0.5),
        (12, 300_000, lambda _: 1.5),
    ],
    ids=["slow", "throttled", "large", "larger than a read"],
)
def test_a_burst_is_read_before_the_login_expires(count, size, seconds_for):
    seen = serve(unanswered(size) * count, seconds_for)
    assert seen.count("Produce") == count
    assert "SaslAuthenticate" in seen


@pytest.mark.parametrize(("lifetime", "most"), [(math.inf, 0), (3600, 12)])
def test_a_lasting_login_seldom_or_never_holds_a_burst_back(lifetime, most):
    seen = serve(unanswered(70) * 3000, lambda _: 0, lifetime)
    assert seen.count("Produce") == 3000
    assert len(seen) - 3000 <= most


def test_a_request_is_not_begun_if_a_slow_client_could_finish_it_after_the_expiry():
    harness = kafka_harness(listener={"upstream": ACCOUNT})
    connection, request = FilteredConnection(harness, lifetime=LIFETIME), unanswered(1 << 20)
    assert connection.client(request[:-1]) == b""
    harness.time += LIFETIME
    assert header_of(connection.client(request[-1:])).api == "SaslHandshake"


def test_a_broker_that_falls_behind_stores_a_whole_burst(broker, direct, topics, tmp_path):
    add_scram(broker, direct, 512)  # whose logins last a few seconds on this broker
    # At this rate, the burst takes longer than a login lasts.
    entity = [{"entity_type": "client-id", "entity_name": "slow"}]
    rate = [{"key": "producer_byte_rate", "value": 50_000.0}]
    direct.ask("AlterClientQuotas", 1, entries=[{"entity": entity, "ops": rate}])
    sent = [b"%300d" % number for number in range(950)]
    burst = b"".join(
        frame("Produce", 9, **producing(topics[0], acks=0, records=batch(value))) for value in sent
    ).replace(b"\0\4test", b"\0\4slow")
    way = {**upstream(broker), "mechanism": "SCRAM-SHA-512"}
    with gate(tmp_path, listener(broker, upstream=way), USERS, RULES) as running:
        with Wire(running.port, "alice") as wire:
            wire.socket.sendall(burst)  # and it hangs up at once, as such a producer may
        eventually(lambda: direct.read(topics[0])[-1:] == sent[-1:], 120)
    assert direct.read(topics[0]) == sent
