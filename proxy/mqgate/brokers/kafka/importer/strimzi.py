"""Strimzi's KafkaUser resources, their Secrets, and the super users of a Kafka resource."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from mqgate.brokers.kafka.importer.acls import Acl
from mqgate.brokers.kafka.importer.entities import Entities
from mqgate.brokers.kafka.importer.manifests import Value

MAX_ACLS = 1_000_000  # YAML's aliases let a short file stand for any number

_KINDS = ("topic", "group", "cluster", "transactionalId")
_OPERATIONS = (
    *("Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction", "AlterConfigs"),
    *("DescribeConfigs", "IdempotentWrite", "All"),
)
_QUOTAS = {
    "producerByteRate": "producer_byte_rate",
    "consumerByteRate": "consumer_byte_rate",
    "requestPercentage": "request_percentage",
    "controllerMutationRate": "controller_mutation_rate",
}
_SCRAM = "scram-sha-512"
_OPEN = "allow.everyone.if.no.acl.found"
_BY_CERTIFICATE = ("tls", "tls-external")


@dataclass
class Cluster:
    acls: list[Acl] = field(default_factory=list)
    passwords: dict[str, str] = field(default_factory=dict)  # empty where none is known
    certified: set[str] = field(default_factory=set)
    supers: list[str] = field(default_factory=list)  # as principals
    lacks_authorizer: bool = False


def is_manifest(text: str) -> bool:
    start = r"""(?:^[ \t-]*|[{,]\s*)["']?"""
    keys = (rf"""{start}{key}["']?\s*:""" for key in ("apiVersion", "kind"))
    return all(re.search(key, text, re.I | re.M) for key in keys)


def read(resources: list[Value], entities: Entities, notes: list[str]) -> Cluster:
    by_kind = defaultdict(list)
    for resource in resources:
        by_kind[resource["kind"].required().lower()].append(resource)
    users, kafkas = by_kind.pop("kafkauser", []), by_kind.pop("kafka", [])
    secrets = _Secrets(by_kind.pop("secret", []))
    _check_one_cluster(users, kafkas)
    cluster = Cluster()
    for kafka in kafkas:
        _add_super_users(kafka["spec"]["kafka"]["authorization"], cluster, notes)
        entities.in_zookeeper |= bool(kafka["spec"]["zookeeper"])
        if _is_true(kafka["spec"]["kafka"]["config"][_OPEN]):
            notes.append(f"{_OPEN} is left out: to keep it, give the broker's server.properties.")
    for user in users:
        _add_user(user, secrets, cluster, entities)
    if cluster.acls and any(_ignores_acls(it["spec"]["kafka"]["authorization"]) for it in kafkas):
        cluster.acls = []
        notes.append("The KafkaUsers' ACLs are left out: the cluster's authorizer takes none.")
    if waiting := [it["metadata"]["name"].text() for it in users if _is_unapplied(it)]:
        notes.append(
            f"Strimzi has not applied the KafkaUser {', '.join(waiting)}, so the broker may give"
            " other rights than it says."
        )
    if secrets.is_missing:
        notes.append("A SCRAM user's password is in a Secret: give `kubectl get secret` too.")
    if cluster.certified:
        notes.append(
            "Strimzi's TLS users are named CN=NAME: give the listener's tls the clients' CA as"
            " `client_ca`, and `user_from: subject`."
        )
    if users and not kafkas:
        notes.append("Super users are in the Kafka resource: give that too, if it has any.")
    if others := sorted({each[0]["kind"].text() for each in by_kind.values()}):
        notes.append(f"Resources of the kind {', '.join(others)} are left out.")
    return cluster


def _check_one_cluster(users: list[Value], kafkas: list[Value]) -> None:
    """Together, the users of two clusters would have rights that neither gave them."""
    names = [each["metadata"]["labels"]["strimzi.io/cluster"] for each in users]
    names += [each["metadata"]["name"] for each in kafkas]
    namespaces = [each["metadata"]["namespace"] for each in users]
    # The users may be in another namespace than their cluster.
    for values in (names, namespaces, [each["metadata"]["namespace"] for each in kafkas]):
        given = list(filter(None, values))
        for value in given:
            if value.text() != given[0].text():
                raise value.fault(
                    f"this differs from {given[0].origin}: import one cluster at a time, as with"
                    " kubectl's -n NAMESPACE -l strimzi.io/cluster=NAME"
                )


def _is_true(value: Value) -> bool:
    return value.text().lower() == "true"


def _ignores_acls(authorization: Value) -> bool:
    """Whether another authorizer decides, which may deny what the users' ACLs allow."""
    switches = (authorization[key] for key in ("delegateToKafkaAcls", "supportsAdminApi"))
    is_simple = authorization["type"].text("simple").lower() == "simple"
    return not (is_simple or any(map(_is_true, switches)))


def _is_unapplied(user: Value) -> bool:
    return any(
        each["type"].text() in ("NotReady", "ReconciliationPaused") and _is_true(each["status"])
        for each in user["status"]["conditions"].items()
    )


def _add_super_users(authorization: Value, cluster: Cluster, notes: list[str]) -> None:
    cluster.lacks_authorizer = not authorization
    cluster.supers += [f"User:{each.required()}" for each in authorization["superUsers"].items()]
    if (kind := authorization["type"].text("simple")).lower() != "simple":
        notes.append(f"The rights that the cluster's {kind} authorizer gives are left out.")


def _add_user(user: Value, secrets: "_Secrets", cluster: Cluster, entities: Entities) -> None:
    spec, name = user["spec"], user["metadata"]["name"].required()
    spec.only_keys("authentication", "authorization", "quotas", "template")
    login = spec["authentication"]
    way = login["type"].keyword((_SCRAM, *_BY_CERTIFICATE)) if login else None
    if way in _BY_CERTIFICATE:
        cluster.certified.add(name := f"CN={name}")
    if name in cluster.passwords:
        raise user["metadata"]["name"].fault("this KafkaUser is there twice")
    cluster.passwords[name] = secrets.password_of(user) if way == _SCRAM else ""
    if authorization := spec["authorization"]:
        authorization.only_keys("type", "acls")
        authorization["type"].keyword(["simple"])
    for entry in authorization["acls"].items():
        cluster.acls += _acls(entry, f"User:{name}")
        if len(cluster.acls) > MAX_ACLS:
            raise entry.fault(f"there are over {MAX_ACLS:,} ACLs")
    spec["quotas"].only_keys(*_QUOTAS)
    for field_name, key in _QUOTAS.items():
        if value := spec["quotas"][field_name]:
            entities.add_quota({"user": name}, key, value.text(), value.origin)


def _acls(entry: Value, principal: str) -> Iterator[Acl]:
    """An unknown key is refused, since a misspelt `type: deny` would leave an allow."""
    entry.only_keys("resource", "type", "host", "operation", "operations")
    resource = entry["resource"]
    resource.only_keys("type", "name", "patternType")
    kind = resource["type"].keyword(_KINDS)
    name = "kafka-cluster" if kind == "cluster" else resource["name"].required()
    is_prefix = resource["patternType"].keyword(("literal", "prefix"), "literal") == "prefix"
    allows = entry["type"].keyword(("allow", "deny"), "allow") == "allow"
    host = entry["host"].text("*")
    if bool(entry["operation"]) == bool(entry["operations"]):
        raise entry.fault("give either `operations` or `operation`")
    for each in entry["operations"].items() if entry["operations"] else [entry["operation"]]:
        operation = each.keyword(_OPERATIONS)
        yield Acl(kind, name, is_prefix, principal, host, operation, allows, each.origin, False)


class _Secrets:
    def __init__(self, secrets: list[Value]) -> None:
        self.is_missing = False  # some password was not found
        self._by_name: dict[str, list[Value]] = defaultdict(list)
        # The operator may put a prefix before the name of a Secret that it makes.
        self._by_owner: dict[str, list[Value]] = defaultdict(list)
        for secret in secrets:
            self._by_name[secret["metadata"]["name"].text()].append(secret)
            labels = secret["metadata"]["labels"]
            if labels["strimzi.io/kind"].text() == "KafkaUser":
                self._by_owner[labels["app.kubernetes.io/instance"].text()].append(secret)

    def password_of(self, user: Value) -> str:
        """From the Secret that the user names, or else from the one that the operator made."""
        name, namespace = user["metadata"]["name"].text(), user["metadata"]["namespace"].text()
        wanted = user["spec"]["authentication"]["password"]["valueFrom"]["secretKeyRef"]
        made = self._by_owner.get(name) or self._by_name[user["status"]["secret"].text(name)]
        sources = [(secret, "password") for secret in made]
        if wanted:
            named = self._by_name[wanted["name"].required()]
            sources[:0] = [(secret, wanted["key"].required()) for secret in named]
        for secret, key in sources:
            is_near = not namespace or secret["metadata"]["namespace"].text(namespace) == namespace
            if is_near and (password := _secret_text(secret, key)):
                return password
        self.is_missing = True
        return ""


def _secret_text(secret: Value, key: str) -> str:
    if typed := secret["stringData"][key]:
        return typed.text()
    encoded = secret["data"][key]
    try:
        return base64.b64decode("".join(encoded.text().split()), validate=True).decode()
    except ValueError:
        raise encoded.fault("expected UTF-8 text in base64") from None
