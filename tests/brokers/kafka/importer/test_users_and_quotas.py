"""Importing SCRAM users, quotas and Strimzi's resources. Other files run the real tools."""

import json

import pytest
import yaml

from mqgate.brokers.kafka.permissions import cluster, group, topic, transaction
from mqgate.config import imported as reading
from mqgate.diagnostics import ConfigError
from tests.brokers.kafka.importer.conftest import judge
from tests.brokers.kafka.samples import (
    ACLS,
    JAAS,
    METADATA_LOG,
    PROPERTIES,
    QUOTAS,
    STRIMZI,
    ZOOKEEPER_NODES,
    ZOOKEEPER_USERS,
    acl_record,
    dump,
    scram_record,
    verifier,
)


def quota(user, **rates):
    return {"brokers": "kafka", "users": user, **rates}


def test_later_records_replace_and_remove_earlier_ones(imported):
    result = imported(METADATA_LOG)
    assert result.users == {"alice": {"password_hash": verifier("new")}}
    assert result.rules == [
        {"brokers": "kafka", "users": "alice", "allow": ["read"], "topic": "orders"}
    ]
    assert result.quotas == [quota("*", bytes_in="1000B/s")]


def test_the_log_is_replayed_from_the_newest_snapshot_in_whatever_order_they_come(imported):
    texts = [
        dump(scram_record("late", "pw"), start=12),
        dump(scram_record("alice", "new"), snapshot=11),
        dump(scram_record("alice", "old"), scram_record("bob", "pw"), start=10),
        dump(scram_record("gone", "pw"), snapshot=5),
    ]
    for result in (imported(*texts), imported("".join(reversed(texts)))):
        assert result.users.keys() == {"alice", "bob", "late"}
        assert result.users["alice"] == {"password_hash": verifier("new")}


@pytest.mark.parametrize("logs", [[], [dump(("NO_OP", {}))]], ids=["none", "an older one"])
def test_a_snapshot_needs_the_log_that_follows_it(imported, logs):
    snapshot = dump(acl_record("1", "alice", "orders"), snapshot=11)
    with pytest.raises(ConfigError, match="file0:2: the changes after this snapshot are missing"):
        imported(snapshot, *logs)
    assert imported(snapshot, *logs, "Dumping a-file\nLog starting offset: 11\n").rules


@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        ("", []),
        ("sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512", ["SCRAM-SHA-512"]),
        ("listener.name.outside.sasl.enabled.mechanisms=SCRAM-SHA-256", ["SCRAM-SHA-256"]),
        (
            "listener.name.outside.sasl.enabled.mechanisms=SCRAM-SHA-256\n"
            "listener.name.outside.scram-sha-256.sasl.server.callback.handler.class=com.example.A",
            [],
        ),
    ],
)
def test_a_verifier_that_the_broker_does_not_check_is_no_login(imported, setting, kept):
    result = imported(ZOOKEEPER_USERS, PROPERTIES + setting)
    expected = {"password_hash": verifier("pw", *kept)} if kept else {}
    assert result.users["CN=a b,O=x+y"] == expected
    assert "no listener for clients checks them" in "\n".join(result.notes)


@pytest.mark.parametrize(
    ("text", "deletes"),
    [(QUOTAS, True), (ZOOKEEPER_USERS, False), (ZOOKEEPER_NODES, False)],
    ids=range(3),
)
def test_zookeepers_entries_show_that_the_cluster_right_deletes_no_topic(imported, text, deletes):
    listing = (
        "Current ACLs for resource `ResourcePattern(resourceType=CLUSTER, name=kafka-cluster,"
        " patternType=LITERAL)`:\n(principal=User:bob, host=*, operation=ALL, permissionType=ALLOW)"
    )
    assert judge(imported(text, listing, JAAS))("bob", topic("delete", "any")) is deletes


def test_only_a_transaction_that_ended_counts(imported):
    begin, end, abort = ((f"{each}_TRANSACTION", {}) for each in ("BEGIN", "END", "ABORT"))
    kept, aborted, unended = (scram_record(name, "pw") for name in ("kept", "aborted", "unended"))
    result = imported(dump(begin, aborted, abort, begin, kept, end, begin, unended))
    assert result.users.keys() == {"kept"}


def test_a_dump_may_be_longer_than_other_files(imported, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 400)
    assert imported(METADATA_LOG).users
    with pytest.raises(ConfigError, match="the file is over"):
        imported(QUOTAS)


def test_a_user_keeps_both_a_password_and_a_verifier(imported):
    user = imported(JAAS, METADATA_LOG).users["alice"]
    assert user.keys() == {"password", "password_hash"}


