"""Greetings of old clients, and refusals that name their cause, on RabbitMQ 3 and 4."""

import pytest

from tests.brokers.rabbitmq.conftest import RULES, USERS, guard
from tests.brokers.rabbitmq.frames import Client, Connection, Queue
from tests.support.launchers.rabbitmq import RELEASE_4


def test_the_greeting_of_amqp_0_9_is_served_as_the_broker_serves_it(node, guarded):
    for port, user in ((node.port, "mqgate"), (guarded.port, "alice")):
        with Client(port) as client:
            client.header = b"AMQP\1\1\0\x09"
            client.log_in(user, "alice-pw" if user == "alice" else node.upstream["password"])
            assert (client.greeting.version_major, client.greeting.version_minor) == (0, 9)
            assert client.call(Queue.Declare(queue="", exclusive=True)).queue


def test_a_frame_max_that_only_rabbitmq_4_refuses_is_named(tmp_path, guarded, node_4):
    with Client(guarded.port) as client:
        assert isinstance(client.try_open(frame_max=4096), Connection.OpenOk)
    with guard(tmp_path, node_4) as gate:
        with Client(gate.port) as client:
            assert isinstance(client.try_open(frame_max=8192), Connection.OpenOk)
        with Client(gate.port) as client:
            close = client.try_open(frame_max=4096)
        cause = (
            f"RabbitMQ {RELEASE_4} needs a frame_max of at least 8192, and the client asks for 4096"
        )
        assert (close.reply_code, close.reply_text) == (530, f"NOT_ALLOWED - {cause}")
        gate.wait_for("refused", reason=cause)
        assert not gate.events("broker_unavailable")


def test_a_vhost_that_the_service_account_lacks_is_named(tmp_path, each_node):
    upstream = {"address": each_node.address, "username": "team", "password": "team-pw"}
    with guard(tmp_path, each_node, listener={"upstream": upstream}) as gate:
        with Client(gate.port) as client:
            close = client.try_open()
        cause = "the service account has no permissions in vhost '/'"
        assert (close.reply_code, cause in close.reply_text) == (320, True)
        gate.wait_for("broker_refused", reason=cause)
        assert not gate.events("broker_unavailable")


@pytest.mark.parametrize(
    ("deny", "code"),
    [
        ({}, 530),
        ({"from": "127.0.0.0/8"}, 403),
        ({"listeners": "amqp"}, 403),
        ({"priority": 1}, 403),
    ],
)
def test_only_a_lock_out_is_told_from_a_wrong_password(tmp_path, node, deny, code):
    rules = [*RULES, {"users": "alice", "deny": "connect", **deny}]
    with guard(tmp_path, node, rules, USERS) as gate:
        for password, expected in (("alice-pw", code), ("wrong", 403)):
            with Client(gate.port) as client:
                assert client.try_open(password=password).reply_code == expected
        assert not gate.events("login")
