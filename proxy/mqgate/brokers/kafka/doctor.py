"""What `mqgate doctor` learns by asking the broker as the service account, and as each other."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mqgate.brokers.kafka import client_settings, hidden_apis, permissions
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.control import ControlConnection
from mqgate.config import Listener
from mqgate.errors import BrokerUnavailable
from mqgate.policy import Rule
from mqgate.runtime.accounts import allows_by_account
from mqgate.runtime.frontend import Finding
from mqgate.runtime.upstream import Account
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message

_ANY_ENDING = "mqgate-doctor-probe"
_DEFAULT_SOURCE = 5  # of a setting
_FIRST_METADATA_WITH_RIGHTS = 8
_OPTIONS = {"topic": "topic", "consumer_group": "group", "transaction": "transactional-id"}


class _Resource(NamedTuple):
    """As an ACL names it."""

    kind: str
    name: str
    is_prefix: bool

    @property
    def example(self) -> str:
        return self.name + _ANY_ENDING * self.is_prefix


async def examine(cluster: Cluster) -> list[Finding]:
    context = cluster.context
    listener, account = context.listener, context.account
    if cluster.lacks_login:
        await cluster.probe()
        text = "with no service account, doctor cannot read Kafka's host ACLs or principal builder"
        remedy = "set upstream.username, or give the broker's files to `mqgate import`"
        hidden = hidden_apis.findings(await cluster.ask_versions(None))
        return [Finding("ok", "Kafka answers"), Finding("warning", text, remedy), *hidden]
    allows = allows_by_account(context.snapshot, listener)[account]
    is_used = allows or account == cluster.account  # `accounts` may cover every client
    findings = await examine_account(cluster, account, allows) if is_used else []
    async with cluster.connect(None) as broker:
        await cluster.list_brokers(broker)
        settings = await client_settings.read_settings(broker, list(cluster.router.addresses))
        findings += await client_settings.examine(broker, listener, settings)
    switched_on = frozenset(each.name for each in settings or () if _is_switched_on(each))
    findings += hidden_apis.findings(await cluster.ask_versions(None), switched_on)
    findings += _port_findings(cluster, listener)
    for node, address in cluster.router.addresses.items() if listener.broker_ports else ():
        try:
            await cluster.ask_versions(address)
        except BrokerUnavailable as error:
            remedy = "its advertised.listeners must give an address that mqgate can reach"
            findings.append(Finding("problem", f"broker {node} does not answer: {error}", remedy))
    return findings


def _is_switched_on(setting: Message) -> bool:
    """A secret's value is never shown, but its source is."""
    is_default = setting.is_default or setting.config_source == _DEFAULT_SOURCE
    return not is_default and str(setting.value).lower() not in ("", "false")


async def examine_account(cluster: Cluster, account: Account, allows: list[Rule]) -> list[Finding]:
    name = account.username
    async with cluster.connect(None, account) as broker:
        about = await broker.ask(
            "Metadata", 10, topics=[], include_cluster_authorized_operations=True
        )
        lacking = await _lacking_rights(broker, _needs(allows))
    findings = [Finding("ok", f"Kafka answers{f' and accepts {name}' if name else ''}")]
    principal = shlex.quote(f"User:{name or 'ANONYMOUS'}")
    if name and not _tells_rights(broker):
        text = "a Kafka before 2.3 does not tell what an account may do with topics"
        remedy = f"look for {principal} in the output of kafka-acls.sh --list"
        findings.append(Finding("warning", text, remedy))
    for kind, start, is_prefix in lacking:
        option = f"--{_OPTIONS[kind]} {shlex.quote(start or '*')}"
        option += " --resource-pattern-type prefixed" if start and is_prefix else ""
        text = f"Kafka denies {principal} what the rules allow on {kind} {start}{'*' * is_prefix}"
        remedy = f"kafka-acls.sh --add --allow-principal {principal} --operation All {option}"
        findings.append(Finding("warning", text, remedy))
    if name and about.cluster_authorized_operations & permissions.OPERATIONS["cluster-action"]:
        text = f"{principal} may act as a broker (ClusterAction)"
        remedy = "turn on Kafka's authorizer, and keep the account out of super.users"
        findings.append(Finding("warning", text, remedy))
    return findings


def _tells_rights(broker: ControlConnection) -> bool:
    return broker.versions.offers("Metadata", _FIRST_METADATA_WITH_RIGHTS)


def _needs(allows: list[Rule]) -> dict[_Resource, int]:
    """The bits of `read` and `write` that the allows give, by the narrowest ACL that covers each.

    A pattern with `${user}` is left out, since no one ACL stands for it.
    """
    needs: dict[_Resource, int] = defaultdict(int)
    for rule in allows:
        for kind in _OPTIONS:
            actions = rule.actions_on(kind)
            used = actions & ({"read"} if kind == "consumer_group" else {"read", "write"})
            for pattern in rule.patterns_on(kind) if actions else ():
                if not pattern.has_user_variable:
                    name = pattern.only_name
                    resource = _Resource(kind, name or pattern.anchor.start, name is None)
                    needs[resource] |= sum(permissions.OPERATIONS[each] for each in used)
    return needs


async def _lacking_rights(
    broker: ControlConnection, needs: dict[_Resource, int]
) -> list[_Resource]:
    examples = {kind: sorted({it.example for it in needs if it.kind == kind}) for kind in _OPTIONS}
    # By kind and name: the broker's error code, and the account's rights if it tells them.
    told: dict[tuple[str, str], tuple[int, int]] = {}
    if (names := examples["topic"]) and _tells_rights(broker):  # an older one would create them
        answer = await broker.ask(
            "Metadata",
            10,
            topics=[{"name": name} for name in names],
            allow_auto_topic_creation=False,
            include_topic_authorized_operations=True,
        )
        for each in answer.topics:
            told["topic", each.name] = each.error_code, each.topic_authorized_operations
    # Asking for a coordinator would create its topic, so this asks to describe them instead.
    if (names := examples["consumer_group"]) and broker.versions.offers("DescribeGroups"):
        fields = {"groups": names, "include_authorized_operations": True}
        for each in (await broker.ask("DescribeGroups", 3, **fields)).groups:
            told["consumer_group", each.group_id] = each.error_code, each.authorized_operations
    if (names := examples["transaction"]) and broker.versions.offers("DescribeTransactions"):
        answer = await broker.ask("DescribeTransactions", 0, transactional_ids=names)
        for each in answer.transaction_states:
            told["transaction", each.transactional_id] = each.error_code, permissions.NOT_ASKED

    def lacks(resource: _Resource, needed: int) -> bool:
        untold = codes.NONE, permissions.NOT_ASKED
        code, rights = told.get((resource.kind, resource.example), untold)
        is_narrow = rights != permissions.NOT_ASKED and rights & needed != needed
        return is_narrow or code in (
            codes.TOPIC_DENIED,
            codes.GROUP_DENIED,
            codes.TRANSACTION_DENIED,
        )

    return [resource for resource, needed in needs.items() if lacks(resource, needed)]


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
