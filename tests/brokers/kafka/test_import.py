import pytest

from mqgate.brokers.kafka.importer import convert
from mqgate.brokers.kafka.permissions import cluster, group, topic
from mqgate.diagnostics import ConfigError
from tests.brokers.kafka.samples import ACLS, JAAS, PROPERTIES
from tests.support.launchers.kafka import PLAIN_MODULE, SCRAM_MODULE
from tests.support.sessions import FilterHarness


@pytest.fixture
def imported(tmp_path):
    def run(*texts):
        paths = [tmp_path / f"file{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return convert(paths)

    return run


def judge(result):
    kafka_harness = FilterHarness("kafka", result.rules, result.users)
    return lambda user, request, peer="10.0.0.1": kafka_harness.session(user, peer).allows(request)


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


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(imported):
    saved = ["\ufeff" + text.replace("\n", "\r\n") for text in (JAAS, PROPERTIES, ACLS)]
    assert imported(*saved) == imported(JAAS, PROPERTIES, ACLS)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (JAAS.replace('"admin-secret"\n    user_a', '"admin-secret\n    user_a'), "6: a quote"),
        (JAAS[: JAAS.index("/*")], "8: the file ends inside a section"),
        (JAAS.replace("KafkaServer", "KafkaClient"), "1: this JAAS file has no KafkaServer"),
        (ACLS.replace("DENY)", "DE"), "7: expected `Current ACLs"),
        (ACLS.replace("=WRITE", "=SCRIBBLE"), "2: Kafka has no operation 'scribble'"),
        (PROPERTIES.replace("=false", "=maybe"), "4: allow.everyone.* must be true or false"),
        (ACLS.replace("User:*", "\x1b[1mUser:*"), "7: this line holds a control character"),
        ("ACLs for principal `User:bob`\n" + ACLS, "1: this list lacks other ACLs"),
        (PROPERTIES.replace("=false", "=true"), "4: with allow.everyone.*, only ACLs close"),
        (JAAS + JAAS, "17: Java refuses a section that is there twice"),
        ("a shopping list", "1: this is not a JAAS file"),
        ("", "1: this is not a JAAS file"),
    ],
    ids=range(12),
)
def test_a_broken_file_is_named_with_its_line_and_no_secret(imported, text, fault):
    with pytest.raises(ConfigError, match=f"file0:{fault}") as caught:
        imported(text)
    assert "admin-secret" not in str(caught.value)
