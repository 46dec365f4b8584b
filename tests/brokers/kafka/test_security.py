"""Requests on ACLs, SCRAM credentials and quotas, with an account and with `login: client`."""

import base64
import json

import pytest
import yaml

from mqgate.identity.hashes import ScramVerifier
from tests.brokers.kafka.conftest import EVERY_KIND
from tests.brokers.kafka.harness import FilteredConnection, kafka_harness
from tests.brokers.kafka.parity_security import UNUSED_ACL, UNUSED_USER, acl_filter
from tests.brokers.kafka.test_parity import comparable
from tests.brokers.kafka.wire import Wire, frame
from tests.support.gate import gate
from tests.support.java import JAVA, run_tool
from tests.support.launchers.kafka import PLAIN_MODULE, classpath
from tests.support.processes import HOST, eventually

SALT, SALTED = b"a salt to hide", b"a salted password to hide as well"[:32]
CREDENTIAL = {"name": "unused", "mechanism": 1}
RATE = {"key": "producer_byte_rate", "value": 1000.0}
CHANGES = {
    "CreateAcls": {"creations": [UNUSED_ACL]},
    "AlterUserScramCredentials": {
        "upsertions": [{**CREDENTIAL, "iterations": 4096, "salt": SALT, "salted_password": SALTED}]
    },
    "AlterClientQuotas": {"entries": [{"entity": [UNUSED_USER], "ops": [RATE]}]},
}
REMOVALS = {
    "DeleteAcls": {"filters": [acl_filter(user="unused")]},
    "AlterUserScramCredentials": {"deletions": [CREDENTIAL]},
    "AlterClientQuotas": {
        "entries": [{"entity": [UNUSED_USER], "ops": [{**RATE, "remove": True}]}]
    },
}
QUESTIONS = {
    "DescribeAcls": acl_filter(user="unused"),
    "DescribeUserScramCredentials": {"users": [{"name": "unused"}]},
    "DescribeClientQuotas": {"components": [{"entity_type": "user", "match": "unused"}]},
}
VERSIONS = {"AlterUserScramCredentials": 0, "DescribeUserScramCredentials": 0}
RULES = [{"users": "alice", "allow": "all", "cluster": "*"}]


def ask(wire, api, fields):
    return wire.ask(api, VERSIONS.get(api, 1), **fields)


def exchange(harness, api, user="alice", **fields):
    connection = FilteredConnection(harness, harness.session(user))
    sent, back = connection.exchange(frame(api, VERSIONS.get(api, 1), **fields))
    assert sent is None
    return back


def outcome(response):
    """Of the only entry of a change, or of a question as a whole."""
    if "error_code" in response.fields:
        return response
    (name,) = response.fields.keys() & {"results", "filter_results", "entries"}
    (entry,) = getattr(response, name)
    return entry


@pytest.mark.parametrize(("api", "fields"), [*CHANGES.items(), *REMOVALS.items()])
def test_no_change_is_made_with_a_shared_account(api, fields):
    harness = kafka_harness([], users={"alice": {"password": "alice-pw", "super": True}})
    result = outcome(exchange(harness, api, **fields))
    advice = {"Acls": "`mqgate rule`", "ials": "`mqgate user`", "otas": "`quotas`"}[api[-4:]]
    assert result.error_code == 44
    assert advice in result.error_message
    assert "login: client" in harness.events("denied")[0]["reason"]
    assert not harness.events("changed")


@pytest.mark.parametrize(
    ("api", "fields"), [*CHANGES.items(), *REMOVALS.items(), *QUESTIONS.items()]
)
def test_a_reload_to_login_client_passes_nothing_on_a_connection_with_an_account(api, fields):
    harness = kafka_harness(RULES, listener={"mode": "observe"})
    connection = FilteredConnection(harness, harness.session("alice"))
    upstream = harness.listener["upstream"] | {"login": "client"}
    reloaded = kafka_harness(RULES, listener={"mode": "observe", "upstream": upstream})
    harness.context.snapshot = reloaded.context.snapshot
    harness.context.listener = reloaded.context.listener
    assert connection.filter.session.listener.relays_logins
    sent, _ = connection.exchange(frame(api, VERSIONS.get(api, 1), **fields))
    assert sent is None


def test_an_observed_user_is_not_shown_mqgates_files():
    rules = [{"users": "alice", "allow": "read", "topic": "a"}]
    harness = kafka_harness(rules, listener={"mode": "observe"})
    back = exchange(harness, "DescribeAcls", **acl_filter(user=None))
    assert (back.error_code, back.resources) == (0, [])


