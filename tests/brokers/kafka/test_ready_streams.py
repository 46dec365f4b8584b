"""rules/kafka-streams.yaml and kafka-services.yaml, under real Kafka Streams applications."""

from pathlib import Path

from tests.brokers.kafka.conftest import listener
from tests.brokers.kafka.ready_rules import (
    TOPIC_DENIED,
    denials,
    java_program,
    members,
    ready_rules,
)
from tests.brokers.kafka.wire import Wire
from tests.support.gate import gate
from tests.support.java import compiled, jars
from tests.support.launchers.kafka import CURRENT, LOGGER
from tests.support.processes import HOST

EARLIEST = -2
REPARTITION_TOPICS = 5  # one for the grouping, and two for each join
USERS = members(shop=["services"], classic=["streams"], modern=["streams"])
PROTOCOLS = {"shop": "streams", "classic": "classic", "modern": "streams"}
INPUT = "web.public.words"
# In a streams group, it is the broker that creates the internal topics.
NOT_YET = {"users": "shop", "deny": "create", "topic": "shop.joining-*-changelog"}


def test_kafka_streams_runs_and_purges_its_repartition_topics(broker, direct, tmp_path):
    library = jars(f"org.apache.kafka:kafka-streams:{CURRENT}", LOGGER)
    joining = compiled(library, Path(__file__).with_name("clients") / "Joining.java")
    direct.create(INPUT, *(f"{user}.public.words" for user in USERS))

    def internal_topics():
        names = [topic.name for topic in direct.ask("Metadata", 9, topics=None).topics]
        return {name for name in names if ".joining-" in name}

    def all_are_purged():
        assert direct.produce(INPUT, b"word") == 0  # it purges only as it commits
        internal = [name for name in internal_topics() if "changelog" not in name]
        wanted = [{"name": name, "partitions": [{"timestamp": EARLIEST}]} for name in internal]
        found = direct.ask("ListOffsets", 5, replica_id=-1, topics=wanted).topics
        purged = sum(topic.partitions[0].offset > 0 for topic in found)
        return purged == REPARTITION_TOPICS * len(USERS)

    rules = ready_rules("streams", "services", more=[NOT_YET])
    with gate(tmp_path / "gate", listener(broker), USERS, rules) as guard:
        arguments = [f"{HOST}:{guard.port}", tmp_path, *map("=".join, PROTOCOLS.items())]
        with java_program(
            tmp_path, [guard], joining, "Joining", *arguments, denied_user="shop"
        ) as program:
            program.wait_for(lambda: denials(guard))
            direct.create("after-the-refusal")  # the controller has dealt with all before this
            assert not [name for name in internal_topics() if name.startswith("shop.")]
            guard.change(rules=ready_rules("streams", "services"))

            program.wait_for(all_are_purged)
            for user in USERS:
                output = f"{user}.public.words"
                assert program.wait_for(lambda name=output: direct.read(name))[0] == b"word"
        for _, action, _, topic in denials(guard):
            assert (action, topic.rpartition("-")[2]) == ("create", "changelog")
        created = {it["resource"] for it in guard.events("changed", change="create")}
        assert created == internal_topics()
        kinds = {it.group_id: it.group_type.lower() for it in direct.ask("ListGroups", 5).groups}
        assert {user: kinds[f"{user}.joining"] for user in USERS} == PROTOCOLS

        kept = "modern.public.words"
        with Wire(guard.port, "modern") as wire:
            assert wire.produce(INPUT, b"forged") == TOPIC_DENIED
            deleting = wire.ask("DeleteTopics", 5, topic_names=[kept], timeout_ms=30_000)
            assert deleting.responses[0].error_code == TOPIC_DENIED
    assert set(direct.read(INPUT)) == {b"word"}
    assert direct.read(kept)
