import os
import pty
import stat
import subprocess

import pytest

from mqgate.config import load
from tests.support.gate import MQGATE
from tests.support.launchers.rabbitmq import password_hash
from tests.system.adoption.commands import AMQP, ROCKETMQ, Site

USERS = """\
# Who may log in.
Users:
  bob: {password: 0123, groups: [no]}   # left as typed
  carol:
    Groups:
      - ops   # since May
      - dev
"""


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, USERS)


def test_a_new_user_is_stored_as_hashes_after_the_untouched_rest(site):
    site.edit("user", "add", "alice", "--group", "a", "--from", "10.0.0.0/8", password="s3cret\n")
    text = site.users.read_text()
    assert text.startswith(USERS)
    assert "s3cret" not in text
    assert site.accepts("alice", "s3cret")
    assert not site.accepts("alice", "s3cret ")
    assert site.accepts("bob", "0123")
    assert site.listed("user", "show", "alice") == {
        "name": "alice",
        "groups": ["a"],
        "password": ["SCRAM-SHA-256", "SCRAM-SHA-512"],
        "rotating": False,
        "from": ["10.0.0.0/8"],
        "disabled": False,
        "super": False,
        "impersonator": False,
        "defined_at": f"{site.users}:8",
    }


@pytest.mark.parametrize("name", ["no", "007", "null", "a: b", "#x", "zoë", 'q"\\', "{a}", " x"])
def test_names_and_passwords_stay_text(site, name):
    site.edit("user", "add", name, "--recoverable", "--group", name.strip(), password=name)
    assert site.accepts(name, name)
    assert site.listed("user", "groups", name) == [name.strip()]
    site.edit("user", "remove", name)
    assert site.users.read_text() == USERS


def test_a_password_from_windows_is_the_same_password(site):
    site.edit("user", "passwd", "bob", password=b"\xef\xbb\xbfnew\r\n")
    assert site.accepts("bob", "new")
    assert not site.accepts("bob", "0123")


def test_a_generated_password_is_shown_once(site):
    password = site.edit("user", "add", "alice", "--generate").stdout.split()[-1]
    assert site.accepts("alice", password)
    assert password not in site.users.read_text()


def test_a_terminal_is_asked_twice_without_echo(site):
    ours, theirs = pty.openpty()
    argv = [MQGATE, "user", "add", "alice", "--config", site.config]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(argv, start_new_session=True, **streams) as process:
        shown = b""
        for prompt, answer in ((b"Password:", b"typed\n"), (b"tion:", b"typed\n"), (b"added", b"")):
            while prompt not in shown:
                shown += os.read(ours, 1000)
            os.write(ours, answer)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    assert b"typed" not in shown
    assert site.accepts("alice", "typed")


def test_rocketmq_users_get_a_recoverable_password(site):
    site.name_files(listeners=[ROCKETMQ])
    site.edit("user", "add", "alice", password="pw")
    assert site.listed("user", "show", "alice")["password"] == ["recoverable"]
    site.name_files(listeners=[ROCKETMQ, AMQP])
    site.edit("user", "passwd", "alice", password="pw2")
    assert site.listed("user", "show", "alice")["password"] == ["recoverable"]
    assert "--recoverable" in site.edit("user", "add", "dan", password="pw").stderr


@pytest.mark.parametrize(
    "entry",
    [
        None,
        "{password: old}",
        "{password: {file: old.txt}}",
        f"{{password_hash: 'rabbitmq-sha256${password_hash('old')}'}}",
    ],
    ids=["hashed", "typed", "file", "imported"],
)
def test_rotation(tmp_path, entry):
    (tmp_path / "old.txt").write_text("old\n")
    site = Site(tmp_path, f"users:\n  al: {entry or '{}'}\n")
    if entry is None:
        site.edit("user", "passwd", "al", password="old")
    before = load(site.config).users.users["al"].credentials
    assert "the same" in site.refused("user", "rotate", "al", password="old")
    site.edit("user", "rotate", "al", password="new")
    # Connections are kept for as long as their very credential is listed.
    assert tuple(load(site.config).users.users["al"].old_credentials) == before
    assert "old password" in site.edit("user", "verify", "al", password="old").stdout
    assert site.edit("user", "verify", "al", password="new").stdout == "accepted\n"
    assert "--retire" in site.refused("user", "rotate", "al", password="newer")
    site.edit("user", "rotate", "al", "--retire")
    assert (site.accepts("al", "old"), site.accepts("al", "new")) == (False, True)
    assert "no old password" in site.refused("user", "rotate", "al", "--retire")


def test_disable_enable_and_clear(site):
    site.edit("user", "disable", "bob")
    assert not site.accepts("bob", "0123")
    assert "disabled" in site.edit("user", "list").stdout
    site.edit("user", "enable", "bob")
    assert site.users.read_text() == USERS
    site.edit("user", "clear-password", "bob")
    assert site.users.read_text() == USERS.replace("password: 0123, ", "")


