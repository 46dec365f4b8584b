"""confluent-kafka clients, logged in as a user whose password is `USER-pw`."""

import contextlib

from confluent_kafka import Consumer, KafkaException, Producer

from tests.support.processes import HOST, eventually


def settings(port, user):
    login = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": user,
        "sasl.password": f"{user}-pw",
    }
    quick = {"reconnect.backoff.max.ms": 200, "log_level": 0}
    return {"bootstrap.servers": f"{HOST}:{port}", **quick, **(login if user else {})}


def producer(port, user="alice", **more):
    return Producer({**settings(port, user), **more})


def deliver(writer, topic, value):
    """Send one message. Returns the error, if there is one."""
    outcomes = []
    try:
        writer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
    except KafkaException as refusal:  # the topic's metadata came first
        return refusal.args[0]
    writer.flush(60)
    return outcomes[0]


@contextlib.contextmanager
def consumer(port, topic, user="alice", **more):
    """In a group that is named after the topic."""
    group = {"group.id": topic, "auto.offset.reset": "earliest"}
    with contextlib.closing(Consumer({**settings(port, user), **group, **more})) as reader:
        reader.subscribe([topic])
        yield reader


def take(reader):
    """The next message or error."""
    return eventually(lambda: reader.consume(1, 0.2), 60)[0]


class Numbered:
    """An idempotent producer of numbered messages, which notes those that are acknowledged."""

    def __init__(self, port, topic):
        self.acknowledged = []
        self.failed = []
        self._topic = topic
        self._sent = 0
        self._writer = producer(port, **{"enable.idempotence": True, "linger.ms": 1})

    def _note(self, error, message):
        (self.failed if error else self.acknowledged).append(error or message.value())

    def send(self):
        """A few more. Returns nothing, so it can stand in a condition that is waited for."""
        for _ in range(20):
            self._writer.produce(self._topic, b"%d" % self._sent, on_delivery=self._note)
            self._sent += 1
        self._writer.poll(0)

    def keep_on(self, count=200):
        """Until `count` more are acknowledged."""
        goal = len(self.acknowledged) + count
        eventually(lambda: self.send() or len(self.acknowledged) >= goal, 120)

    def finish(self):
        """Every message, once all are acknowledged."""
        self._writer.flush(120)
        assert not self.failed
        assert self.acknowledged == [b"%d" % number for number in range(self._sent)]
        return self.acknowledged
