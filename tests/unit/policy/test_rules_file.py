import codecs
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from mqgate.addresses import parse_ip
from mqgate.config.document import Document
from mqgate.config.rules_file import FILE_MODEL, read_rules
from mqgate.diagnostics import ConfigError, Origin
from mqgate.policy import Pattern, Policy, Request
from tests.unit.policy.helpers import read, who

EXAMPLE = """\
brokers: rabbitmq
vhost: shop
rules:
  - name: orders-team
    groups: orders
    allow: [read, write, create, bind]
    queue: ["orders.*", {regex: "audit-[0-9]+"}]
  - {groups: contractors, deny: connect, not_from: 10.1.0.0/16}
tests:
  - {user: alice, from: 10.1.2.3, action: write, queue: orders.eu, expect: allow}
  - {user: eve, groups: contractors, vhost: /, action: connect, expect: deny}
"""
VALID = "users: a, allow: read, queue: q"


def faults(text):
    with pytest.raises(ConfigError) as caught:
        read(text)
    return [(fault.origin.line, fault.cause) for fault in caught.value.faults]


def test_rules_and_tests_take_the_files_narrowing():
    file = read(EXAMPLE)
    assert [rule.label for rule in file.rules] == ["rules.yaml:4 (orders-team)", "rules.yaml:8"]
    assert {(each.brokers, each.vhosts) for each in file.rules} == {
        (("rabbitmq",), (Pattern("shop"),))
    }
    write, connect = file.tests
    assert write.origin == Origin("rules.yaml", 10)
    assert write.request == Request("write", "queue", "orders.eu", "shop")
    assert (write.address, write.groups, write.expect) == (parse_ip("10.1.2.3"), None, True)
    assert write.brokers == ("rabbitmq",)
    assert connect.request == Request("connect", "", "", "/")
    assert (connect.address, connect.groups, connect.expect) == (None, {"contractors"}, False)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + EXAMPLE.encode(),
        EXAMPLE.replace("\n", "\r\n").encode(),
        EXAMPLE.encode("utf-16"),
        re.sub("allow|write|regex|rules|connect", lambda word: word[0].upper(), EXAMPLE).encode(),
        (EXAMPLE + "users: {alice: {password: x}}").encode(),
    ],
    ids=["BOM", "CRLF", "UTF-16", "upper case", "with users"],
)
def test_the_same_file_saved_another_way(content):
    assert read_rules(Document.parse("rules.yaml", content)) == read(EXAMPLE)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("allow: read, queue: q", "needs users or groups"),
        ("groups: '*', allow: read, queue: q", 'users: "*" is everyone'),
        ("users: a, queue: q", "needs allow or deny"),
        (f"{VALID}, deny: write", "not both"),
        ("users: a, allow: raed, queue: q", "did you mean 'read'?"),
        ("users: a, allow: read, qeue: q", "did you mean 'queue'?"),
        ("users: a, deny: all", "names no resource"),
        ("users: a, allow: purge, topic: t", "'purge' does not fit topic"),
        ("users: a, allow: write, consumer_group: g", "does not fit consumer_group"),
        ("users: a, allow: cluster-action, resource: '*'", "does not fit resource"),
        ("users: a, deny: [connect, read], queue: q", "connect takes no resource"),
        ("users: a, deny: connect, routing_key: k", "connect takes no resource"),
        ("users: a, allow: alter, cluster: main", "the cluster has no name"),
        ("users: a, allow: alter, cluster: false", "the cluster has no name"),
        ("users: [], allow: read, queue: q", "the list is empty"),
        ("users: a, allow: read, queue: []", "the list is empty"),
        *(
            (f"{VALID}, {key}: {empty}", f"{key}: ")
            for key in ("from", "not_from", "brokers", "listeners", "vhost", "routing_key")
            for empty in ("[]", "''")
        ),
        (f"{VALID}, vhost: ", "a value is missing"),
        (f"{VALID}, priority: high", "expected a whole number"),
        (f"{VALID}, from: 10.1.2.3/8", "host bits"),
        (f"{VALID}, routing_key: 'a.#'", "write '>'"),
        (f"{VALID}, topic: a.>.b", "before its last word"),
        (f"{VALID}, topic: '${{username}}.*'", "the only one is ${user}"),
        (f"{VALID}, topic: {{regex: '${{User}}.*'}}", "the only one is ${user}"),
        (f"{VALID}, topic: {{regex: '(a'}}", "not a valid regex"),
        (f"{VALID}, topic: {{regex: '{'(' * 5000}'}}", "not a valid regex"),
        (f"{VALID}, topic: {{regex: '((ab){{1000}}){{1000}}'}}", "more than 100,000 items"),
        (f"{VALID}, topic: {{regex: '{'(' * 30}a{')+' * 30}'}}", "more than 100,000 items"),
        (f"{VALID}, topic: {'a*' * 40_000}", "at most 65,536 characters"),
        (f"{VALID}, topic: {{regexp: a}}", "did you mean 'regex'?"),
        (f"{VALID}, topic: {{regex: a, literal: b}}", "expected a pattern"),
        (f"{VALID}, topic: {{regex: [a, b]}}", "expected a pattern"),
    ],
    ids=lambda text: text[:70],
)
def test_a_faulty_rule(rule, words):
    [(line, cause)] = faults(f"rules:\n- {{{VALID}}}\n- {{{rule}}}")
    assert line == 3
    assert words in cause


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("action: read, queue: q", "'expect' is missing"),
        ("action: read, queue: q, expect: yes", "expected one of allow, deny"),
        ("action: read, expect: deny", "exactly one of"),
        ("action: read, queue: q, topic: t, expect: deny", "exactly one of"),
        ("action: all, queue: q, expect: deny", "expected one of"),
        ("action: alter, queue: q, expect: deny", "does not fit queue"),
        ("action: connect, queue: q, expect: deny", "takes no resource"),
        ("action: connect, from: 10.0.0.0/8, expect: deny", "not an IP address"),
    ],
)
def test_a_faulty_test(test, words):
    [(line, cause)] = faults(f"tests:\n- {{user: a, {test}}}")
    assert line == 2
    assert words in cause


