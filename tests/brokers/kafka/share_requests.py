"""The requests of a share consumer that reads partition 0 of its topics."""

from tests.brokers.kafka.wire import values
from tests.support.processes import eventually

ACCEPT, RELEASE, REJECT = 1, 2, 3
SESSION_NOT_FOUND, WRONG_EPOCH = 122, 123
DEAD_LETTERS = "errors.deadletterqueue.topic.name"
COPIES = "errors.deadletterqueue.copy.record.enable"
_SETTINGS_OF_GROUP = 32


def entries(ids, acknowledged=None, kind=ACCEPT):
    """`acknowledged` is an offset."""
    one = {"first_offset": acknowledged, "last_offset": acknowledged, "acknowledge_types": [kind]}
    batches = [] if acknowledged is None else [one]
    partitions = [{"partition_index": 0, "acknowledgement_batches": batches}]
    return [{"topic_id": each, "partitions": partitions} for each in ids]


def in_session(group, epoch, topics=(), member="member", **more):
    """The fields of a ShareAcknowledge request."""
    key = {"group_id": group, "member_id": member, "share_session_epoch": epoch}
    return {**key, "topics": list(topics), **more}


def share_fetching(group, epoch, topics=(), forgotten=(), **more):
    """The fields of a ShareFetch request."""
    amounts = {"max_records": 500, "batch_size": 500, "min_bytes": 1}
    gone = [{"topic_id": each, "partitions": [0]} for each in forgotten]
    return in_session(group, epoch, topics, **{**amounts, "forgotten_topics_data": gone, **more})


def joining(group, *topics, member="member", epoch=0):
    """The fields of a ShareGroupHeartbeat request."""
    names = list(topics) if topics else None
    fields = {"member_id": member, "member_epoch": epoch, "subscribed_topic_names": names}
    return {"group_id": group, **fields}


def configure(wire, group, settings):
    """Returns the error code."""
    configs = [{"name": name, "value": str(value)} for name, value in settings.items()]
    resource = {"resource_type": _SETTINGS_OF_GROUP, "resource_name": group, "configs": configs}
    return wire.ask("IncrementalAlterConfigs", 1, resources=[resource]).responses[0].error_code


def create_group(direct, group, *topics):
    """An empty share group at the start of these topics. Returns their ids."""
    start = [{"partition_index": 0, "start_offset": 0}]
    offsets = [{"topic_name": name, "partitions": start} for name in topics]

    def is_made():
        answer = direct.ask("AlterShareGroupOffsets", 0, group_id=group, topics=offsets)
        return not (answer.error_code or any(t.partitions[0].error_code for t in answer.responses))

    eventually(is_made, 120)
    named = direct.ask("Metadata", 12, topics=[{"name": name} for name in topics]).topics
    return [next(each.topic_id for each in named if each.name == name) for name in topics]


class Member:
    """Counts the epochs of one session."""

    def __init__(self, wire, group, member="member"):
        self.wire, self.group, self.member, self.epoch = wire, group, member, 0

    def _next_epoch(self):
        self.epoch += 1
        return self.epoch - 1

    def send_fetch(self, ids=(), **more):
        fields = share_fetching(self.group, self._next_epoch(), entries(ids), **more)
        self.wire.send("ShareFetch", 2, **{**fields, "member_id": self.member})

    def fetch(self, ids=(), **more):
        """Each partition in the response, by its topic's id."""
        self.send_fetch(ids, **more)
        answer = self.wire.receive("ShareFetch", 2)
        assert answer.error_code == 0
        return {topic.topic_id: topic.partitions[0] for topic in answer.responses}

    def acquire(self, *ids, seconds=60):
        """Fetch until each topic has given records. Returns their values, by topic."""
        found = {}

        def has_all():
            for topic_id, partition in self.fetch(ids, max_wait_ms=100).items():
                if partition.acquired_records:
                    found[topic_id] = values(partition.records)
            return found.keys() >= set(ids)

        eventually(has_all, seconds)
        return found

    def acknowledge(self, topic_id, offset, kind=ACCEPT):
        """The error code."""
        topics = entries([topic_id], offset, kind)
        fields = in_session(self.group, self._next_epoch(), topics, self.member)
        answer = self.wire.ask("ShareAcknowledge", 2, **fields)
        return answer.error_code or answer.responses[0].partitions[0].error_code
