import codecs
from pathlib import Path

import pytest

from mqgate.brokers.activemq.importer import convert
from mqgate.diagnostics import ConfigError
from tests.support.gate import mqgate, write_files
from tests.support.processes import ROOT

SECURED = Path(__file__).with_name("secured")
SIMPLE = """<simpleAuthenticationPlugin {}><users>
  <authenticationUser username="a" password="{}" groups="x, y"/>
</users></simpleAuthenticationPlugin>"""
LOGINS = SIMPLE.format("", "secret")
JAAS = "<jaasAuthenticationPlugin/>"
FROM_FILES = "org.apache.activemq.jaas.PropertiesLoginModule"
GUEST = "org.apache.activemq.jaas.GuestLoginModule"
XA = {"users": "*", "allow": ["write"], "transaction": "xa"}


@pytest.fixture
def run(tmp_path):
    def run(plugins, attributes="", **files):
        files = {name.replace("_", "."): text for name, text in files.items()}
        files["activemq.xml"] = f"<broker {attributes}><plugins>{plugins}</plugins></broker>"
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        imported = convert([tmp_path / name for name in files])
        assert all(rule.pop("brokers") == "activemq" for rule in imported.rules)
        assert "secret" not in str(imported.notes)
        return imported

    return run


def table(entries="", rest="<tempDestinationAuthorizationEntry/>", attributes=""):
    return (
        f"<authorizationPlugin><map><authorizationMap {attributes}><authorizationEntries>"
        f"{entries}</authorizationEntries>{rest}</authorizationMap></map></authorizationPlugin>"
    )


def test_the_simple_plugin_and_its_anonymous_user(run):
    plugin = SIMPLE.format('anonymousAccessAllowed="true" anonymousUser="a"', "0123")
    imported = run(plugin + table('<authorizationEntry queue="P.*" read="*"/>'))
    assert imported.users == {
        "a": {"password": "0123", "groups": ["x", "y"]},
        "a-anonymous": {"groups": ["anonymous"]},
    }
    assert imported.rules[0] == {"users": ["*", "a-anonymous"], "allow": ["read"], "queue": "P.+"}


@pytest.mark.parametrize(
    ("password", "user"),
    [
        ("${known}", {"password": "secret", "groups": ["x", "y"]}),
        ("${unknown}", None),
        ("#{bean.secret}", None),
        ("ENC(secret)", {"groups": ["x", "y"]}),
    ],
)
def test_a_password_that_cannot_be_known_is_never_taken_as_text(run, password, user):
    imported = run(SIMPLE.format("", password) + table(), credentials_properties="known=secret")
    assert imported.users.get("a") == user
    assert bool(imported.notes) == (password != "${known}")


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("A.*.B.&gt;", "A.+.B.>"),
        ("a*", {"literal": "a*"}),
        ("A.+.#", {"literal": "A.+.#"}),
        ("a*.*.&gt;", {"regex": r"a\*\.[^.]*(\..*)?"}),
        (" A, B ", ["A", "B"]),
    ],
)
def test_patterns_mean_what_they_did(run, name, pattern):
    rules = run(LOGINS + table(f'<authorizationEntry topic="{name}" admin="x"/>')).rules
    assert rules == [{"groups": ["x"], "allow": ["create", "delete"], "topic": pattern}, XA]


@pytest.mark.parametrize(
    "authorization",
    [
        table('<authorizationEntry queue="A.&gt;.B" read="x"/>'),
        table('<authorizationEntry queue="A" topic="A" read="x"/>'),
        table('<authorizationEntry queue="${q}" read="x"/>'),
        table('<authorizationEntry tempQueue="true" read="x"/>'),
        table('<authorizationEntry queue="A" read="x"/>', attributes='groupClass="my.Role"'),
        table('<bean class="my.Entry"/>'),
        table(rest="", attributes='tempDestinationAuthorizationEntry="#temp"'),
        "<authorizationPlugin><map><cachedLDAPAuthorizationMap/></map></authorizationPlugin>",
        '<bean class="my.Authorization"/>',
    ],
)
def test_what_is_not_understood_grants_nothing_and_is_named(run, authorization):
    imported = run(LOGINS + authorization)
    assert imported.rules in ([], [XA])
    assert imported.notes


