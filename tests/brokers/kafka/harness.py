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
LOOK_UP_START = b"\0\3\0\x0c\0\0\0\0\0\6mqgate"  # Metadata v12 of mqgate's own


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


def name_of(topic):
    """Of an entry in a Produce or Fetch message, which has a name or a `made_up_id`."""
    if topic.topic_id:
        return topic.topic_id.bytes.rstrip(b"\0").decode(errors="replace")
    return topic.name if "name" in topic.fields else topic.topic


def _described(topic):
    name = name_of(topic)
    code = 100 if "gone" in name else 29 if "hidden" in name else 0
    return {"topic_id": topic.topic_id, "name": None if code else name, "error_code": code}


def ticking_session(harness):
    """A millisecond passes at each look at its clock, so that time slices end."""
    session, ticks = harness.session(), itertools.count()
    session.now = lambda: next(ticks) / 1000
    return session


class FilteredConnection:
    """With `names_ids`, the broker answers look-ups of made-up ids itself, and notes `look_ups`.

    It knows no topic with "gone" in its name, and hides those with "hidden".
    """

    def __init__(
        self, harness, session=None, lifetime=math.inf, versions=None, names_ids=False, cluster=None
    ):
        session = session or harness.session()
        self.look_ups = [] if names_ids else None
        self.cluster = cluster or Cluster(harness.context, KafkaBroker())
        self.filter = KafkaFilter(
            session, self.cluster, Sasl(session), versions or EVERY_VERSION, lifetime
        )

    def settle(self):
        settle(self.filter)
        sent = self.filter.to_broker
        while self.look_ups is not None and sent and sent[-1][4:20] == LOOK_UP_START:
            request = sent.pop()
            asked = decoded(request).topics
            self.look_ups.append([name_of(topic) for topic in asked])
            self.filter.from_broker(answer_to(request, topics=list(map(_described, asked))))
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
