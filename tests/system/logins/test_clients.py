"""Refusing client software by name and version."""

import socket

import pika
import pytest

from mqgate.errors import Refused
from mqgate.policy import Request
from tests.brokers.rabbitmq.frames import Client
from tests.brokers.rocketmq.clients import raw
from tests.support.gate import gate
from tests.support.processes import HOST, free_port
from tests.support.sessions import FilterHarness
from tests.system.logins.helpers import RULES, USERS, amqp, faults, is_cut_off, round_trip_works

BARRED = [
    {"name": "apache-kafka-*", "below": "2.10"},
    {"name": ["Sarama", "odd[1]"], "version": ["1.3*", "v2"], "message": "see the wiki"},
    {"name": "toy"},
]


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [
        (
            "apache-kafka-java",
            "2.9.9",
            "apache-kafka-java 2.9.9 is refused here: use 2.10 or later",
        ),
        ("apache-kafka-java", "2.10.0", None),
        ("apache-kafka-java", "v10-SNAPSHOT", None),
        ("apache-kafka-java", "dev", "use 2.10 or later"),
        ("sarama", "1.38", "see the wiki"),
        ("sarama", "1.40", None),
        ("odd[1]", "V2", "see the wiki"),
        ("odd1", "v2", None),
        ("TOY", "1\r\n\udc80", r"TOY 1\?\?\? is refused here$"),
        ("toys", "1", None),
        ("", "", None),
    ],
)
def test_a_client_is_judged_by_name_and_version(name, version, message):
    harness = FilterHarness("kafka", RULES, listener={"refuse_clients": BARRED})
    session = harness.session(None)
    if message:
        with pytest.raises(Refused, match=message):
            session.identify_client(name, version)
    else:
        session.identify_client(name, version)
    assert len(harness.events("refused")) == bool(message)


def test_a_client_that_does_not_say_what_it_is_can_be_refused(tmp_path):
    harness = FilterHarness("kafka", RULES, USERS, {"refuse_clients": {"name": "unknown"}})
    silent, late = harness.session(), harness.session()
    with pytest.raises(Refused, match="software unknown is refused"):
        silent.allows(Request("read", "queue", "ok-1", "/"))
    late.identify_client("apache-kafka-java", "4.0.0")
    assert late.allows(Request("read", "queue", "ok-1", "/"))
    assert "such as 2.8" in faults(tmp_path, {"refuse_clients": {"name": "x", "below": "<2"}})


def test_amqp_and_rocketmq_clients_are_told_and_a_reload_ends_those_connected(rabbit, tmp_path):
    listeners = [
        amqp(rabbit, refuse_clients={"name": "pika*", "below": "99"}),
        {
            "protocol": "rocketmq",
            "upstream": {"address": f"{HOST}:{free_port()}"},
            "refuse_clients": {"name": "java", "below": "6.0"},
        },
    ]
    with gate(tmp_path, listeners, USERS, [RULES[0] | {"brokers": "*"}]) as running:
        login = pika.PlainCredentials("alice", "alice-pw")
        with pytest.raises(pika.exceptions.AMQPConnectionError, match="use 99 or later"):
            pika.BlockingConnection(pika.ConnectionParameters(HOST, running.port, "/", login))
        with socket.create_connection((HOST, running.ports["rocketmq"]), 30) as sock:
            sock.sendall(raw.frame(105, {"topic": "ok-1"}))
            assert "use 6.0 or later" in raw.read_frame(sock.makefile("rb")).remark
        assert not running.events("login")

        with Client(running.port, "alice") as client:
            assert round_trip_works(client)
            running.settings["listeners"][0]["refuse_clients"] = {"name": "bare"}
            running.change(settings={})
            assert is_cut_off(client)
        running.wait_for("revoked", reason="the client software bare is refused here")