@pytest.mark.parametrize("text", [ZOOKEEPER_USERS, ZOOKEEPER_NODES], ids=["tool", "shell"])
def test_zookeepers_entries(imported, text):
    result, name = imported(text), "CN=a b,O=x+y"
    assert result.users == {
        name: {"password_hash": [verifier("pw"), verifier("pw", "SCRAM-SHA-512")]}
    }
    assert result.quotas == [quota("*", bytes_out="2048B/s"), quota(name, bytes_in="1024B/s")]


def test_quotas_by_user_are_kept_and_the_others_are_named(imported):
    result = imported(QUOTAS)
    assert result.quotas == [
        quota("*", bytes_in="100000B/s"),
        quota("alice", bytes_in="20000000B/s"),
        quota("o'neil", bytes_out="999999999999B/s"),
    ]
    notes = "\n".join(result.notes)
    assert "request_percentage is left out for user alice" in notes
    assert "for client-id c; the default client-id with user bob" in notes
    assert "connection_creation_rate is left out for ip 10.0.0.1" in notes
    assert "A broker does not show SCRAM verifiers" in notes


def test_a_user_named_as_the_wildcard_is_not_everyone(imported):
    result = imported(ZOOKEEPER_USERS.replace("CN=a b,O=x+y", "*"))
    assert (result.users, result.quotas) == ({}, [quota("*", bytes_out="2048B/s")])
    assert "The user '*' is left out" in "\n".join(result.notes)


def test_strimzis_users_secrets_and_quotas(imported):
    result = imported(STRIMZI)
    assert result.users == {
        "shop": {"password": "shop-pw"},
        "own": {"password": "${0123}"},
        "CN=billing": {},
        "CN=chief": {},
    }
    assert result.quotas == [
        quota("CN=billing", bytes_out="2048B/s"),
        quota("shop", bytes_in="1048576B/s"),
    ]
    notes = "\n".join(result.notes)
    assert "user_from: subject" in notes
    assert "no password for CN=chief:" in notes
    assert "request_percentage is left out for user shop" in notes


def test_strimzis_acls(imported):
    result = imported(STRIMZI)
    result.users = {name: {"password": "pw"} for name in result.users}
    may = judge(result)
    assert may("shop", topic("write", "orders.eu"))
    assert not may("shop", topic("read", "orders.audit"))
    assert not may("shop", topic("read", "orders"))
    assert may("shop", group("read", "any"))
    assert not may("shop", group("read", "any"), "10.0.0.2")
    assert may("shop", cluster("describe-configs"))
    assert may("CN=billing", transaction("write", "billing"))
    assert may("CN=chief", topic("read", "orders.audit"))
    assert not may("own", topic("describe", "orders.eu"))


@pytest.mark.parametrize(
    ("authorizer", "writes"),
    [
        ("opa", False),
        ("keycloak", False),
        ("keycloak, delegateToKafkaAcls: true", True),
        ("custom, supportsAdminApi: false", False),
        ("custom, supportsAdminApi: true", True),
    ],
)
def test_strimzis_acls_hold_only_if_the_authorizer_takes_them(imported, authorizer, writes):
    result = imported(STRIMZI.replace("{type: simple, super", f"{{type: {authorizer}, super"))
    assert judge(result)("shop", topic("write", "orders.eu")) is writes


def test_the_brokers_own_acls_replace_strimzis(imported):
    assert "such as a deny for User:*" in "\n".join(imported(STRIMZI).notes)
    may = judge(imported(STRIMZI, ACLS, JAAS))
    assert may("alice", topic("write", "orders.eu"))
    assert not may("shop", topic("write", "orders.eu"))


def test_strimzis_acls_are_not_enough_to_close_an_open_cluster(imported):
    with pytest.raises(ConfigError, match="only ACLs close anything"):
        imported(STRIMZI, PROPERTIES.replace("found=false", "found=true"))
    result = imported(STRIMZI + "    config: {allow.everyone.if.no.acl.found: true}")
    assert "allow.everyone.if.no.acl.found is left out" in "\n".join(result.notes)


def test_a_cluster_of_the_same_name_elsewhere_adds_no_super_user(imported):
    kafka = STRIMZI.rpartition("---")[2].replace("{name: main}", "{name: main, namespace: %s}")
    with pytest.raises(ConfigError, match=r"file1:.*one cluster at a time"):
        imported(kafka % "live", kafka % "trial")


