"""Kafka's StandardAuthorizer and mqgate, with the same ACLs imported, give the same answers.

Each `parity_*.py` beside this file has `CASES`: by API, a function of the version and of `names`
that gives the requests to send. It may also have:

- `ACLS`, `UNSTABLE` and `EXEMPT`, which are added to those below;
- `prepare(direct, is_current)`, which runs after the one below;
- `normalize(api, answer)`, which blanks in place what differs between any two answers.
"""

import importlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from mqgate.brokers.kafka.importer import convert
from mqgate.brokers.kafka.protocol.apis import APIS
from mqgate.wire.kafka.schemas import Record
from tests.brokers.kafka.conftest import NAMES, listener
from tests.brokers.kafka.parity_cases import each
from tests.brokers.kafka.wire import CLUSTER, GROUP, TOPIC, TRANSACTION, Wire
from tests.support.gate import gate
from tests.support.java import JAVA, run_tool
from tests.support.launchers.kafka import CURRENT, PREVIOUS, classpath
from tests.support.processes import eventually

MODULES = {
    path.stem: importlib.import_module(f"{__package__}.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("parity_*.py"))
}


def from_modules(name):
    return [getattr(module, name) for module in MODULES.values() if hasattr(module, name)]


KINDS = (TOPIC, GROUP, TRANSACTION)
ACLS = [
    *(("alice", "allow", "all", kind, "ok*") for kind in KINDS),
    *(("alice", "allow", "describe", kind, "seen*") for kind in KINDS),
    ("alice", "deny", "all", TOPIC, "ok-secret"),
    ("alice", "allow", "create", TOPIC, "made-*"),
    ("reader", "allow", "read", TOPIC, "ok-*"),
    ("reader", "allow", "read", GROUP, "*"),
    ("reader", "deny", "describe", GROUP, "ok-missing"),
    ("reader", "allow", "describe", CLUSTER, "kafka-cluster"),
    *(("admin", "allow", "all", kind, "*") for kind in KINDS),
    *(
        ("admin", "allow", action, CLUSTER, "kafka-cluster")
        for action in ("create", "alter", "alter-configs")
    ),
]
# What differs between any two answers, and the addresses, which must differ.
UNSTABLE = {
    *("error_message", "host", "port", "base_offset", "usable_bytes", "high_watermark"),
    *("current_voters", "observers"),
}.union(*from_modules("UNSTABLE"))
LOGINS = {"SaslHandshake", "SaslAuthenticate", "ApiVersions"}
# Where the broker itself gives no proper answer, and mqgate gives the usual denial.
EXEMPT = {
    # Advertised for the sake of old clients, but the broker hangs up on them.
    CURRENT: {("Produce", 0), ("Produce", 1), ("Produce", 2)},
    # The new group protocol is off, and a denied OffsetFetch v1 comes back with no error.
    PREVIOUS: {("ConsumerGroupHeartbeat", 0), ("ConsumerGroupDescribe", 0), ("OffsetFetch", 1)},
}


def prepare(direct, is_current):
    """Topics, groups with offsets and members, and open transactions for the lists to show."""
    topics = ["ok-t", "no-t", "ok-full", "ok-secret", "seen"]
    direct.create(*topics)
    assert direct.produce("ok-full", b"one", b"two") == 0
    for group in ("ok-g", "no-g", "seen", "ok-spare", "no-spare"):
        offsets = each(topics, partitions=[{"partition_index": 0, "committed_offset": 1}])
        direct.ask("OffsetCommit", 8, group_id=group, topics=offsets)
    for name in ("ok-x", "no-x", "seen"):
        ask = {"transactional_id": name, "transaction_timeout_ms": 900_000}
        eventually(lambda ask=ask: direct.ask("InitProducerId", 4, **ask).error_code == 0)
        producer = direct.ask("InitProducerId", 4, **ask)
        direct.ask(
            "AddPartitionsToTxn",
            3,
            v3_and_below_transactional_id=name,
            v3_and_below_producer_id=producer.producer_id,
            v3_and_below_producer_epoch=producer.producer_epoch,
            v3_and_below_topics=each(["ok-t", "no-t"], partitions=[0]),
        )
    members = {"ok-new": ["ok-t"], "ok-mixed": ["ok-t", "no-t"]} if is_current else {}
    for group, names in members.items():
        joined = direct.ask(
            "ConsumerGroupHeartbeat",
            1,
            group_id=group,
            member_id="member",
            rebalance_timeout_ms=300_000,
            subscribed_topic_names=names,
            topic_partitions=[],
        )
        assert joined.error_code == 0
    for prepare_more in from_modules("prepare"):
        prepare_more(direct, is_current)
    return {topic.name: topic.topic_id for topic in direct.ask("Metadata", 12, topics=None).topics}


@pytest.fixture(scope="module", params=["broker", "old_broker"])
def sides(request, tmp_path_factory):
    cluster = request.getfixturevalue(request.param)
    folder = tmp_path_factory.mktemp("parity")
    with Wire(cluster.port) as direct:
        direct.add_acls([acl for acls in (ACLS, *from_modules("ACLS")) for acl in acls])
        ids = prepare(direct, cluster.version == CURRENT)
    tool = [*JAVA, "-cp", classpath(), "org.apache.kafka.tools.AclCommand"]
    listing = folder / "acls.txt"
    listing.write_text(run_tool([*tool, "--bootstrap-server", cluster.address, "--list"]))
    imported = convert([listing, cluster.nodes[0].folder / "server.properties"])
    with gate(folder, listener(cluster), imported.users, imported.rules) as running:
        yield cluster, running, ids


def comparable(value):
    if isinstance(value, Record):
        return {key: comparable(getattr(value, key)) for key in value.fields if key not in UNSTABLE}
    if isinstance(value, list):
        return sorted(map(comparable, value), key=repr)
    return value


def ask(port, user, wires, api, version, fields):
    wire = wires.get((port, user)) or wires.setdefault((port, user), Wire(port, user))
    answer = wire.ask(api, version, **fields)
    if answer is None:
        wires.pop((port, user)).__exit__()
    elif api == "InitProducerId":
        answer.producer_id = answer.producer_id >= 0
    elif api == "CreateTopics":
        for topic in answer.topics:
            topic.topic_id = bool(topic.topic_id)
    for normalize in from_modules("normalize") if answer else ():
        normalize(api, answer)
    return comparable(answer)


def test_every_api_has_cases():
    assert {api.name for api in APIS.values()} == LOGINS.union(*from_modules("CASES"))


@pytest.mark.parametrize("module", MODULES)
def test_every_advertised_version_answers_as_kafka_does(sides, module):
    cluster, running, ids = sides
    cases = MODULES[module].CASES
    tables = (EXEMPT, *from_modules("EXEMPT"))
    exempt = {pair for table in tables for pair in table.get(cluster.version, ())}
    with Wire(running.port) as wire:
        advertised = wire.ask("ApiVersions", 3).api_keys
    assert len(advertised) > 40
    wires, differences = {}, {}
    for entry in advertised:
        api = APIS[entry.api_key].name
        for version in range(entry.min_version, entry.max_version + 1) if api in cases else ():
            for user in () if (api, version) in exempt else NAMES:
                names = SimpleNamespace(
                    ids=ids,
                    user=user,
                    is_admin=user == "admin",
                    is_current=cluster.version == CURRENT,
                )
                for fields in cases[api](version, names):
                    kafka = (cluster.nodes[0].sasl_port, user, wires, api, version, fields)
                    theirs, ours = ask(*kafka), ask(running.port, *kafka[1:])
                    # The broker's own timers, such as a member's session, may fire between the
                    # two. Then mqgate's answer is the one that Kafka gives from there on.
                    if ours != theirs and ours != ask(*kafka):
                        shown = {"asked": fields, "kafka": theirs, "mqgate": ours}
                        differences.setdefault(api, []).append((version, user, shown))
    for wire in wires.values():
        wire.__exit__()
    report = [
        f"{api} {sorted({each[:2] for each in found})}\n{json.dumps(found[-1], default=str)}"
        for api, found in differences.items()
    ]
    assert not differences, "\n\n".join(report)
