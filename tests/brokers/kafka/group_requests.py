"""Heartbeats, in consumer groups and streams groups."""

JOIN = {"member_id": "member", "rebalance_timeout_ms": 300_000}


def joining(group, pattern, names=(), **more):
    subscription = {"subscribed_topic_regex": pattern, "subscribed_topic_names": list(names)}
    return {**JOIN, "group_id": group, **subscription, "topic_partitions": [], **more}


def topology(source, changelog=None, repartition=None, epoch=1, **more):
    settings = [{"name": "retention.ms", "value": "424242"}]
    first = {"subtopology_id": "0", "source_topics": [source], **more}
    parts = [first]
    if changelog:
        first["state_changelog_topics"] = [{"name": changelog, "configs": settings}]
    if repartition:
        first["repartition_sink_topics"] = [repartition]
        parts.append({"subtopology_id": "1", "repartition_source_topics": [{"name": repartition}]})
    return {"epoch": epoch, "subtopologies": parts}


def joining_streams(group, shape, **more):
    tasks = {"active_tasks": [], "standby_tasks": [], "warmup_tasks": []}
    return {**JOIN, "group_id": group, "topology": shape, "process_id": "p", **tasks, **more}


class Member:
    """Sends heartbeats in which nothing has changed, but for the assignment that it accepts."""

    def __init__(self, api, wire, join):
        self.api, self.wire = api, wire
        self.fields = {name: join[name] for name in ("group_id", "member_id")}
        self.epoch, self.assignment = 0, []
        self.joined = self.beat(**join)

    def beat(self, **fields):
        if self.api == "ConsumerGroupHeartbeat":
            fields.setdefault("topic_partitions", self.assignment)
        answer = self.wire.ask(self.api, 1, **{**self.fields, "member_epoch": self.epoch, **fields})
        if not answer.error_code:
            self.epoch = answer.member_epoch
            if assignment := getattr(answer, "assignment", None):
                self.assignment = assignment.topic_partitions
        return answer