def test_a_user_that_strimzi_has_not_applied_is_pointed_out(imported):
    status = 'status: {conditions: [{type: NotReady, status: "True"}]}\nspec:'
    notes = imported(STRIMZI.replace("spec:", status, 1)).notes
    assert "has not applied the KafkaUser shop," in "\n".join(notes)


def test_a_missing_secret_is_pointed_out(imported):
    result = imported(STRIMZI.partition("---")[0])
    assert result.users == {"shop": {}}
    assert "kubectl get secret" in result.notes[0]


@pytest.mark.parametrize(("more", "deletes"), [("", True), ("  zookeeper: {replicas: 3}", False)])
def test_a_right_on_strimzis_cluster_deletes_topics_only_with_kraft(imported, more, deletes):
    may = judge(imported(STRIMZI.replace("[DescribeConfigs]", "[All]") + more))
    assert may("shop", topic("delete", "other")) is deletes


def test_json_and_yamls_anchors_read_the_same(imported):
    user, listed, kafka = yaml.safe_load_all(STRIMZI)
    listed["items"] += [user, kafka]
    assert imported(json.dumps(listed)).users == imported(STRIMZI).users
    merged = STRIMZI.replace("{type: topic, name: orders.,", "&first {type: topic, name: orders.,")
    merged = merged.replace("{type: topic, name: orders.audit}", "{<<: *first, name: orders.audit}")
    assert not judge(imported(merged))("shop", topic("read", "orders.audit-2"))


@pytest.mark.parametrize(
    "text", [METADATA_LOG, ZOOKEEPER_USERS, ZOOKEEPER_NODES, QUOTAS, STRIMZI], ids=range(5)
)
def test_a_byte_order_mark_windows_line_ends_and_blank_lines_change_nothing(imported, text):
    assert imported("\ufeff" + text.replace("\n", "\r\n\r\n")) == imported(text)


def without_line(text, number):
    lines = text.splitlines(keepends=True)
    return "".join(lines[: number - 1] + lines[number:])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (without_line(METADATA_LOG, 11), "11: the record at offset 7 is missing"),
        (without_line(METADATA_LOG, 14), "2: this dump is cut short"),
        (METADATA_LOG[:-20], "14: this record is not"),
        (METADATA_LOG[METADATA_LOG.index("|") :], "1: give the whole output"),
        (METADATA_LOG.replace("isvalid: true", "isvalid: false"), "3: this batch is corrupt"),
        (METADATA_LOG.replace('"serverKey":"', '"serverKey":"A'), "10: a broken SCRAM credential"),
        (dump(acl_record("1", "alice", "a", permission=9)), "4: this record .* unknown value"),
        (dump(scram_record("alice", "pw"), start=7), "2: the records 0 to 6 are missing"),
        (ZOOKEEPER_USERS.replace("stored_key=", "stored_key=A"), "3: a broken SCRAM credential"),
        (QUOTAS + "Error while executing config command", "8: kafka-configs.sh failed"),
        (QUOTAS + "Configs for topic 'a' are b=1", "8: expected a line of kafka-configs.sh"),
        (QUOTAS.replace("2.0E7", "much"), "2: a quota must be a number"),
        (QUOTAS + QUOTAS.replace("2.0E7", "3"), "9: this quota differs from the one at .*:2"),
        (without_line(ZOOKEEPER_NODES, 4), "4: this entry names no user"),
        (ZOOKEEPER_NODES[:-3], "5: expected a whole"),
        (STRIMZI.replace("type: deny", "typ: deny"), "18: acls: unknown key 'typ'"),
        (STRIMZI.replace("type: deny", "type: refuse"), "18: type: expected one of allow, deny"),
        (STRIMZI.replace("Read, Write", "Scribble"), "15: operations: expected one of"),
        (STRIMZI.replace("name: own", "name: shop"), "44: name: this KafkaUser is there twice"),
        (STRIMZI.replace("{name: main}", "{name: b}"), "67: name: .* one cluster at a time"),
        (STRIMZI.replace("c2hvcC1wdw==", "shop-pw"), "59: password: expected UTF-8 text in base64"),
        (STRIMZI.replace("c2hvcC1wdw==", '"shop-pw'), r"\d+: not valid YAML"),
        (STRIMZI + "x: " + "[" * 200 + "]" * 200, "71: nested more than 100 deep"),
    ],
    ids=range(23),
)
def test_a_broken_file_is_named_with_its_line_and_no_secret(imported, text, fault):
    with pytest.raises(ConfigError, match=f"file0:{fault}") as caught:
        imported(text)
    assert not any(secret in str(caught.value) for secret in ("shop-pw", verifier("pw")[-20:]))
