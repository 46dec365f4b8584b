"""ACLs, SCRAM credentials and quotas. test_security.py compares those of `login: client`."""

from mqgate.wire.kafka.acls import ANY, LITERAL, MATCH, PREFIXED
from tests.brokers.kafka.wire import CLUSTER, GROUP, TOPIC, TRANSACTION

# Rights that mqgate can list in full.
ACLS = [
    ("listed", "allow", "read", TOPIC, "acl-*"),
    ("listed", "allow", "write", TOPIC, "acl-*"),
    ("listed", "deny", "read", TOPIC, "acl-secret"),
    ("listed", "allow", "all", TOPIC, "acls"),
    ("listed", "allow", "read", GROUP, "*"),
    ("listed", "deny", "read", GROUP, "acl-*"),
    ("listed", "allow", "write", TRANSACTION, "acl-x"),
    ("listed", "allow", "alter-configs", CLUSTER, "kafka-cluster"),
    ("overseer", "allow", "describe", TOPIC, "acl-secret"),
]
UNUSED_ACL = {
    "resource_type": TOPIC,
    "resource_name": "unused",
    "principal": "User:unused",
    "host": "*",
    "operation": 3,
    "permission_type": 3,
}
UNUSED_USER = {"entity_type": "user", "entity_name": "unused"}


def acl_filter(kind=ANY, name=None, form=ANY, user="listed", host=None, operation=ANY, effect=ANY):
    return {
        "resource_type_filter": kind,
        "resource_name_filter": name,
        "pattern_type_filter": form,
        "principal_filter": user and f"User:{user}",
        "host_filter": host,
        "operation": operation,
        "permission_type": effect,
    }


def describe_acls(*_):
    return [
        *(
            acl_filter(kind, name, form)
            for kind in (ANY, TOPIC, GROUP)
            for name in (None, "acl-", "acl-secret", "*")
            for form in (ANY, MATCH, LITERAL, PREFIXED)
        ),
        acl_filter(name="acl-secret", user=None),
        acl_filter(CLUSTER, "kafka-cluster"),
        acl_filter(user="*"),
        acl_filter(user="unknown"),
        *(acl_filter(host=host) for host in ("*", "127.0.0.1")),
        *(acl_filter(operation=operation) for operation in (2, 3, 8, 99)),
        *(acl_filter(effect=effect) for effect in (2, 3)),
    ]


def unless_admin(**entries):
    """The admin may make changes at the broker but not through mqgate, so she asks for none."""
    return lambda _, names: [{} if names.is_admin else entries]


CASES = {
    "DescribeAcls": describe_acls,
    "CreateAcls": unless_admin(creations=[UNUSED_ACL, UNUSED_ACL]),
    "DeleteAcls": unless_admin(filters=[acl_filter(user="unused")]),
    "DescribeUserScramCredentials": lambda *_: [
        {"users": [{"name": name} for name in ("unused", "twice", "twice")]}
    ],
    "AlterUserScramCredentials": unless_admin(deletions=[{"name": "unused", "mechanism": 1}]),
    "DescribeClientQuotas": lambda *_: [
        {"components": [{"entity_type": kind, "match_type": 0, "match": "unused"}]}
        for kind in ("user", "client-id")
    ],
    "AlterClientQuotas": unless_admin(
        entries=[{"entity": [UNUSED_USER], "ops": [{"key": "producer_byte_rate", "value": 1.0}]}]
    ),
}
