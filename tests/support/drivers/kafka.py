from tests.brokers.kafka import wire
from tests.support.drivers.base import Driver, Refusal, arrived

TOPIC_AUTHORIZATION_FAILED, SASL_AUTHENTICATION_FAILED = 29, 58


def _check(answer):
    if answer.error_code in (TOPIC_AUTHORIZATION_FAILED, SASL_AUTHENTICATION_FAILED):
        raise Refusal(answer.error_code)
    assert answer.error_code == 0, f"Kafka's error {answer.error_code}"


class _Wire(wire.Wire):
    def read_frame(self):
        return arrived(super().read_frame())


class Kafka(Driver):
    name = protocol = "kafka"

    def __init__(self, port):
        super().__init__(_Wire(port))

    @classmethod
    def direct(cls, brokers):
        return cls(brokers.kafka.port)

    @classmethod
    def create(cls, brokers, *destinations):
        with cls.direct(brokers) as direct:
            # The records carry a fixed time, long past, so the broker would soon delete them.
            direct.client.create(*destinations, settings={"retention.ms": -1})

    def log_in(self, user, password):
        _check(self.client.log_in(user, password))
        self.client.metadata()

    def message(self, destination, body):
        return wire.frame("Produce", 9, **wire.producing(destination, records=wire.batch(body)))

    def await_acknowledgement(self):
        _check(self.client.receive("Produce", 9).responses[0].partition_responses[0])

    def ask(self, ahead=0):
        fields = wire.fetching(self.destination, offset=self.offset + ahead, wait=2000)
        self.client.send("Fetch", 12, **fields)

    def take(self):
        partition = self.client.receive("Fetch", 12).responses[0].partitions[0]
        _check(partition)
        bodies = wire.values(partition.records)
        self.offset += len(bodies)
        return bodies
