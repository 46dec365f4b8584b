"""A Kafka client that sends exactly what a test tells it to."""

import hashlib
import socket
import struct
import uuid

from kafka.record import MemoryRecords, MemoryRecordsBuilder

from mqgate.brokers.kafka import permissions
from mqgate.wire.kafka.codec import requests
from mqgate.wire.kafka.messages import Header
from tests.support.processes import HOST, eventually

TOPIC, GROUP, CLUSTER, TRANSACTION = 2, 3, 4, 5
OPERATIONS = {"all": 2} | {
    name: bit.bit_length() - 1 for name, bit in permissions.OPERATIONS.items()
}


def frame(api, version, correlation=1, /, **fields):
    header = Header(api, version, correlation, b"\0\4test")
    return header.write_request(requests(api)(**fields))


def batch(*values, magic=2):
    builder = MemoryRecordsBuilder(magic, 0, 1 << 30)
    for value in values:
        builder.append(1_700_000_000_000, None, value)
    builder.close()
    return bytes(builder.buffer())


def values(records):
    batches = MemoryRecords(records or b"")
    return [record.value for each in iter(batches.next_batch, None) for record in each]


def made_up_id(name):
    """The id of a topic at the harness's broker. It spells the start of the name."""
    return uuid.UUID(bytes=name.encode()[:16].ljust(16, b"\0")) if name else None


def naming(topic, key):
    """A topic's fields, for the versions with names and those with ids. It may be a real id."""
    if isinstance(topic, uuid.UUID):
        return {"topic_id": topic}
    return {key: topic, "topic_id": made_up_id(topic)}


def producing(*topics, records=None, acks=-1, **more):
    """The fields of a Produce request."""
    partitions = [{"index": 0, "records": records or batch(b"x")}]
    data = [{**naming(topic, "name"), "partition_data": partitions} for topic in topics]
    return {"acks": acks, "timeout_ms": 30_000, "topic_data": data, **more}


def fetching(*topics, offset=0, wait=0, **more):
    """The fields of a Fetch request."""
    partitions = [{"partition": 0, "fetch_offset": offset, "partition_max_bytes": 1 << 20}]
    wanted = [{**naming(topic, "topic"), "partitions": partitions} for topic in topics]
    return {"max_wait_ms": wait, "min_bytes": 1, "topics": wanted, **more}


class Wire:
    """Logs in with PLAIN as `user`, whose password is `USER-pw` unless given."""

    def __init__(self, port, user=None, password=None):
        self.socket = socket.create_connection((HOST, port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")
        if user:
            assert self.log_in(user, password).error_code == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()
        self.socket.close()

    def log_in(self, user, password=None):
        assert self.ask("SaslHandshake", 1, mechanism="PLAIN").error_code == 0
        token = f"\0{user}\0{password or user + '-pw'}".encode()
        return self.ask("SaslAuthenticate", 2, auth_bytes=token)

    def send(self, api, version, /, **fields):
        self.socket.sendall(frame(api, version, **fields))

    def read_frame(self):
        """None once the peer has closed."""
        try:
            start = self.reader.read(4)
            return start + self.reader.read(*struct.unpack(">i", start)) if start else None
        except ConnectionResetError:
            return None

    def receive(self, api, version):
        answer = self.read_frame()
        return answer and Header(api, version, 1).read_response(answer)

    def ask(self, api, version, /, **fields):
        self.send(api, version, **fields)
        return self.receive(api, version)

    def produce(self, topic, *payloads):
        """The error code."""
        answer = self.ask("Produce", 9, **producing(topic, records=batch(*payloads)))
        return answer.responses[0].partition_responses[0].error_code

    def read(self, topic, offset=0):
        """All that partition 0 holds."""
        found = []
        while True:
            answer = self.ask("Fetch", 12, **fetching(topic, offset=offset + len(found)))
            partition = answer.responses[0].partitions[0]
            assert partition.error_code == 0
            if not (more := values(partition.records)):
                return found
            found += more

    def metadata(self, *topics):
        named = [{"name": name} for name in topics]
        return self.ask("Metadata", 9, topics=named, allow_auto_topic_creation=False)

    def create(self, *topics, brokers=None, settings=None):
        """Create topics, and wait until this broker leads them, or knows them if `brokers` do."""
        shape = {"num_partitions": 1, "replication_factor": 1}
        if brokers:
            placed = [{"partition_index": 0, "broker_ids": brokers}]
            shape = {"num_partitions": -1, "replication_factor": -1, "assignments": placed}
        shape["configs"] = [{"name": k, "value": str(v)} for k, v in (settings or {}).items()]
        made = self.ask("CreateTopics", 5, topics=[{"name": name, **shape} for name in topics])
        assert {topic.error_code for topic in made.topics} <= {0, 36}

        def ready():
            if brokers:
                return not any(topic.error_code for topic in self.metadata(*topics).topics)
            answer = self.ask("Fetch", 12, **fetching(*topics))
            return not any(topic.partitions[0].error_code for topic in answer.responses)

        eventually(ready, 60)

    def wake_coordinators(self):
        """A new cluster makes its internal topics on first use, which takes a moment."""

        def ready():
            for kind in (0, 1):
                if self.ask("FindCoordinator", 3, key="x", key_type=kind).error_code:
                    return False
            group = self.ask("DescribeGroups", 4, groups=["x"]).groups[0]
            state = self.ask("DescribeTransactions", 0, transactional_ids=["x"])
            return (group.error_code, state.transaction_states[0].error_code) == (0, 105)

        eventually(ready, 120)

    def set_quota(self, user, bytes_per_second):
        """On producing. A `user` of None sets the default."""
        entity = [{"entity_type": "user", "entity_name": user}]
        change = [{"key": "producer_byte_rate", "value": float(bytes_per_second)}]
        made = self.ask("AlterClientQuotas", 1, entries=[{"entity": entity, "ops": change}])
        assert made.entries[0].error_code == 0

    def add_scram(self, user, bits):
        salted = hashlib.pbkdf2_hmac(f"sha{bits}", f"{user}-pw".encode(), b"salt", 4096)
        entry = {"name": user, "iterations": 4096, "salt": b"salt", "salted_password": salted}
        upsertion = {**entry, "mechanism": {256: 1, 512: 2}[bits]}
        made = self.ask("AlterUserScramCredentials", 0, upsertions=[upsertion])
        assert made.results[0].error_code == 0

    def add_acls(self, acls, host="*"):
        """Each is (user, "allow" or "deny", operation, resource type, name or prefix*)."""
        creations = [
            {
                "principal": f"User:{user}",
                "permission_type": 3 if effect == "allow" else 2,
                "operation": OPERATIONS[operation],
                "resource_type": kind,
                "resource_name": name if name == "*" else name.rstrip("*"),
                "resource_pattern_type": 4 if name != "*" and name.endswith("*") else 3,
                "host": host,
            }
            for user, effect, operation, kind, name in acls
        ]
        made = self.ask("CreateAcls", 3, creations=creations)
        assert not any(result.error_code for result in made.results)