def test_every_fault_is_reported_at_its_own_line():
    text = """\
rules:
  - users: a
    allow:
      - read
      - alter
    queue: q
  - users: a
    deny: read
    form: 10.0.0.0/8
    queue:
      - fine
      - a.#
test: []
"""
    assert [line for line, _ in faults(text)] == [5, 9, 12, 13]


@pytest.mark.parametrize(
    ("top", "own", "narrows"),
    [
        ("brokers: [a, b]", "brokers: a", True),
        ("brokers: '*'", "brokers: a", True),
        ("brokers: a", "brokers: '*'", False),
        ("listeners: a", "listeners: [a, b]", False),
        ("vhost: 'team-*'", "vhost: [team-a, 'team-b*']", True),
        ("vhost: 'team-*'", "vhost: 'team*'", False),
        ("vhost: shop", "vhost: /", False),
    ],
)
def test_a_rule_may_only_narrow_its_file(top, own, narrows):
    text = f"{top}\nrules:\n- {{{VALID}, {own}}}"
    if narrows:
        assert read(text).rules == read(text.replace(top, "")).rules
    else:
        [(line, cause)] = faults(text)
        assert line == 3
        assert "can only narrow" in cause


def test_no_rules_must_be_said():
    assert read("rules: []").rules == read("users: {}").rules == []
    assert "'rules' is missing" in faults("brokers: kafka")[0][1]


def test_the_schema_takes_the_example_and_refuses_a_misspelling():
    validator = jsonschema.Draft202012Validator(FILE_MODEL.model_json_schema())
    assert validator.is_valid(yaml.safe_load(EXAMPLE))
    assert not validator.is_valid(yaml.safe_load(EXAMPLE.replace("bind", "bnid")))


def test_the_examples_in_the_reference_pass_their_own_tests():
    page = (Path(__file__).parents[3] / "docs/reference/rules.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 3
    for file in map(read, examples):
        assert file.tests
        for test in file.tests:
            subject = who(test.user, test.groups or ())._replace(address=test.address)
            assert Policy(file.rules).decide(subject, test.request).allowed is test.expect, test