def test_what_the_broker_left_open_stays_open(run):
    everybody = {"users": "*", "allow": ["read", "write", "create", "delete"], "temp": "*"}
    assert run(LOGINS + table(rest="")).rules == [everybody, XA]
    first, *reserved, last = run(LOGINS).rules
    assert (first, last) == ({**everybody, "queue": "*", "topic": "*"}, XA)
    assert [rule["allow"] for rule in reserved] == [["read"], ["write"], ["delete"]]


def test_reserved_names_are_spelt_out_as_far_as_the_source_granted_them(run):
    entries = (
        '<authorizationEntry queue="*.DLQ" read="x"/>'
        '<authorizationEntry topic="ActiveMQ.Advisory.*.Queue.A" read="y" admin="y"/>'
        '<authorizationEntry queue="ActiveMQ.Scheduler.*" write="y"/>'
    )
    rules = run(LOGINS + table(entries)).rules
    assert rules[1] == {"groups": ["x"], "allow": ["read"], "queue": "ActiveMQ.DLQ"}
    assert rules[3]["allow"] == ["read"]
    assert "ActiveMQ.Advisory.Expired.Queue.A" in rules[3]["topic"]
    assert all(name.endswith(".Queue.A") for name in rules[3]["topic"])
    assert rules[5]["queue"] == "ActiveMQ.Scheduler.Management"


def simple(*users):
    entries = "".join(f"<authenticationUser {user}/>" for user in users)
    return f"<simpleAuthenticationPlugin><users>{entries}</users></simpleAuthenticationPlugin>"


def test_an_entry_that_cannot_be_read_does_not_revive_the_one_that_it_replaces(run):
    users = simple('username="a" password="old" groups="x"', 'username="a" password="${new}"')
    assert run(users + table()).users == {}


def test_the_group_of_everybody_leaves_out_a_user_with_no_group(run):
    users = simple('username="a" password="p" groups="x"', 'username="b" password="p"')
    rules = run(users + table('<authorizationEntry queue="A" read="*"/>')).rules
    assert rules[0] == {"users": ["a"], "allow": ["read"], "queue": "A"}


def test_a_connectors_own_demands_are_kept_or_named(tmp_path):
    entry = table('<authorizationEntry queue="A" read="x" write="x"/>')
    (path := tmp_path / "activemq.xml").write_text(
        f"<broker><plugins>{LOGINS}{entry}</plugins><transportConnectors><transportConnector"
        ' name="ssl" uri="ssl://0.0.0.0:1?needClientAuth=true" messageAuthorizationPolicy="#p"/>'
        "</transportConnectors></broker>"
    )
    imported = convert([path])
    assert imported.rules[0]["allow"] == ["write"]
    assert any("client certificate" in note for note in imported.notes)


def test_a_group_in_utf_8_is_the_group_that_java_reads(run):
    files = {"users_properties": "a=secret", "groups_properties": "bü=a\nb\\u00e4=a"}
    assert run(JAAS, **files).users["a"]["groups"] == ["bÃ¼", "bä"]


def test_two_files_of_one_name_are_never_taken_for_each_other(run, tmp_path):
    modules = f"{FROM_FILES} sufficient; {FROM_FILES} required baseDir=other;"
    files = {"users_properties": "a=secret", "groups_properties": "x=a"}
    with pytest.raises(ConfigError, match="different files named users"):
        run(JAAS, login_config=f"activemq-domain {{ {modules} }};", **files)
    (tmp_path / "old").mkdir()
    (tmp_path / "old/users.properties").write_text("gone=secret")
    with pytest.raises(ConfigError, match="another file of this name"):
        convert(sorted(tmp_path.rglob("*.*")))


def test_a_default_entry_covers_everything_but_a_message_policy_withholds_read(run):
    default = '<defaultEntry><authorizationEntry read="x" write="x"/></defaultEntry>'
    plugins = LOGINS + table(rest=default + "<tempDestinationAuthorizationEntry/>")
    rule = {"groups": ["x"], "queue": "*", "topic": "*"}
    assert run(plugins).rules[0] == {**rule, "allow": ["read", "write"]}
    assert run(plugins, 'messageAuthorizationPolicy="#p"').rules[0] == {**rule, "allow": ["write"]}


OWN = {"password": "secret", "groups": ["x"]}


