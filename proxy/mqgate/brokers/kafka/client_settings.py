"""For `doctor`: the broker's settings for each user or address that mqgate would merge or lose."""

from collections.abc import Iterator

from mqgate.brokers.kafka.protocol.control import ControlConnection
from mqgate.config import Listener
from mqgate.runtime.frontend import Finding
from mqgate.wire.kafka import acls, codes, resource_types
from mqgate.wire.kafka.codec import Message

PRINCIPAL_BUILDER = "principal.builder.class"
ADDRESS_LIMITS = ("max.connections.per.ip", "max.connections.per.ip.overrides")
_NO_LIMIT = str(2**31 - 1)


def setting_warning(key: str, value: str | None) -> Finding | None:
    """Of one of the broker's settings, which `import` reports too."""
    if not value:
        return None
    if key in ADDRESS_LIMITS and value != _NO_LIMIT:
        text = f"{key}={value} counts all of mqgate's clients as one address"
        remedy = "raise it for mqgate's address, and set limits.connections_per_address"
        return Finding("warning", text, remedy)
    if key.endswith(PRINCIPAL_BUILDER) and not value.startswith("org.apache.kafka."):
        text = f"{key}={value} may give a user another name in Kafka's ACLs"
        return Finding("warning", text, "write mqgate's users and rules with the names of logins")
    return None


async def read_settings(broker: ControlConnection, nodes: list[int]) -> list[Message] | None:
    """None if the account may not see them."""
    if not broker.versions.offers("DescribeConfigs"):
        return []
    # A broker describes only itself, and nothing says which one this connection leads to.
    each = {"resource_type": resource_types.BROKER, "configuration_keys": None}
    resources = [{**each, "resource_name": str(node)} for node in nodes]
    results = (await broker.ask("DescribeConfigs", 1, resources=resources)).results
    if any(result.error_code == codes.CLUSTER_DENIED for result in results):
        return None
    return [config for result in results for config in result.configs]


async def examine(
    broker: ControlConnection, listener: Listener, settings: list[Message] | None
) -> list[Finding]:
    findings: list[Finding] = []
    unread = []
    if broker.versions.offers("DescribeClientQuotas"):
        answer = await broker.ask("DescribeClientQuotas", 0, components=[], strict=False)
        findings += _of_quotas(answer.entries or [], listener)
        unread += ["quotas"] if answer.error_code else []
    if broker.versions.offers("DescribeAcls"):
        by_kind = ("resource_type_filter", "pattern_type_filter", "operation", "permission_type")
        by_name = ("resource_name_filter", "principal_filter", "host_filter")
        every = dict.fromkeys(by_kind, acls.ANY) | dict.fromkeys(by_name)
        answer = await broker.ask("DescribeAcls", 1, **every)
        findings += _of_host_acls(answer.resources)
        unread += ["ACLs"] if answer.error_code == codes.CLUSTER_DENIED else []
    findings += filter(None, (setting_warning(each.name, each.value) for each in settings or ()))
    unread += ["settings"] if settings is None else []
    if unread:
        text = f"Kafka does not show its {', '.join(unread)}, which may go by user or address"
        remedy = "allow the service account Describe and DescribeConfigs on the cluster"
        findings.append(Finding("warning", text, remedy))
    return findings


def _of_quotas(entries: list[Message], listener: Listener) -> Iterator[Finding]:
    upstream = listener.upstream
    accounts = {upstream.username, *(each.username for each in upstream.accounts)} - {None}
    for entry in entries:
        names = {each.entity_type: each.entity_name for each in entry.entity}  # None is the default
        quota = ", ".join(f"{each.key}={each.value:.10g}" for each in entry.values)
        if "ip" in names:
            text = f"the quota {quota} for {names['ip'] or 'each address'} sees mqgate's address"
            yield Finding("warning", text, "make sure that it has room for all of mqgate's clients")
        elif "user" in names and upstream.login != "client":
            user = names["user"]
            fate = "shared by all the clients of an account"
            fate = fate if user is None or user in accounts else "lost behind another account"
            text = f"the quota {quota} for {f'User:{user}' if user else 'each user'} is {fate}"
            yield Finding(
                "warning", text, "set `login: client`, or repeat it in the rules' `quotas`"
            )


def _of_host_acls(resources: list[Message]) -> Iterator[Finding]:
    for resource in resources:
        for acl in resource.acls:
            if acl.host != "*":
                effect = "denies" if acl.permission_type == acls.DENY else "allows"
                text = (
                    f"the ACL that {effect} {acl.principal} {resource.resource_name} from"
                    f" {acl.host} is matched against mqgate's address, and not the client's"
                )
                remedy = f"repeat it as a rule with `from: {acl.host}`, as `mqgate import` does"
                yield Finding("warning", text, remedy)
