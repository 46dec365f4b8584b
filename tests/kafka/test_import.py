import pytest

from mqgate.faults import FileError
from mqgate.importers.kafka import convert
from mqgate.protocols.kafka.rights import cluster, group, topic
from tests.harness.sessions import Rig
from tests.kafka.samples import ACLS, JAAS, PROPERTIES


@pytest.fixture
def imported(tmp_path):
    def run(*texts):
        paths = [tmp_path / f"file{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return convert(paths)

    return run


def judge(result):
    rig = Rig("kafka", result.rules, result.users)
    return lambda user, request, peer="10.0.0.1": rig.session(user, peer).allows(request)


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
    result = imported("""KafkaServer {
        org.apache.kafka.common.security.scram.ScramLoginModule required user_idle="ignored";
        org.apache.kafka.common.security.plain.PlainLoginModule required
        user_alice="replaced" user_alice="current";
    };""")
    assert result.users == {"alice": {"password": "current"}, "idle": {}}
    assert "no password for idle" in result.notes[0]


def test_acls_that_may_grant_more_than_they_did_are_pointed_out(imported):
    assert not [note for note in imported(ACLS).notes if "--principal" in note or "range" in note]
    ranged = imported(ACLS.replace("10.0.0.7", "10.0.0.0/24"))
    assert "allows a range of hosts" in " ".join(ranged.notes)
    assert "without --principal" in imported("ACLs for principal `User:bob`\n" + ACLS).notes[0]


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
        ("a shopping list", "1: this is not a JAAS file"),
        ("", "1: this is not a JAAS file"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named_with_its_line_and_no_secret(imported, text, fault):
    with pytest.raises(FileError, match=f"file0:{fault}") as caught:
        imported(text)
    assert "admin-secret" not in str(caught.value)
