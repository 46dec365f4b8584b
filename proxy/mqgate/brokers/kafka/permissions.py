"""The policy requests for Kafka's resources."""

from mqgate.policy import Request

# Whoever can write these can move any group's offsets or end any transaction.
INTERNAL_TOPICS = frozenset(
    ("__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata")
)
# The bits of an "authorized operations" field.
OPERATIONS = {
    "read": 1 << 3,
    "write": 1 << 4,
    "create": 1 << 5,
    "delete": 1 << 6,
    "alter": 1 << 7,
    "describe": 1 << 8,
    "cluster-action": 1 << 9,
    "describe-configs": 1 << 10,
    "alter-configs": 1 << 11,
}
NOT_ASKED = -(2**31)


def on_name(action: str, kind: str, name: str) -> Request:
    """A right on this very name, for which no right on the cluster can stand in."""
    internal = kind == "topic" and name in INTERNAL_TOPICS
    return Request(action, kind, name, reserved=internal and not action.startswith("describe"))


def topic(action: str, name: str) -> Request:
    request = on_name(action, "topic", name)
    return request._replace(or_cluster=action) if action in ("create", "delete") else request


def topic_to_delete(name: str) -> Request:
    """What deleting a topic needs besides `delete`."""
    return topic("describe", name)._replace(or_cluster="delete")


def group(action: str, name: str) -> Request:
    return Request(action, "consumer_group", name)


def transaction(action: str, name: str) -> Request:
    return Request(action, "transaction", name)


def cluster(action: str) -> Request:
    return Request(action, "cluster")


def required(request: Request) -> tuple[Request, ...]:
    """For `Frontend.required`."""
    action, kind, name = request.action, request.kind, str(request.name)
    if kind == "topic":
        return (topic(action, name), *([topic_to_delete(name)] if action == "delete" else []))
    # No request that needs `cluster-action` is forwarded, so it is marked as reserved: only a rule
    # that spells out the name allows it, and the cluster has no name.
    # A vhost or a routing key is dropped, since the filter's requests have neither.
    return (Request(action, kind, name, reserved=action == "cluster-action"),)