def test_scram_credentials_are_those_of_the_users_file():
    verifier = ScramVerifier.derive("SCRAM-SHA-512", b"pw", iterations=5000).text
    users = {"alice": {"password": "alice-pw"}, "bob": {"password_hash": verifier}, "certified": {}}
    results = exchange(kafka_harness(RULES, users=users), "DescribeUserScramCredentials").results
    assert {
        each.user: [(it.mechanism, it.iterations) for it in each.credential_infos]
        for each in results
    } == {"alice": [(1, 4096), (2, 4096)], "bob": [(2, 5000)]}


def test_quotas_are_those_of_the_rules_file():
    quotas = [
        {"users": "*", "bytes_in": "1000B/s", "messages_in": "5/s"},
        {"groups": "team", "bytes_out": "2000B/s"},
    ]
    users = {"alice": {"password": "alice-pw"}, "bob": {"groups": ["team"]}}
    harness = kafka_harness(yaml.dump({"rules": RULES, "quotas": quotas}), users=users)

    def shown(*components, strict=False):
        back = exchange(harness, "DescribeClientQuotas", components=components, strict=strict)
        return {
            each.entity[0].entity_name: {it.key: it.value for it in each.values}
            for each in back.entries
        }

    default, bob = {None: {"producer_byte_rate": 1000}}, {"bob": {"consumer_byte_rate": 2000}}
    user = {"entity_type": "user", "match": None}
    assert shown() == shown({**user, "match_type": 2}, strict=True) == default | bob
    assert shown({**user, "match_type": 1}) == default
    assert shown({**user, "match": "bob"}) == bob
    assert shown(strict=True) == shown({**user, "match": "*"}) == {}
    assert shown({"entity_type": "client-id", "match_type": 2, "match": None}) == {}


def test_kafka_acls_lists_the_rules(shared_gate, tmp_path):
    (settings := tmp_path / "client.properties").write_text(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
        f'sasl.jaas.config={PLAIN_MODULE} required username="admin" password="admin-pw";\n'
    )
    tool = [*JAVA, "-cp", classpath(), "org.apache.kafka.tools.AclCommand", "--list"]
    where = ["--bootstrap-server", f"{HOST}:{shared_gate.port}", "--command-config", settings]
    listing = run_tool([*tool, *where, "--topic", "ok-1", "--resource-pattern-type", "match"])
    assert "resourceType=TOPIC, name=ok-, patternType=PREFIXED" in listing
    assert "(principal=User:alice, host=*, operation=ALL, permissionType=ALLOW)" in listing
    assert "GROUP" not in listing


def test_with_the_clients_own_login_they_pass_under_a_right_on_the_cluster(
    broker, direct, tmp_path
):
    """The broker lets `mqgate` do all this, and `nobody` none of it."""
    upstream = {"address": broker.nodes[0].sasl_address, "login": "client"}
    listeners = [{"protocol": "kafka", "name": it, "upstream": upstream} for it in ("open", "shut")]
    rules = [{"users": "*", "allow": "all", **EVERY_KIND, "listeners": "open"}]

    def state(wire):
        return [comparable(ask(wire, *question)) for question in QUESTIONS.items()]

    before = state(direct)
    with gate(tmp_path, listeners, {}, rules) as running:
        for way, user in (("shut", "mqgate"), ("open", "nobody")):
            with Wire(running.ports[way], user) as wire:
                for request in (*CHANGES.items(), *REMOVALS.items(), *QUESTIONS.items()):
                    assert outcome(ask(wire, *request)).error_code == 31
        assert state(direct) == before
        with Wire(running.ports["open"], "mqgate") as wire:
            for request in CHANGES.items():
                assert outcome(ask(wire, *request)).error_code == 0
            eventually(
                lambda: all(new != old for new, old in zip(state(direct), before, strict=True))
            )
            assert state(wire) == state(direct)
            for request in REMOVALS.items():
                assert outcome(ask(wire, *request)).error_code == 0
            eventually(lambda: state(wire) == before)

        def changes():
            return [each for each in running.events("changed") if each["user"] == "mqgate"]

        eventually(lambda: len(changes()) >= 5)
        subjects = [
            (it["change"], it.get("acl") or it.get("scram_user") or it["quota_of"])
            for it in changes()
        ]
        assert subjects[:5] == [
            ("create", "allow User:unused read on literal topic unused from *"),
            ("alter", "unused"),
            ("alter", "user=unused"),
            ("delete", "any User:unused any on any any any from any"),
            ("delete", "unused"),
        ]
        log = json.dumps(changes())
        assert "to hide" not in log
        assert base64.b64encode(SALT).decode() not in log
