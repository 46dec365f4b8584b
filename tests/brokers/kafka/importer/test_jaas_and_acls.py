import pytest

from mqgate.brokers.kafka.permissions import cluster, group, topic
from mqgate.diagnostics import ConfigError
from tests.brokers.kafka.importer.conftest import judge
from tests.brokers.kafka.samples import ACLS, JAAS, PROPERTIES
from tests.support.launchers.kafka import PLAIN_MODULE, SCRAM_MODULE


def test_users_come_from_the_brokers_sections_only(imported):
    result = imported(JAAS, PROPERTIES, ACLS)
    assert result.users == {
        "admin": {"password": "admin-secret"},
        "alice": {"password": 'a "quoted" // word; {x}'},
        "bob": {"password": "unquoted"},
        "carol": {"password": "0123"},
        "dave": {},
        "CN=broker,O=Shop": {},
    }
    notes = " ".join(result.notes)
    assert "Group:staff is left out" in notes
    assert "no password for CN=broker,O=Shop, dave" in notes


def test_the_rules_decide_as_the_acls_did(imported):
    may = judge(imported(JAAS, PROPERTIES, ACLS))
    assert may("alice", topic("write", "orders.eu"))
    assert may("alice", topic("describe", "orders.eu"))
    assert not may("alice", topic("write", "orders"))
    assert not may("alice", topic("read", "orders.x"))
    assert may("admin", topic("read", "orders.x"))
    assert may("admin", topic("read", "__consumer_offsets"))
    assert may("bob", topic("read", "orders.eu"), "10.0.0.7")
    assert not may("bob", topic("read", "orders.eu"), "10.0.0.8")
    assert may("alice", group("read", "a*b-1"))
    assert not may("alice", group("read", "axb-1"))
    assert may("carol", cluster("describe-configs"))
    assert not may("carol", topic("read", "unlisted"))


def test_a_resource_without_acls_is_open_if_the_broker_says_so(imported):
    may = judge(imported(JAAS, PROPERTIES.replace("=false", "=TRUE"), ACLS))
    assert may("carol", topic("write", "unlisted"))
    assert not may("carol", topic("write", "orders.eu"))
    assert not may("bob", cluster("alter"))
    assert may("alice", topic("describe", "orders.eu"))
    assert not may("alice", topic("delete", "orders.eu"))
    assert not may("alice", topic("read", "orders.x"))


def test_no_password_works_that_the_broker_would_not_take(imported):
    result = imported(f"""KafkaServer {{
        {SCRAM_MODULE} required user_idle="ignored";
        {PLAIN_MODULE} required user_alice="replaced" user_alice="current";
        {PLAIN_MODULE} required user_alice="never reached" user_bob="second";
    }};""")
    assert result.users == {"alice": {"password": "current"}, "bob": {"password": "second"}}
    assert "with its whole server.properties" in result.notes[0]


def entry(user):
    return f'{PLAIN_MODULE} required user_{user}="{user}-pw";'


STATIC = f"KafkaServer {{ {entry('static')} }};\nother.KafkaServer {{ {entry('other')} }};"
ONE_LISTENER = """
listeners=OUT://:9092
listener.security.protocol.map=OUT:SASL_SSL,OTHER:SASL_SSL
sasl.enabled.mechanisms=PLAIN
"""
INLINE = "listener.name.out.plain.sasl.jaas.config="
TWO_LISTENERS = "listeners=OUT://:9092, OTHER://:9093"


@pytest.mark.parametrize(
    ("lines", "users"),
    [
        ([], {"static"}),
        ([INLINE + entry("inline")], {"inline"}),
        ([INLINE + entry("first"), INLINE + entry("last")], {"last"}),
        ([f"sasl.jaas.config={entry('bare')}"], {"static"}),
        ([INLINE.replace("plain", "scram-sha-256") + entry("scram")], {"static"}),
        ([INLINE.replace("out", "gone") + entry("gone")], {"static"}),
        (["listeners=OTHER://:9093"], {"other"}),
        ([TWO_LISTENERS], {"static", "other"}),
        ([TWO_LISTENERS, "inter.broker.listener.name=OTHER"], {"static"}),
        ([TWO_LISTENERS, "controller.listener.names=OTHER"], {"static"}),
        ([TWO_LISTENERS, "listener.name.out.sasl.enabled.mechanisms=GSSAPI"], {"other"}),
        (["inter.broker.listener.name=OUT"], {"static"}),
        (["listener.security.protocol.map=OUT:SSL"], set()),
        (["listener.name.out.plain.sasl.server.callback.handler.class=example.Ldap"], set()),
    ],
)
def test_only_the_entry_that_a_clients_listener_uses_gives_passwords(imported, lines, users):
    result = imported(STATIC, ONE_LISTENER + "\n".join(lines))
    assert {name for name, user in result.users.items() if user} == users
    assert "is left out" in " ".join(result.notes) or len(users) == 2


def test_an_inline_entry_overrides_the_static_file_where_no_listeners_are_given(imported):
    result = imported(f"KafkaServer {{ {entry('static')} }};", INLINE + entry("inline"))
    assert result.users == {"inline": {"password": "inline-pw"}}


