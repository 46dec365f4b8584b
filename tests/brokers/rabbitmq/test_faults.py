"""Numbered messages through faults: what is confirmed arrives in order, nothing denied does."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from tests.brokers.rabbitmq.conftest import RULES, connect, drained, guard
from tests.brokers.rabbitmq.frames import Basic, Client, Confirm, Connection, Queue, message, method
from tests.support.launchers.rabbitmq import rabbitmq
from tests.support.processes import HOST, eventually, free_port

DURABLE = pika.BasicProperties(delivery_mode=2)


def numbered(count):
    return [b"%d" % number for number in range(count)]


class Publisher:
    """Publishes one confirmed message after another, until it is stopped or cut off."""

    def __init__(self, port, name):
        self.confirmed, self.error, self.stopping = 0, None, False
        self._port, self._name = port, name

    def run(self):
        try:
            with connect(self._port) as connection:
                channel = connection.channel()
                channel.confirm_delivery()
                while not self.stopping:
                    channel.basic_publish("", self._name, b"%d" % self.confirmed, DURABLE)
                    self.confirmed += 1
        except pika.exceptions.AMQPError as error:
            self.error = error

    def advance(self):
        goal = self.confirmed + 20
        eventually(lambda: self.confirmed >= goal or self.error)


@contextlib.contextmanager
def publishing(port, name):
    publisher = Publisher(port, name)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(publisher.run)
        try:
            publisher.advance()
            yield publisher
        finally:
            publisher.stopping = True
        running.result()


def test_reloads_under_load(tmp_path, node, direct, queue):
    name, theirs = queue(), queue("bob.")
    with guard(tmp_path, node) as gate, publishing(gate.port, name) as publisher:
        for number in range(4):
            gate.change(rules=[*RULES, {"users": "bob", "allow": "read", "queue": f"q{number}"}])
            with Client(gate.port, "alice") as client:
                for _ in range(5):
                    gate.process.send_signal(signal.SIGHUP)
                    publisher.advance()
                client.send(message("", theirs))
                assert client.receive().reply_code == 403
    assert publisher.error is None
    assert drained(direct, name) == numbered(publisher.confirmed)
    assert drained(direct, theirs) == []


def test_a_drain_finishes_what_is_in_flight(tmp_path, node, direct, queue):
    name, work = queue(), queue()
    for body in numbered(3):
        direct.basic_publish("", work, body)
    with (
        guard(tmp_path, node, limits={"drain_time": "60s"}) as gate,
        publishing(gate.port, name) as publisher,
        Client(gate.port, "alice") as worker,
    ):
        worker.call(Basic.Qos(prefetch_count=1))
        worker.call(Basic.Consume(queue=work))
        tag = worker.expect(Basic.Deliver).delivery_tag
        worker.read_body()
        gate.process.terminate()
        eventually(lambda: not direct.queue_declare(work, passive=True).method.consumer_count)
        worker.send(method(Basic.Ack(tag)))
        assert worker.expect(Connection.Close).reply_code == 320
        worker.send(message("", work, b"last"), method(Connection.CloseOk(), 0))
        assert worker.receive() is None
        worker.socket.shutdown(2)
        assert gate.process.wait(30) == 0
    assert publisher.error.reply_code == 320
    assert drained(direct, name) in (numbered(publisher.confirmed + n) for n in (0, 1))
    eventually(lambda: direct.queue_declare(work, passive=True).method.message_count >= 3)
    assert drained(direct, work) == [b"1", b"2", b"last"]


def test_a_drain_loses_no_message_that_is_fetched_without_acknowledgement(
    tmp_path, node, direct, queue
):
    name, bodies = queue(), []
    with guard(tmp_path, node, limits={"drain_time": "60s"}) as gate:
        with Client(gate.port, "alice") as client:
            # Each round puts one message in and takes it out, so a get is nearly always under way.
            while True:
                get = method(Basic.Get(queue=name, no_ack=True))
                client.send(message("", name, b"%d" % len(bodies)), get)
                if isinstance(reply := client.receive(), Connection.Close):
                    break
                bodies.append(client.read_body())
                if len(bodies) == 10:
                    gate.process.terminate()
            assert reply.reply_code == 320
            client.send(method(Connection.CloseOk(), 0))
        assert gate.process.wait(30) == 0
    assert bodies + eventually(lambda: drained(direct, name)) == numbered(len(bodies) + 1)


def test_a_client_cut_off_in_a_frame_leaves_no_part_of_a_message(guarded, direct, queue):
    name, partial = queue(), message("", "alice.never", bytes(200_000))
    direct.queue_declare("alice.never")
    for number, size in enumerate((3, 20, 40, 1000, 140_000, len(partial) - 1)):
        with Client(guarded.port, "alice") as client:
            client.call(Confirm.Select())
            client.send(message("", name, b"%d" % number), partial[:size])
            client.expect(Basic.Ack)
    assert drained(direct, name) == numbered(6)
    assert drained(direct, "alice.never") == []


def test_a_consumer_that_stops_reading_holds_up_nobody(guarded, direct, queue):
    name, count, padding = queue(), 300, bytes(100_000)
    with Client(guarded.port, "alice") as slow, Client(guarded.port, "alice") as fast:
        slow.call(Basic.Consume(queue=name, no_ack=True))
        fast.call(Confirm.Select())
        for body in numbered(count):
            fast.send(message("", name, body + padding))
            fast.expect(Basic.Ack)
        for body in numbered(count):
            slow.expect(Basic.Deliver)
            assert slow.read_body() == body + padding


def test_a_broker_that_is_killed_and_comes_back(tmp_path):
    with rabbitmq(tmp_path) as node, guard(tmp_path, node) as gate:
        with Client(gate.port, "alice") as client:
            client.call(Queue.Declare(queue="alice.kept", durable=True))
        with publishing(gate.port, "alice.kept") as publisher:
            node.kill()
            eventually(lambda: publisher.error)
        assert isinstance(publisher.error, pika.exceptions.AMQPConnectionError)
        assert_told_to_retry(gate)
        node.start()
        with connect(gate.port) as connection:
            received = drained(connection.channel(), "alice.kept")
    assert received in (numbered(publisher.confirmed + n) for n in (0, 1))


def test_a_refused_service_account_is_not_the_clients_fault(tmp_path, node):
    with guard(tmp_path, node, listener={"upstream": {**node.upstream, "password": "old"}}) as gate:
        assert_told_to_retry(gate)
        assert "refused the service account" in gate.log.read_text()


def assert_told_to_retry(gate):
    with pytest.raises(pika.exceptions.AMQPConnectionError) as caught, connect(gate.port) as opened:
        opened.channel()
    assert "320" in repr(caught.value)
    assert caught.type is not pika.exceptions.ProbableAuthenticationError
    gate.wait_for("closed", user="alice")
    assert not gate.events("login_failed")


def test_upstream_addresses_are_tried_in_turn(tmp_path, node):
    upstream = {**node.upstream, "address": [f"{HOST}:{free_port()}", node.address]}
    with (
        guard(tmp_path, node, listener={"upstream": upstream}) as gate,
        Client(gate.port, "alice") as client,
    ):
        assert client.call(Basic.Qos()).name == "Basic.QosOk"
