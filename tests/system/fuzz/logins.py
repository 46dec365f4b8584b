"""What a client says to log in, and what an issuer, a CA or a directory serves."""

import contextlib
import json

import jwt

from mqgate.addresses import parse_ip
from mqgate.config.document import Document
from mqgate.config.users_file import read_users
from mqgate.diagnostics import ConfigError
from mqgate.identity import MECHANISMS, Attempt, Authenticator, BadLogin, Directory, User
from mqgate.identity.certificates import PARTS, NameMapping, Revocations, check_chain
from mqgate.identity.tokens import Issuer, read_keys
from tests.system.logins.helpers import run
from tests.system.logins.issuing import ISSUER, Certificate, Signer, claims, jwks
from tests.unit.identity.test_hashes import HASHES

SIGNER = Signer()
JWKS = json.dumps(jwks(SIGNER, Signer("EdDSA"), Signer("RS256"))).encode()
ISSUERS = [Issuer(ISSUER, ("mq",), read_keys(JWKS))]
USERS = Directory([User("alice", credentials=(b"alice-pw",))])
CA = Certificate("CN=Test CA")
NAMES = list(MECHANISMS)


def _attempt(mechanism):
    return Attempt(Authenticator(), USERS, mechanism, parse_ip("10.0.0.1"), issuers=ISSUERS)


def sasl(data):
    """The first byte picks the mechanism, and each later line is a message."""
    name = NAMES[data[0] % len(NAMES) if data else 0]

    async def converse():
        mechanism = MECHANISMS[name](_attempt(name))
        for message in data[1:].split(b"\n")[:2]:
            _, login = await mechanism.step(message)
            if login:
                assert b"alice-pw" in data or login.user.name == "tina"
                return

    with contextlib.suppress(BadLogin):
        run(converse)


def signed_claims(data):
    """Whatever an issuer might sign."""
    token = jwt.PyJWS().encode(data, SIGNER.key, SIGNER.algorithm).encode()
    attempt = _attempt("OAUTHBEARER")
    with contextlib.suppress(BadLogin):
        assert attempt.renew(attempt.by_token(token)).user.name != "alice"


def keys(data):
    with contextlib.suppress(ValueError):
        read_keys(data)


def certificate(data):
    for part in PARTS:
        with contextlib.suppress(BadLogin):
            NameMapping(part).user_of(data, USERS)
    with contextlib.suppress(BadLogin):
        check_chain([data], CA.pem.encode(), None)


def crl(data):
    with contextlib.suppress(ValueError):
        Revocations.read(data).check_signed_by(CA.pem.encode())


def users(data):
    with contextlib.suppress(ConfigError):
        read_users(Document.parse("directory", data))


def _said(mechanism, *messages):
    return bytes([NAMES.index(mechanism)]) + "\n".join(messages).encode()


TARGETS = {each.__name__: each for each in (sasl, signed_claims, keys, certificate, crl, users)}
SEEDS = {
    "sasl": [
        _said("PLAIN", "\0alice\0alice-pw"),
        _said("PLAIN", f"\0\0{SIGNER.token()}"),
        _said("SCRAM-SHA-256", "n,,n=alice,r=abc", "c=biws,r=abc,p=AAAA"),
        _said("OAUTHBEARER", f"n,a=tina,\1auth=Bearer {SIGNER.token()}\1\1"),
    ],
    "signed_claims": [
        json.dumps(claims(**more)).encode()
        for more in ({}, {"groups": None, "_claim_names": {"a": 1}, "nbf": 1, "aud": ["mq"]})
    ],
    "keys": [JWKS],
    "certificate": [CA.issue("CN=alice,O=Shop").der],
    "crl": [CA.crl(CA), jwt.utils.base64url_decode(b"".join(CA.crl(CA).splitlines()[1:-1]))],
    "users": [
        json.dumps({"users": {"a": {"password_hash": text, "from": "::/0"}}}).encode()
        for text in HASHES.values()
    ],
}
