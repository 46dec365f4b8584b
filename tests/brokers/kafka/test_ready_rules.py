"""rules/kafka-services.yaml, under a real Kafka Streams application."""

from pathlib import Path

from tests.brokers.kafka.conftest import listener
from tests.support.gate import gate
from tests.support.java import JAVA, compiled, jars
from tests.support.launchers.kafka import CURRENT, LOGGER
from tests.support.processes import HOST, ROOT, eventually, running

EARLIEST = -2
REPARTITION_TOPICS = 5  # one for the grouping, and two for each join


def test_kafka_streams_runs_and_purges_its_repartition_topics(broker, direct, tmp_path):
    library = jars(f"org.apache.kafka:kafka-streams:{CURRENT}", LOGGER)
    program = compiled(library, Path(__file__).with_name("clients") / "Joining.java")
    users = {"shop": {"password": "shop-pw", "groups": ["services"]}}
    rules = (ROOT / "rules" / "kafka-services.yaml").read_text()
    direct.create("web.public.words", "shop.words")

    def all_are_purged():
        assert not guard.events("denied")
        assert application.poll() is None
        assert direct.produce("web.public.words", b"word") == 0  # it purges only as it commits
        names = [topic.name for topic in direct.ask("Metadata", 9, topics=None).topics]
        internal = [it for it in names if it.startswith("shop.joining-") and "changelog" not in it]
        wanted = [{"name": name, "partitions": [{"timestamp": EARLIEST}]} for name in internal]
        found = direct.ask("ListOffsets", 5, replica_id=-1, topics=wanted).topics
        return sum(topic.partitions[0].offset > 0 for topic in found) == REPARTITION_TOPICS

    with gate(tmp_path / "gate", listener(broker), users, rules) as guard:
        argv = [*JAVA, "-Xmx192m", "-cp", program, "Joining", f"{HOST}:{guard.port}", tmp_path]
        with running(argv, tmp_path / "streams.log", lambda: True, kill_after=0) as application:
            eventually(all_are_purged, 90)
            assert eventually(lambda: direct.read("shop.words"))[0] == b"word"
        assert not guard.events("denied")