@pytest.mark.parametrize(
    ("host", "peer", "allowed"),
    [("10.0.0.0/24", "10.0.0.7", False), ("::1", "::1", False), ("0:0:0:0:0:0:0:1", "::1", True)],
)
def test_an_allow_for_a_host_that_kafka_may_never_match_is_left_out(imported, host, peer, allowed):
    result = imported(JAAS, ACLS.replace("10.0.0.7", host))
    assert judge(result)("bob", topic("read", "orders.eu"), peer) is allowed
    assert ("add a rule with `from:" in " ".join(result.notes)) is not allowed


ZOOKEEPER_JAAS = """Client {
    org.apache.zookeeper.server.auth.DigestLoginModule required username="kafka" password="zk";
};"""
OLD_ACLS = """\
Current ACLs for resource `Topic:orders`:\x20
 \tUser:alice has Allow permission for operations: Write from hosts: *
\tUser:bob has Deny permission for operations: Read from hosts: *\x20

Current ACLs for resource `Topic:*`:\x20
 \tUser:bob has Allow permission for operations: Read from hosts: *\x20

Current ACLs for resource `Group:eu:billing`:\x20
 \tUser:bob has Allow permission for operations: Read from hosts: *\x20

Current ACLs for resource `Cluster:kafka-cluster`:\x20
 \tUser:carol has Allow permission for operations: All from hosts: *\x20
"""


def test_a_jaas_file_for_zookeeper_alone_gives_no_users_and_stops_nothing(imported):
    result, without = imported(ZOOKEEPER_JAAS, PROPERTIES, ACLS), imported(PROPERTIES, ACLS)
    assert (result.users, result.rules) == (without.users, without.rules)
    assert "file0 has no KafkaServer section" in result.notes[0]


def test_a_listing_from_before_kafka_2(imported):
    may = judge(imported(JAAS, PROPERTIES, OLD_ACLS))
    assert may("alice", topic("write", "orders"))
    assert not may("alice", topic("write", "orders.eu"))
    assert may("bob", topic("read", "invoices"))
    assert not may("bob", topic("read", "orders"))
    assert may("bob", group("read", "eu:billing"))


CLUSTER_ACL = """\
Current ACLs for resource `ResourcePattern(resourceType=CLUSTER, name=x, patternType=LITERAL)`:
(principal=User:carol, host=*, operation=ALL, permissionType=ALLOW)"""
WITH_ZOOKEEPER = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer"


@pytest.mark.parametrize(
    ("texts", "deletes"),
    [([OLD_ACLS], False), ([CLUSTER_ACL, WITH_ZOOKEEPER], False), ([CLUSTER_ACL], True)],
)
def test_rights_on_the_cluster_delete_topics_only_with_kraft(imported, texts, deletes):
    may = judge(imported(JAAS, PROPERTIES, *texts))
    assert may("carol", topic("create", "new"))
    assert may("carol", topic("delete", "new")) is deletes


NO_AUTHORIZER = """\
Error while executing ACL command: org.apache.kafka.common.errors.SecurityDisabledException: \
No Authorizer is configured on the broker
java.util.concurrent.ExecutionException: and so on
"""


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([ONE_LISTENER], "has no authorizer"),
        ([ONE_LISTENER + "authorizer.class.name=", ""], "has no authorizer"),
        ([NO_AUTHORIZER], "has no authorizer"),
        ([ONE_LISTENER + WITH_ZOOKEEPER], "give the output of kafka-acls.sh"),
        ([ONE_LISTENER + WITH_ZOOKEEPER, "SLF4J: no logger\n"], "has no ACL"),
        ([""], "has no ACL"),
    ],
)
def test_an_import_with_no_rules_says_why(imported, texts, cause):
    result = imported(STATIC, *texts)
    assert (bool(result.users), result.rules) == (True, [])
    assert cause in result.why_no_rules


def test_acls_that_the_broker_does_not_enforce_are_pointed_out(imported):
    assert "stricter than Kafka was" in imported(ONE_LISTENER, ACLS).notes[-1]


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(imported):
    saved = ["\ufeff" + text.replace("\n", "\r\n") for text in (JAAS, PROPERTIES, ACLS)]
    assert imported(*saved) == imported(JAAS, PROPERTIES, ACLS)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (JAAS.replace('"admin-secret"\n    user_a', '"admin-secret\n    user_a'), "6: a quote"),
        (JAAS[: JAAS.index("/*")], "8: the file ends inside a section"),
        (ACLS + "Error while executing ACL command: timed out", "16: kafka-acls.sh failed"),
        (ACLS.replace("DENY)", "DE"), "7: expected `Current ACLs"),
        (ACLS.replace("=WRITE", "=SCRIBBLE"), "2: Kafka has no operation 'scribble'"),
        (PROPERTIES.replace("=false", "=maybe"), "5: allow.everyone.* must be true or false"),
        (ACLS.replace("User:*", "\x1b[1mUser:*"), "7: this line holds a control character"),
        ("ACLs for principal `User:bob`\n" + ACLS, "1: this list lacks other ACLs"),
        (PROPERTIES.replace("=false", "=true"), "5: with allow.everyone.*, only ACLs close"),
        (JAAS + JAAS, "17: Java refuses a section that is there twice"),
        ("a shopping list", "1: this is not a JAAS file"),
    ],
    ids=range(11),
)
def test_a_broken_file_is_named_with_its_line_and_no_secret(imported, text, fault):
    with pytest.raises(ConfigError, match=f"file0:{fault}") as caught:
        imported(text)
    assert "admin-secret" not in str(caught.value)
