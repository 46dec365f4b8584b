"""A service account that has no password."""

import pika
import pytest
import trustme

from tests.brokers.rabbitmq.conftest import connect, drained, guard
from tests.support.launchers.rabbitmq import ACCOUNT, rabbitmq
from tests.support.processes import HOST

BY_CERTIFICATE = """
auth_mechanisms.1 = EXTERNAL
ssl_cert_login_from = common_name
ssl_options.verify = verify_peer
"""


def test_mqgate_logs_in_by_its_certificate(tmp_path, authority):
    ca, cert, key = authority
    issuer = trustme.CA()
    issuer.cert_pem.write_to_path(tmp_path / "issuer.pem")
    own = issuer.issue_cert("mqgate.example", common_name=ACCOUNT)
    own.cert_chain_pems[0].write_to_path(tmp_path / "own.crt")
    own.private_key_pem.write_to_path(tmp_path / "own.key")
    tls = {"ca": ca, "cert": str(tmp_path / "own.crt"), "key": str(tmp_path / "own.key")}
    with rabbitmq(
        tmp_path,
        tls=(tmp_path / "issuer.pem", cert, key),
        config=BY_CERTIFICATE,
        plugins=["rabbitmq_auth_mechanism_ssl"],
    ) as node:
        listener = {"upstream": {"address": f"{HOST}:{node.tls_port}", "tls": tls}}
        with guard(tmp_path, node, listener=listener) as gate, connect(gate.port) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.queue_declare("alice.q", exclusive=True)
            channel.basic_publish("", "alice.q", b"x", pika.BasicProperties(user_id="alice"))
            assert drained(channel, "alice.q") == [b"x"]


def test_a_broker_that_wants_a_password_is_not_the_clients_fault(tmp_path, node):
    with guard(tmp_path, node, listener={"upstream": {"address": node.address}}) as gate:
        error = pytest.raises(pika.exceptions.AMQPConnectionError, match="320")
        with error, connect(gate.port):
            pass
