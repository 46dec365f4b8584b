"""The official Java client over TLS, through mqgate to the real broker."""

from pathlib import Path

import pytest
import trustme

from tests.brokers.rocketmq.grpc.java import program
from tests.brokers.rocketmq.grpc.real import everything, guarding, stored
from tests.brokers.rocketmq.helpers import address, users
from tests.support.java import JAVA, run_tool
from tests.support.processes import eventually

TOPICS = {
    **dict.fromkeys(["large", "retry", "denied"], "NORMAL"),
    **{kind.lower(): kind for kind in ("FIFO", "DELAY", "TRANSACTION")},
}
RULES = [everything("alice", "g-j-"), {"users": "*", "deny": "write", "topic": "g-j-denied"}]
SOON = {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [1000] * 18}}


@pytest.fixture(scope="module")
def run(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    for name, kind in TOPICS.items():
        broker.create_topic(f"g-j-{name}", kind=kind)
        ordered = kind == "FIFO"
        broker.create_group(
            f"g-j-{name}", consumeMessageOrderly=ordered, retryMaxTimes=1, groupRetryPolicy=SOON
        )
    certificate = trustme.CA().issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    tls = {"cert": "tls.crt", "key": "tls.key"}
    with guarding(folder, broker, users("alice"), RULES, tls=tls) as gate:
        scenarios = program(Path(__file__).with_name("Scenarios.java"), folder)
        output = run_tool([*JAVA, *scenarios, address(gate)])
        yield dict(line.partition("=")[::2] for line in output.splitlines()), gate


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("large", "14"),
        ("retry", "[bad, bad]"),
        ("fifo", "[first, bad, bad, last]"),
        ("delay", "true [later]"),
        ("transaction", "[committed, orphan]"),
    ],
)
def test_what_the_rules_allow_works(run, scenario, expected):
    assert run[0][scenario] == expected


def test_an_ordered_message_that_keeps_failing_reaches_the_dead_letter_queue(broker, run):
    assert eventually(lambda: broker.stored("%DLQ%g-j-fifo")) == 1


def test_refusals_raise_the_clients_own_exception(broker, run):
    results, gate = run
    assert "UnauthorizedException" in results["denied"]
    assert "no permission to write topic g-j-denied" in results["denied"]
    assert "UnauthorizedException" in results["login"]
    assert stored(broker, "g-j-denied") == 0
    gate.wait_for("denied", resource="g-j-denied")
    assert {event["resource"] for event in gate.events("denied")} == {"g-j-denied"}
