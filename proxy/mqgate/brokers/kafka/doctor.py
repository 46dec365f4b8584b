"""What `mqgate doctor` learns by asking the broker as the service account."""

from collections.abc import Iterator

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.control import ControlConnection
from mqgate.config import Listener
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.frontend import Finding
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message

_ANY_NAME = "mqgate-doctor-probe"
_FIRST_METADATA_WITH_RIGHTS = 8


async def examine(cluster: Cluster) -> list[Finding]:
    listener = cluster.context.listener
    async with cluster.context.connect() as stream:
        broker = ControlConnection(stream)
        await broker.open(cluster.context.account)
        about = await broker.ask(
            "Metadata",
            10,
            # An older broker would create the topic.
            topics=[{"name": _ANY_NAME}] if _tells_rights(broker) else [],
            allow_auto_topic_creation=False,
            include_cluster_authorized_operations=True,
            include_topic_authorized_operations=True,
        )
        lacking = await _lacking_rights(broker, about.topics)
    cluster.learn(about.brokers)
    account = listener.upstream.username
    findings = [Finding("ok", f"Kafka answers{f' and accepts {account}' if account else ''}")]
    if account and not _tells_rights(broker):
        text = "a Kafka before 2.3 does not tell what the service account may do with topics"
        remedy = f"look for User:{account} in the output of kafka-acls.sh --list"
        findings.append(Finding("warning", text, remedy))
    findings += [
        Finding(
            "warning",
            f"the service account cannot use every {kind}, so Kafka may deny what the rules allow",
            f"kafka-acls.sh --add --allow-principal User:{account} --operation All --{kind} '*'",
        )
        for kind in lacking
    ]
    if account and about.cluster_authorized_operations & permissions.OPERATIONS["cluster-action"]:
        findings.append(
            Finding(
                "warning",
                "the service account may act as a broker (ClusterAction)",
                "turn on Kafka's authorizer, and keep the account out of super.users",
            )
        )
    findings += _port_findings(cluster, listener)
    for node, address in cluster.router.addresses.items() if listener.broker_ports else ():
        try:
            await cluster.ask_versions(address)
        except BrokerUnavailable as error:
            remedy = "its advertised.listeners must give an address that mqgate can reach"
            findings.append(Finding("problem", f"broker {node} does not answer: {error}", remedy))
    return findings


def _tells_rights(broker: ControlConnection) -> bool:
    return broker.versions.offers("Metadata", _FIRST_METADATA_WITH_RIGHTS)


async def _lacking_rights(broker: ControlConnection, topics: list[Message]) -> list[str]:
    """The kinds, as kafka-acls.sh spells them, of which the account cannot use every name."""
    lacking = []
    needed = permissions.OPERATIONS["read"] | permissions.OPERATIONS["write"]
    for topic in topics:
        rights = topic.topic_authorized_operations
        is_narrow = rights != permissions.NOT_ASKED and rights & needed != needed
        if topic.error_code == codes.TOPIC_DENIED or is_narrow:
            lacking.append("topic")
    # Asking for a coordinator would create its topic, so this asks to describe them instead.
    if broker.versions.offers("DescribeGroups"):
        answer = await broker.ask("DescribeGroups", 3, groups=[_ANY_NAME])
        if answer.groups[0].error_code == codes.GROUP_DENIED:
            lacking.append("group")
    if broker.versions.offers("DescribeTransactions"):
        answer = await broker.ask("DescribeTransactions", 0, transactional_ids=[_ANY_NAME])
        if answer.transaction_states[0].error_code == codes.TRANSACTION_DENIED:
            lacking.append("transactional-id")
    return lacking


def _port_findings(cluster: Cluster, listener: Listener) -> Iterator[Finding]:
    nodes = cluster.router.addresses
    if listener.broker_ports:
        ports = [cluster.router.wanted_port(node) for node in nodes]
        for node, port in zip(nodes, ports, strict=True):
            if port is None or ports.count(port) > 1:
                remedy = "widen broker_ports, or write it as {NODE_ID: PORT}"
                yield Finding("problem", f"broker {node} has no port of its own", remedy)
    elif len(nodes) > 1 and not listener.sidecars:
        text = f"the cluster has {len(nodes)} brokers, and the listener has room for one"
        yield Finding("problem", text, "set broker_ports or sidecars")
