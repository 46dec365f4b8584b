"""A certificate's subject names its user, however the broker's ACLs spell it."""

from pathlib import Path

import pytest

from tests.support.gate import mqgate
from tests.support.java import JAVA, compiled, run_tool
from tests.support.sessions import FilterHarness
from tests.system.logins.helpers import RULES, presenting, refusal, run

EMAIL = "1.2.840.113549.1.9.1"
PLAIN = f"{EMAIL}=ann@shop.example,CN=ann,O=Shop"
KAFKA = f"{EMAIL}=#1610{b'ann@shop.example'.hex()},CN=ann,O=Shop"
SUBJECTS = [
    PLAIN,
    "CN=ann,OU=Orders,O=Shop,L=Köln,ST=NRW,C=DE",
    "UID=ann,STREET=1 High St,DC=shop,DC=example",
    "CN=ann,2.5.4.5=12345,2.5.4.42=Änn,2.5.4.4=Lee,2.5.4.12=Dr,2.5.4.17=50667,2.5.4.97=DE-1",
    f"CN=ann+OU=Orders+{EMAIL}=ann@shop.example,O=Shop",
    r"CN=a\=b #1,O=Shop\, Inc. \+ \"Sons\" \<x\>\;\\",
    r"CN=\#1,O=\  two spaces \ ",
    f"{EMAIL}={'long' * 40}@shop.example,CN=ann",
]


def user_of(pki, certificate, users=None, rules=RULES, **tls):
    harness = FilterHarness("kafka", rules, users, {"tls": pki.tls(user_from="subject", **tls)})
    session = presenting(harness, certificate)
    run(session.log_in_unnamed)
    return session.user


def test_a_subject_is_spelt_as_java_spells_it_for_kafka(pki):
    certificates = [pki.ca.issue(subject) for subject in SUBJECTS]
    classes = compiled(".", Path(__file__).with_name("clients") / "Principals.java")
    pem = "".join(each.pem for each in certificates)
    principals = run_tool([*JAVA, "-cp", classes, "Principals"], input=pem, encoding="utf-8")
    names = [user_of(pki, each, unlisted_users=True) for each in certificates]
    assert names == principals.splitlines()
    assert names[0] == KAFKA


def test_an_acl_imported_from_kafka_finds_its_certificate(pki, tmp_path):
    (tmp_path / "acls.txt").write_text(
        "Current ACLs for resource"
        " `ResourcePattern(resourceType=TOPIC, name=orders, patternType=LITERAL)`:\n"
        f"\t(principal=User:{KAFKA}, host=*, operation=READ, permissionType=ALLOW)\n"
    )
    done = mqgate("import", "kafka", "acls.txt", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    users, rules = ((tmp_path / f"out/{name}.yaml").read_text() for name in ("users", "rules"))
    assert user_of(pki, pki.ca.issue(PLAIN), users, rules) == KAFKA


@pytest.mark.parametrize(
    "name",
    [PLAIN, KAFKA, PLAIN.replace(EMAIL, "EMAILADDRESS"), PLAIN.replace(EMAIL, "emailAddress")],
)
def test_the_spelling_that_the_files_use_is_the_users_name(pki, name):
    certificate = pki.ca.issue(PLAIN)
    assert user_of(pki, certificate, {name: {"groups": "team"}}) == name
    rules = [{"users": name, "deny": "write", "topic": "orders"}]
    assert user_of(pki, certificate, rules=rules, unlisted_users=True) == name


def test_a_pattern_takes_text_out_of_a_subject(pki):
    tls = {"user_pattern": f"{EMAIL}=(.*),CN=.*", "unlisted_users": True}
    assert user_of(pki, pki.ca.issue(PLAIN), **tls) == "ann@shop.example"


def test_an_address_that_looks_like_hex_is_another_user(pki):
    tls = pki.tls(user_from="subject")
    harness = FilterHarness("kafka", RULES, {KAFKA: {"groups": "team"}}, {"tls": tls})
    session = presenting(harness, pki.ca.issue(KAFKA.replace("=#", r"=\#")))
    assert "unknown user" in refusal(harness, session.log_in_unnamed)