@pytest.mark.parametrize(
    ("modules", "users"),
    [
        (f"{FROM_FILES} REQUIRED;", {"a": OWN}),
        (f"{FROM_FILES} required; my.Ldap required;", {}),
        (f"my.Ldap sufficient; {FROM_FILES} sufficient;", {"a": OWN}),
        (
            f"{FROM_FILES} sufficient; {GUEST} sufficient;",
            {"a": OWN, "guest": {"groups": ["guests"]}},
        ),
        (f"{FROM_FILES} required; {GUEST} optional credentialsInvalidate=true;", {"a": OWN}),
    ],
)
def test_jaas_flags_decide_who_is_carried_over(run, modules, users):
    files = {"users_properties": "a=secret", "groups_properties": "x=a\ny=b, a"}
    imported = run(JAAS, login_config=f"activemq-domain {{ {modules} }};", **files)
    assert imported.users == users


@pytest.mark.parametrize(
    ("plugins", "files", "cause"),
    [
        ("\n\n<a>", {}, r"activemq.xml:3: not XML: mismatched tag"),
        (JAAS, {}, "give that file too"),
        (JAAS + LOGINS, {}, "cannot be combined"),
        (LOGINS + table(rest="<authorizationEntries/>"), {}, "given twice"),
        (SIMPLE.format('userGroups="#groups"', "secret"), {}, "Spring maps"),
        (JAAS, {"login_config": f"other {{ {GUEST} required; }};"}, "login.config:1: .*domain"),
        (JAAS, {"login_config": f"d {{\n{GUEST} needed; }};"}, "login.config:2: expected required"),
        (JAAS, {"users_properties": "a=b\nc=\\u12"}, "users.properties:2: "),
        (LOGINS, {"notes_txt": "hello"}, "notes.txt:1: expected activemq.xml"),
    ],
)
def test_bad_files_are_named_with_their_line(run, plugins, files, cause):
    with pytest.raises(ConfigError, match=cause):
        run(plugins, **files)


def bean(setting):
    return f'<bean class="org.example.PropertyPlaceholderConfigurer">{setting}</bean>'


@pytest.mark.parametrize(
    ("configurer", "password"),
    [
        (
            bean('<property name="locations"><value>file:${conf}/z.properties</value></property>'),
            "z",
        ),
        (bean('<property name="location" value="classpath:b.properties"/>'), "b"),
        (
            bean(
                '<property name="locations"><list><value>z.properties</value>'
                "<value>b.properties</value></list></property>"
            ),
            "b",
        ),
        ('<property-placeholder location="b.properties, C:\\conf\\z.properties"/>', "z"),
        ('<property-placeholder location="file:conf/z*.properties"/>', "z"),
        ('<property-placeholder location="b.properties,absent.properties"/>', None),
        ("".join(f'<property-placeholder location="{it}.properties"/>' for it in "bz"), None),
        ("", None),
    ],
)
def test_the_xml_says_which_file_fills_a_placeholder(tmp_path, configurer, password):
    for name in "bz":
        (tmp_path / f"{name}.properties").write_text(f"key={name}")
    plugins = SIMPLE.format("", "${key}") + table()
    (tmp_path / "activemq.xml").write_text(
        f"<beans>{configurer}<broker><plugins>{plugins}</plugins></broker></beans>"
    )
    imported = convert(sorted(tmp_path.iterdir()))
    assert imported.users.get("a", {}).get("password") == password
    assert ("give that file too" in str(imported.notes)) == ("absent" in configurer)


def test_an_unsecured_broker_gives_nothing_and_says_why(run):
    imported = run("")
    assert (imported.users, imported.rules) == ({}, [])
    assert "no simple or JAAS" in imported.why_no_users
    assert "no authorization plugin" in imported.why_no_rules


def test_entities_are_never_expanded(tmp_path):
    path = tmp_path / "activemq.xml"
    path.write_text('<!DOCTYPE b [<!ENTITY a "aaaa">]><broker name="&a;"/>')
    with pytest.raises(ConfigError, match="entities"):
        convert([path])


def test_files_saved_on_windows_give_the_same(tmp_path):
    for path in SECURED.iterdir():
        saved = codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n")
        (tmp_path / path.name).write_bytes(saved)
    assert convert(sorted(tmp_path.iterdir())) == convert(sorted(SECURED.iterdir()))


@pytest.mark.parametrize("path", sorted(ROOT.glob("rules/activemq-*")), ids=lambda path: path.name)
def test_the_shipped_rules_pass_their_own_tests(tmp_path, path):
    listener = {"protocol": "openwire", "upstream": {"address": "127.0.0.1:61616"}}
    checked = mqgate("check", write_files(tmp_path, listener, {"a": {}}, path.read_text()))
    assert checked.returncode == 0, checked.stdout + checked.stderr
