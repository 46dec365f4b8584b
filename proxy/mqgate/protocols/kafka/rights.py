"""Kafka's resources as questions to the policy."""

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


def topic(action: str, name: str) -> Request:
    return Request(
        action,
        "topic",
        name,
        or_cluster=action if action in ("create", "delete") else None,
        reserved=name in INTERNAL_TOPICS and not action.startswith("describe"),
    )


def group(action: str, name: str) -> Request:
    return Request(action, "consumer_group", name)


def transaction(action: str, name: str) -> Request:
    return Request(action, "transaction", name)


def cluster(action: str) -> Request:
    return Request(action, "cluster")
