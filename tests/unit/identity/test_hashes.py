"""Each kind of hash, against the output of its own library."""

import base64

import argon2
import bcrypt
import pytest
import scramp

from mqgate.identity.hashes import parse_hash
from tests.support.launchers.rabbitmq import password_hash

PASSWORD = "pässword 0123"


def scram(mechanism, password=PASSWORD, salt=None):
    info = scramp.ScramMechanism(mechanism).make_auth_info(password, 4096, salt)
    salt, stored, server = (base64.b64encode(part).decode() for part in info[:3])
    return f"{mechanism}$4096:{salt}${stored}:{server}"


def argon(kind):
    return argon2.PasswordHasher(1, 64, 1, type=kind).hash(PASSWORD)


def blowfish(prefix, password=PASSWORD):
    return prefix + bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()[3:]


HASHES = {
    **{name: scram(name) for name in ("SCRAM-SHA-256", "SCRAM-SHA-512")},
    **{f"argon2{kind.name}": argon(kind) for kind in argon2.Type},
    **{prefix: blowfish(prefix) for prefix in ("$2a", "$2b", "$2y")},
    **{
        f"rabbitmq-{digest}": f"rabbitmq-{digest}${password_hash(PASSWORD, digest)}"
        for digest in ("sha256", "sha512", "md5")
    },
}


@pytest.mark.parametrize("kind", HASHES)
def test_a_hash_takes_its_password_and_no_other(kind):
    hashed, password = parse_hash(HASHES[kind]), PASSWORD.encode()
    assert hashed.matches(password)
    for other in (password[:-1], password + b" ", password + b"\0x", b"\xff", b"x" * 5000):
        assert not hashed.matches(other)
    assert hashed == parse_hash(f" {HASHES[kind]}\n")
    assert HASHES[kind][-20:] not in repr(hashed)


def test_the_example_in_rabbitmqs_manual():
    assert parse_hash("rabbitmq-sha256$kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR").matches(
        b"test12"
    )


def test_bcrypt_reads_72_bytes_as_the_tools_that_wrote_it_did():
    assert parse_hash(blowfish("$2b", "x" * 72)).matches(b"x" * 100)


@pytest.mark.parametrize("kind", HASHES)
def test_a_hash_cut_short_is_refused_or_takes_nothing_and_is_never_quoted(kind):
    text = HASHES[kind]
    for length in range(len(text.rstrip("="))):
        try:
            hashed = parse_hash(text[:length])
        except ValueError as error:
            told = str(error)
            assert length < 40 or text[length - 12 : length] not in told
        else:
            assert not hashed.matches(PASSWORD.encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hunter2", "goes under `password`"),
        (HASHES["$2b"].replace("$04$", "$31$"), "cost must be"),
        (HASHES["argon2ID"].replace("m=64", "m=99999999"), "at most 1 GiB"),
        (HASHES["SCRAM-SHA-256"].replace("$4096", "$999999999"), "iterations must be"),
        (HASHES["SCRAM-SHA-256"].replace("256", "512", 1), "wrong length"),
    ],
    ids=lambda _: "",  # the salts differ between processes
)
def test_a_hash_that_is_wrong_or_too_costly_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_hash(text)
