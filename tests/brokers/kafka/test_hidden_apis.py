"""The operator is told of what the broker offers and mqgate does not carry."""

import pytest

from mqgate.brokers.kafka.hidden_apis import HiddenFeatureLog, findings, hidden_features
from mqgate.brokers.kafka.protocol.apis import APIS
from mqgate.wire.kafka.codec import responses
from tests.brokers.kafka.harness import kafka_harness
from tests.brokers.kafka.wire import Wire

TELEMETRY = "client telemetry (GetTelemetrySubscriptions, PushTelemetry)"


def offer(more=None):
    """All that mqgate carries, and the newest version of `more` by API key."""
    newest = {key: api.highest for key, api in APIS.items()} | (more or {})
    return responses("ApiVersions")(
        api_keys=[{"api_key": key, "max_version": version} for key, version in newest.items()],
    )


def test_nothing_is_said_of_what_is_carried_or_is_for_brokers():
    assert not list(findings(offer({4: 0, 58: 0, 83: 0})))


@pytest.mark.parametrize(
    ("more", "settings", "expected"),
    [
        ({71: 0, 72: 0}, [], [TELEMETRY]),
        ({38: 0}, [], []),
        ({38: 0}, ["delegation.token.secret.key"], ["delegation tokens (CreateDelegationToken)"]),
        ({22: 6}, ["transaction.two.phase.commit.enable"], ["two-phase commit (InitProducerId)"]),
        ({300: 0}, [], ["Kafka API 300"]),
    ],
)
def test_a_feature_is_listed_if_the_broker_has_it_on(more, settings, expected):
    assert hidden_features(offer(more), frozenset(settings)) == expected


def test_newer_versions_and_calls_for_operators_are_no_warning():
    operators, newer = findings(offer({57: 0, 3: 99}))
    assert (operators.level, newer.level) == ("ok", "ok")
    assert "UpdateFeatures" in operators.text
    assert f"Metadata after v{APIS[3].highest}" in newer.text


def test_the_log_names_hidden_features_once():
    harness = kafka_harness()
    log = HiddenFeatureLog(harness.context)
    for more in [{}, {71: 0, 72: 0}, {300: 0}] * 2:  # brokers of several releases, in turn
        log.note(offer(more))
    logged = [each["features"] for each in harness.events("features_hidden")]
    assert logged == [[TELEMETRY], ["Kafka API 300"]]


def test_the_log_names_a_hidden_api_that_a_client_sends(shared_gate):
    with Wire(shared_gate.port, "alice") as wire:
        wire.socket.sendall(bytes.fromhex("0000000a 0026 0000 00000001 ffff"))
        assert wire.read_frame() is None
    shared_gate.wait_for("closed", user="alice", reason="CreateDelegationToken is not served")
