"""An edit that only takes away always works. Any other waits until the files are mended."""

import shlex

import pytest

from tests.system.adoption.commands import ConfigFiles, run

USERS = """\
users:
  alice: {password: [new, old], groups: [readers], super: true}
  bob: {password: {file: bob.txt}}
"""
RULES = """\
rules:
  - {name: open, groups: readers, allow: read, queue: "t.*"}
  - {name: shut, users: bob, deny: read, queue: t.secret}
"""
BREAKAGES = {
    "another file": lambda files: (files.folder / "other.yaml").write_text("rules: [{alow: x}]"),
    "a missing file": lambda files: (files.folder / "other.yaml").unlink(),
    "another user's password": lambda files: (files.folder / "bob.txt").unlink(),
    "a rule in the same file": lambda files: files.rules.write_text(
        RULES.replace("rules:\n", "rules:\n  - {alow: x}\n")
    ),
    "the settings": lambda files: files.config.write_text(
        files.config.read_text() + "workers: x\n"
    ),
}


@pytest.fixture
def files(tmp_path):
    files = ConfigFiles(tmp_path, USERS, RULES)
    (tmp_path / "bob.txt").write_text("bob-pw")
    (tmp_path / "other.yaml").write_text("rules: []")
    files.name_files(rules="[rules.yaml, other.yaml]")
    return files


def words(files, command):
    return shlex.split(command.replace("RULES", str(files.rules)))


@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.parametrize(
    "command",
    [
        "user disable alice",
        "user remove alice",
        "user remove bob",
        "user clear-password alice",
        "user rotate alice --retire",
        "user groups alice --remove readers",
        "user set alice --no-super",
        "user set alice --from 10.0.0.0/8",
        "rule add --file RULES --user alice --deny read --queue t.a",
        "rule remove --name open",
    ],
)
def test_taking_away_works(files, breakage, command):
    BREAKAGES[breakage](files)
    before = files.contents()
    said = files.edit(*words(files, command)).stderr
    assert files.contents() != before
    mended = (command, breakage) == ("user remove bob", "another user's password")
    assert ("grants nothing new" in said) is not mended


@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.parametrize(
    "command",
    [
        "user add carl --generate",
        "user groups alice --add ops",
        "user set alice --impersonator",
        "rule add --file RULES --user alice --allow read --queue q",
        "rule remove --name shut",
    ],
)
def test_granting_waits(files, breakage, command):
    BREAKAGES[breakage](files)
    assert ".yaml:" in files.refused(*words(files, command))


def test_a_deny_can_be_added_to_the_very_file_that_has_a_typo(files):
    files.rules.write_text(RULES + "  - {alow: x}\n")
    said = files.edit(*words(files, "rule add --file RULES --user alice --deny read --queue t.a"))
    assert f"added {files.rules}:5" in said.stdout
    files.edit("rule", "remove", "--name", "open")
    assert "name: open" not in files.rules.read_text()


def test_a_deny_with_a_mistake_is_not_saved(files):
    command = words(files, "rule add --file RULES --group Readers --deny read --queue t.a")
    assert "did you mean `groups: readers`?" in files.refused(*command)
    assert "groups: {literal: Readers}" in files.edit(*command, "--literal").stdout
    files.edit("rule", "remove", "--group", "Readers", "--denies")
    assert files.rules.read_text() == RULES


@pytest.mark.parametrize("command", ["disable", "remove"])
def test_a_user_whose_own_entry_has_a_typo_can_be_shut_out(files, command):
    files.users.write_text(USERS + "  carl: {grups: x}\n")
    files.edit("user", command, "carl")
    assert files.users.read_text() in (USERS, USERS + "  carl: {grups: x, disabled: true}\n")


def test_a_new_group_must_not_pass_for_a_denied_one(files):
    files.rules.write_text(RULES + "  - {groups: readers, deny: read, queue: t.a}\n")
    assert "but not for 'Readers'" in files.refused("user", "groups", "bob", "--add", "Readers")


def test_a_list_is_not_taken_for_one_group(files):
    said = files.refused("user", "add", "carl", "--no-password", "--group", "contractors, emea")
    assert "--group contractors --group emea" in said
    assert "--add a --add b" in files.refused("user", "groups", "bob", "--add", "a,b")
    files.edit("user", "groups", "bob", "--add", "cn=ops,dc=example")


@pytest.mark.parametrize("command", ["user remove carl", "user groups carl --remove reader"])
def test_removing_the_last_member_of_a_denied_group_does_not_stop_the_next_start(files, command):
    files.users.write_text(USERS + "  carl: {groups: [reader]}\n")
    files.rules.write_text(RULES + "  - {groups: [reader, x], deny: read, queue: t.a}  # why\n")
    assert "{literal: reader}" in files.edit(*command.split()).stdout
    assert files.rules.read_text().endswith(
        "[{literal: reader}, x], deny: read, queue: t.a}  # why\n"
    )
    run("check", files.config)


def test_a_grant_that_would_stop_the_next_start_is_refused(files):
    files.rules.write_text(RULES + "tests: [{user: bob, action: read, queue: t.a, expect: deny}]\n")
    assert "expected deny" in files.refused("user", "groups", "bob", "--add", "readers")
