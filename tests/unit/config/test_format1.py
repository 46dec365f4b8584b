"""The files of 0.1.0 open in every later release. That release's own commands wrote format1/.

Each spelling that is now refused has its upgrade step here or in test_mistakes.py.
"""

import shutil
from pathlib import Path

import pytest

from mqgate.addresses import parse_ip
from mqgate.config import load
from mqgate.diagnostics import ConfigError
from mqgate.editing.users import matching_credential
from mqgate.policy import Request
from mqgate.runtime import rule_tests
from mqgate.runtime.explain import AccessQuery, evaluate

FORMAT_1 = Path(__file__).with_name("format1")


@pytest.fixture(scope="module")
def snapshot():
    return load(FORMAT_1 / "mqgate.yaml")


def test_every_user_opens_whole(snapshot):
    users = snapshot.users.users
    assert users.keys() == {"app", "billing", "carl", "guest", "root", "CN=dora,O=Shop", "gone"}
    passwords = {"app": ["app-pw"], "billing": ["billing-old", "billing-new"], "carl": ["carl-pw"]}
    for name, texts in passwords.items():
        assert all(matching_credential(users[name], text.encode()) for text in texts)
    assert (users["root"].super, users["billing"].impersonator, users["gone"].disabled) == (
        True,
    ) * 3
    assert users["carl"].groups == {"contractors, emea", "apps"}


@pytest.mark.parametrize(
    ("user", "asked", "address", "allowed"),
    [
        ("app", Request("read", "queue", "app.pay.june"), "10.0.0.1", True),
        ("carl", Request("read", "queue", "app.orders"), "10.0.0.1", True),
        ("carl", Request("read", "queue", "app.pay.june"), "10.0.0.1", False),
        ("billing", Request("read", "exchange", "amq.topic", "shop", "app.#"), "10.0.0.1", True),
        ("billing", Request("read", "queue", "app.orders"), "192.168.0.1", False),
        ("CN=dora,O=Shop", Request("read", "queue", "audit-1"), "10.0.0.1", True),
        ("CN=dora,O=Shop", Request("read", "queue", "audit-1"), "10.9.0.1", False),
        ("guest", Request("read", "queue", "inbox.guest.a"), "127.0.0.1", True),
        ("guest", Request("read", "queue", "inbox.guest.a"), "10.0.0.1", False),
    ],
)
def test_every_rule_still_decides(snapshot, user, asked, address, allowed):
    assert (
        evaluate(snapshot, AccessQuery(user, asked, parse_ip(address))).decision.allowed is allowed
    )


def test_its_tests_pass(snapshot):
    assert snapshot.tests
    assert not list(rule_tests.failures(snapshot))


@pytest.mark.parametrize(
    ("step", "observed"),
    [("mode: record", False), ('mode: observe\n    observe_users: "*"', True)],
)
def test_the_upgrade_of_observe_mode(tmp_path, step, observed):
    config = shutil.copytree(FORMAT_1, tmp_path / "gate") / "mqgate.yaml"
    text = config.read_text().replace("# mode: observe", "mode: observe")
    config.write_text(text)
    with pytest.raises(ConfigError) as refused:
        load(config)
    assert f"`{step.splitlines()[-1].strip()}`" in str(refused.value)
    config.write_text(text.replace("mode: observe", step))
    assert load(config).listeners["amqp"].observes("app", frozenset()) is observed
