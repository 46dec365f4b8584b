import os
import pty
import stat
import subprocess

import pytest

from mqgate.config import load
from tests.support.gate import MQGATE
from tests.support.launchers.rabbitmq import password_hash
from tests.system.adoption.commands import AMQP, ROCKETMQ, ConfigFiles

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
def files(tmp_path):
    return ConfigFiles(tmp_path, USERS)


def test_a_new_user_is_stored_as_hashes_after_the_untouched_rest(files):
    files.edit("user", "add", "alice", "--group", "a", "--from", "10.0.0.0/8", password="s3cret\n")
    text = files.users.read_text()
    assert text.startswith(USERS)
    assert "s3cret" not in text
    assert files.accepts("alice", "s3cret")
    assert not files.accepts("alice", "s3cret ")
    assert files.accepts("bob", "0123")
    assert files.listed("user", "show", "alice") == {
        "name": "alice",
        "groups": ["a"],
        "password": ["SCRAM-SHA-256", "SCRAM-SHA-512"],
        "rotating": False,
        "from": ["10.0.0.0/8"],
        "disabled": False,
        "super": False,
        "impersonator": False,
        "defined_at": f"{files.users}:8",
    }


@pytest.mark.parametrize("name", ["no", "007", "null", "a: b", "#x", "zoë", 'q"\\', "{a}", " x"])
def test_names_and_passwords_stay_text(files, name):
    files.edit("user", "add", name, "--recoverable", "--group", name.strip(), password=name)
    assert files.accepts(name, name)
    assert files.listed("user", "groups", name) == [name.strip()]
    files.edit("user", "remove", name)
    assert files.users.read_text() == USERS


def test_a_password_from_windows_is_the_same_password(files):
    files.edit("user", "passwd", "bob", password=b"\xef\xbb\xbfnew\r\n")
    assert files.accepts("bob", "new")
    assert not files.accepts("bob", "0123")


def test_a_generated_password_is_shown_once(files):
    password = files.edit("user", "add", "alice", "--generate").stdout.split()[-1]
    assert files.accepts("alice", password)
    assert password not in files.users.read_text()


def test_a_terminal_is_asked_twice_without_echo(files):
    ours, theirs = pty.openpty()
    argv = [MQGATE, "user", "add", "alice", "--config", files.config]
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
    assert files.accepts("alice", "typed")


def test_rocketmq_users_get_a_recoverable_password(files):
    files.name_files(listeners=[ROCKETMQ])
    files.edit("user", "add", "alice", password="pw")
    assert files.listed("user", "show", "alice")["password"] == ["recoverable"]
    files.name_files(listeners=[ROCKETMQ, AMQP])
    files.edit("user", "passwd", "alice", password="pw2")
    assert files.listed("user", "show", "alice")["password"] == ["recoverable"]
    assert "--recoverable" in files.edit("user", "add", "dan", password="pw").stderr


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
    files = ConfigFiles(tmp_path, f"users:\n  al: {entry or '{}'}\n")
    if entry is None:
        files.edit("user", "passwd", "al", password="old")
    before = load(files.config).users.users["al"].credentials
    assert "the same" in files.refused("user", "rotate", "al", password="old")
    files.edit("user", "rotate", "al", password="new")
    # Connections are kept for as long as their very credential is listed.
    assert tuple(load(files.config).users.users["al"].old_credentials) == before
    assert "old password" in files.edit("user", "verify", "al", password="old").stdout
    assert files.edit("user", "verify", "al", password="new").stdout == "accepted\n"
    assert "--retire" in files.refused("user", "rotate", "al", password="newer")
    files.edit("user", "rotate", "al", "--retire")
    assert (files.accepts("al", "old"), files.accepts("al", "new")) == (False, True)
    assert "no old password" in files.refused("user", "rotate", "al", "--retire")


def test_disable_enable_and_clear(files):
    files.edit("user", "disable", "bob")
    assert not files.accepts("bob", "0123")
    assert "disabled" in files.edit("user", "list").stdout
    files.edit("user", "enable", "bob")
    assert files.users.read_text() == USERS
    files.edit("user", "clear-password", "bob")
    assert files.users.read_text() == USERS.replace("password: 0123, ", "")


def test_groups_and_flags(files):
    files.edit("user", "groups", "carol", "--add", "qa", "--add", "ops", "--remove", "dev")
    assert files.users.read_text() == USERS.replace("dev", "qa")
    assert [each["name"] for each in files.listed("user", "list", "--group", "qa")] == ["carol"]
    files.edit("user", "set", "carol", "--super", "--from", "::1")
    about = files.listed("user", "show", "carol")
    assert (about["super"], about["from"]) == (True, ["::1/128"])
    files.edit("user", "set", "carol", "--no-super", "--from-anywhere")
    assert files.users.read_text() == USERS.replace("dev", "qa")


def test_no_listing_shows_a_password(files):
    for words in (["list"], ["list", "--json"], ["show", "bob"], ["show", "bob", "--json"]):
        shown = files.edit("user", *words).output.replace(str(files.folder), "")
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
def test_bad_input_changes_nothing(files, words, password, cause):
    assert cause in files.refused("user", *words, password=password)


def test_an_edit_that_would_break_the_set_is_refused(files):
    files.name_files(listeners=[AMQP.replace("{name", "{anonymous: carol, name")])
    assert "there is no user 'carol'" in files.refused("user", "remove", "carol")


def test_a_failing_test_does_not_stop_a_lock_out(files):
    files.rules.write_text(
        "rules: []\ntests: [{user: bob, action: connect, vhost: /, expect: deny}]"
    )
    assert "rules.yaml:2" in files.edit("user", "remove", "bob").stderr
    assert "bob" not in files.users.read_text()


@pytest.mark.slow  # only root can give a file away
def test_the_file_keeps_its_link_owner_and_mode(files):
    real = files.folder / "store" / "real.yaml"
    real.parent.mkdir()
    files.users.rename(real)
    files.users.symlink_to(real)
    os.chown(real, 1234, 5678)
    real.chmod(0o640)
    before = real.stat()
    files.edit("user", "disable", "bob")
    after = real.stat()
    assert files.users.is_symlink()
    assert (after.st_uid, after.st_gid, after.st_mode) == (1234, 5678, before.st_mode)
    assert after.st_ino != before.st_ino
    assert os.listdir(real.parent) == ["real.yaml"]


def test_new_files_are_private(files):
    folder = files.folder / "people"
    folder.mkdir()
    files.name_files(users="people")
    files.edit("user", "add", "a", password="pw")
    files.edit("user", "add", "b", "--file", folder / "team.json", password="pw")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == {"users.yaml": 0o600, "team.json": 0o600}
    assert "give --file" in files.refused("user", "add", "c", password="pw")
    files.edit("user", "disable", "b")
    assert '"disabled": true' in (folder / "team.json").read_text()


def test_edits_at_once_lose_nothing(files):
    files.users.write_text(f"{USERS}rules: []\n")
    files.name_files(rules="users.yaml")
    names = [f"u{number}" for number in range(4)]
    commands = [["user", "add", name, "--no-password"] for name in names]
    commands += [["rule", "add", "--user", name, "--deny", "connect"] for name in names]
    processes = [subprocess.Popen([MQGATE, *each, "--config", files.config]) for each in commands]
    assert [process.wait() for process in processes] == [0] * 8
    assert [each["name"] for each in files.listed("user", "list")] == ["bob", "carol", *names]
    assert sorted(each["users"][0] for each in files.listed("rule", "list")) == names
