"""Files as people really save and type them."""

import pickle
import re

import pytest

from mqgate.addresses import parse_ip
from mqgate.config import load
from tests.unit.config.test_faults import RULES, SETTINGS, USERS, added, changed, loaded


def upper_case_keywords(text):
    text = re.sub(r"\b(?!alice)(\w+):(?=\s)", lambda key: key[0].upper(), text)
    return text.replace("amqp", "AMQP").replace("read", "Read")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.rstrip(),
        lambda text: text + "\n\n---\n",
        upper_case_keywords,
    ],
)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, save):
    clean = loaded(tmp_path)
    other = loaded(tmp_path, save(SETTINGS), save(USERS), save(RULES))
    assert other.settings == clean.settings
    assert other.users.users == clean.users.users
    assert other.policy.rules == clean.policy.rules


def test_names_and_passwords_are_text_as_typed(tmp_path):
    users = "users:\n  no: {password: [0123, 1e3, on, 'null'], from: 2001:0:0:0:0:0:0:1}\n"
    user = loaded(tmp_path, users=users).users.users["no"]
    assert user.passwords == [b"0123", b"1e3", b"on", b"null"]
    assert parse_ip("2001::1") in user.networks[0]


def test_secrets_come_from_files_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "from the environment")
    files = {
        "team/users": "users: {a: {password: [{file: .secret.yaml}, {env: SECRET}]}}",
        "team/.secret": "\ufeff from a file \r\n",
    }
    snapshot = loaded(tmp_path, **changed("users.yaml", "team"), **files)
    assert snapshot.users.users["a"].passwords == [b" from a file ", b"from the environment"]


def test_one_file_may_hold_users_and_rules(tmp_path):
    settings = SETTINGS.replace("users.yaml", "both.yaml").replace("rules.yaml", "both.yaml")
    snapshot = loaded(tmp_path, settings, both=USERS + RULES)
    assert list(snapshot.users.users) == ["alice"]
    assert len(snapshot.policy.rules) == 1


def test_a_folder_is_read_whole_but_for_drafts(tmp_path):
    files = {"all/a": RULES, "all/deeper/b": RULES, "all/.draft": "["}
    loaded(tmp_path, **changed("rules.yaml", "all/"), **files)
    (tmp_path / "all" / "a.yaml~").write_text("[")
    assert len(load(tmp_path / "mqgate.yaml").policy.rules) == 2


@pytest.mark.parametrize(
    ("address", "admitted"),
    [
        ("10.1.0.1", True),
        ("::ffff:10.1.0.1", True),
        ("10.9.0.1", False),
        ("::ffff:10.9.0.1", False),
        ("11.0.0.1", False),
        ("fd00::1%eth0", True),
        ("fe00::1", False),
    ],
)
def test_deny_from_wins_over_allow_from(tmp_path, address, admitted):
    lists = "    allow_from: [10.0.0.0/8, 'fd00::/8']\n    deny_from: '::ffff:10.9.0.0/112'\n"
    listener = loaded(tmp_path, **added(lists)).listeners["rabbit"]
    assert listener.admits(parse_ip(address)) == admitted


def test_a_snapshot_shows_no_secret_and_travels_whole(tmp_path):
    snapshot = loaded(tmp_path)
    assert "hunter2" not in repr((snapshot, snapshot.users.users))
    copy = pickle.loads(pickle.dumps(snapshot))
    assert (copy.settings, copy.users.users) == (snapshot.settings, snapshot.users.users)