def test_groups_and_flags(site):
    site.edit("user", "groups", "carol", "--add", "qa", "--add", "ops", "--remove", "dev")
    assert site.users.read_text() == USERS.replace("dev", "qa")
    assert [each["name"] for each in site.listed("user", "list", "--group", "qa")] == ["carol"]
    site.edit("user", "set", "carol", "--super", "--from", "::1")
    about = site.listed("user", "show", "carol")
    assert (about["super"], about["from"]) == (True, ["::1/128"])
    site.edit("user", "set", "carol", "--no-super", "--from-anywhere")
    assert site.users.read_text() == USERS.replace("dev", "qa")


def test_no_listing_shows_a_password(site):
    for words in (["list"], ["list", "--json"], ["show", "bob"], ["show", "bob", "--json"]):
        shown = site.edit("user", *words).output.replace(str(site.folder), "")
        assert "bob" in shown
        assert "0123" not in shown


@pytest.mark.parametrize(
    ("words", "password", "cause"),
    [
        (["add", "bob"], "pw", "already defined at"),
        (["add", "*"], "pw", "printable text"),
        (["add", "a\nb"], "pw", "printable text"),
        (["add", "a\udcff"], "pw", "UTF-8"),
        (["add", "x"], "", "one line"),
        (["add", "x"], "a\nb", "one line"),
        (["add", "x"], "a" * 5000, "one line"),
        (["add", "x"], b"\xff", "UTF-8"),
        (["add", "x"], None, "--password-stdin"),
        (["add", "x", "--password", "pw"], None, "No such option"),
        (["add", "x", "--from", "10.1.2.3/8"], "pw", "host bits"),
        (["add", "x", "--file", "elsewhere.yaml"], "pw", "would not read"),
        (["passwd", "bobb"], "pw", "did you mean 'bob'"),
        (["rotate", "carol"], "pw", "no password to rotate"),
        (["groups", "bob", "--add", "x", "--remove", "y"], None, "not in the group"),
        (["show", "nobody"], None, "no user"),
    ],
    ids=lambda value: str(value)[:20].encode(errors="replace").decode(),
)
def test_bad_input_changes_nothing(site, words, password, cause):
    assert cause in site.refused("user", *words, password=password)


def test_an_edit_that_would_break_the_set_is_refused(site):
    site.name_files(listeners=[AMQP.replace("{name", "{anonymous: carol, name")])
    assert "there is no user 'carol'" in site.refused("user", "remove", "carol")


def test_a_failing_test_does_not_stop_a_lock_out(site):
    site.rules.write_text(
        "rules: []\ntests: [{user: bob, action: connect, vhost: /, expect: deny}]"
    )
    assert "rules.yaml:2" in site.edit("user", "remove", "bob").stderr
    assert "bob" not in site.users.read_text()


def test_the_file_keeps_its_link_owner_and_mode(site):
    real = site.folder / "store" / "real.yaml"
    real.parent.mkdir()
    site.users.rename(real)
    site.users.symlink_to(real)
    os.chown(real, 1234, 5678)
    real.chmod(0o640)
    before = real.stat()
    site.edit("user", "disable", "bob")
    after = real.stat()
    assert site.users.is_symlink()
    assert (after.st_uid, after.st_gid, after.st_mode) == (1234, 5678, before.st_mode)
    assert after.st_ino != before.st_ino
    assert os.listdir(real.parent) == ["real.yaml"]


def test_new_files_are_private(site):
    folder = site.folder / "people"
    folder.mkdir()
    site.name_files(users="people")
    site.edit("user", "add", "a", password="pw")
    site.edit("user", "add", "b", "--file", folder / "team.json", password="pw")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == {"users.yaml": 0o600, "team.json": 0o600}
    assert "give --file" in site.refused("user", "add", "c", password="pw")
    site.edit("user", "disable", "b")
    assert '"disabled": true' in (folder / "team.json").read_text()


def test_edits_at_once_lose_nothing(site):
    site.users.write_text(f"{USERS}rules: []\n")
    site.name_files(rules="users.yaml")
    names = [f"u{number}" for number in range(4)]
    commands = [["user", "add", name, "--no-password"] for name in names]
    commands += [["rule", "add", "--user", name, "--deny", "connect"] for name in names]
    processes = [subprocess.Popen([MQGATE, *each, "--config", site.config]) for each in commands]
    assert [process.wait() for process in processes] == [0] * 8
    assert [each["name"] for each in site.listed("user", "list")] == ["bob", "carol", *names]
    assert sorted(each["users"][0] for each in site.listed("rule", "list")) == names
