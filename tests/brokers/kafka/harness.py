"""A Kafka filter driven by plain bytes."""

import itertools
import math

from mqgate.brokers.kafka.protocol.apis import APIS
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.filter import KafkaFilter
from mqgate.brokers.kafka.protocol.sasl import Sasl
from mqgate.brokers.kafka.protocol.versions import BrokerVersions
from mqgate.brokers.kafka.state import KafkaBroker
from mqgate.wire.kafka.codec import responses
from mqgate.wire.kafka.messages import Header
from tests.support.sessions import FilterHarness, settle, take

RULES = [
    {
        "users": "alice",
        "allow": "all",
        "topic": "ok*",
        "consumer_group": "ok*",
        "transaction": "ok*",
    }
]


def offering(**newest):
    """A broker with all that mqgate serves, but for these newest versions. -1 leaves one out."""
    entries = [
        {"api_key": key, "max_version": newest.get(api.name, api.highest)}
        for key, api in APIS.items()
    ]
    return BrokerVersions(responses("ApiVersions")(api_keys=entries))


EVERY_VERSION = offering()


def kafka_harness(rules=RULES, **options):
    return FilterHarness("kafka", rules, **options)


def frames(data):
    found = []
    while data:
        size = 4 + int.from_bytes(data[:4], "big")
        found.append(data[:size])
        data = data[size:]
    return found


def header_of(request):
    return Header.of(APIS[int.from_bytes(request[4:6], "big")].name, request)


def decoded(request):
    return header_of(request).read_request(request)


def answer_to(request, **fields):
    header = header_of(request)
    return header.write_response(responses(header.api)(**fields))


def ticking_session(harness):
    """A millisecond passes at each look at its clock, so that time slices end."""
    session, ticks = harness.session(), itertools.count()
    session.now = lambda: next(ticks) / 1000
    return session


class FilteredConnection:
    def __init__(self, harness, session=None, renew_in=math.inf, versions=None):
        session = session or harness.session()
        self.cluster = Cluster(harness.context, KafkaBroker())
        self.filter = KafkaFilter(
            session, self.cluster, Sasl(session), versions or EVERY_VERSION, renew_in
        )

    def settle(self):
        settle(self.filter)

    def client(self, data):
        """Send as the client. Returns what the broker gets."""
        self.filter.from_client(data)
        return self.forwarded()

    def broker(self, data):
        """Send as the broker. Returns what the client gets."""
        self.filter.from_broker(data)
        return self.answered()

    def forwarded(self):
        self.settle()
        return take(self.filter.to_broker)

    def answered(self):
        self.settle()
        return take(self.filter.to_client)

    def exchange(self, request, **fields):
        """One request, with `fields` as the broker's answer if it is asked.

        Returns what the broker got, or None, and what the client got.
        """
        sent = self.client(request)
        back = self.broker(answer_to(sent, **fields)) if sent else self.answered()
        return decoded(sent) if sent else None, header_of(request).read_response(back)
