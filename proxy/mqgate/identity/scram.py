"""SCRAM (RFC 5802) without channel binding: the server for clients, the client for a broker."""

import base64
import hashlib
import hmac
import re
import secrets

import trio

from mqgate.identity.attempt import Attempt
from mqgate.identity.hashes import (
    SALT_BYTES,
    SCRAM_DIGESTS,
    SCRAM_ITERATIONS,
    ScramVerifier,
    scram_keys,
)
from mqgate.identity.users import BadLogin, Credential, Login, User

_NAME = rb"(?:[^=,\0]|=2C|=3D)+"
_NONCE = rb"[!-+\--~]+"
_BASE64 = rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_EXTENSIONS = rb"(?:,[A-Za-z]+=[^,]*)*"
_CLIENT_FIRST = re.compile(
    rb"(?P<header>[ny],(?:a=(?P<acting_as>%b))?,)"
    rb"(?P<bare>n=(?P<name>%b),r=(?P<nonce>%b)(?P<extensions>%b))"
    % (_NAME, _NAME, _NONCE, _EXTENSIONS)
)
_CLIENT_FINAL = re.compile(
    rb"(?P<signed>c=(?P<header>%b),r=(?P<nonce>%b)%b),p=(?P<proof>%b)"
    % (_BASE64, _NONCE, _EXTENSIONS, _BASE64)
)
_SERVER_FIRST = re.compile(
    rb"r=(?P<nonce>%b),s=(?P<salt>%b),i=(?P<iterations>\d{1,7})%b" % (_NONCE, _BASE64, _EXTENSIONS)
)
_MAX_MESSAGE = 4096


def sasl_name(escaped: bytes) -> bytes:
    return escaped.replace(b"=2C", b",").replace(b"=3D", b"=")


def name_to_relay(client_first: bytes) -> bytes:
    """The user whom a broker will take from this message. Raises `BadLogin`."""
    first = _CLIENT_FIRST.fullmatch(client_first) if len(client_first) <= _MAX_MESSAGE else None
    if not first:
        raise BadLogin("malformed SCRAM message, or one that asks for channel binding")
    if first["acting_as"] not in (None, first["name"]):
        raise BadLogin("a client cannot act as another user")
    if first["extensions"] not in (b"", b",tokenauth=false"):
        raise BadLogin("a SCRAM extension, such as a delegation token, may name another user")
    return sasl_name(first["name"])


def _xor(one: bytes, other: bytes) -> bytes:
    return (int.from_bytes(one) ^ int.from_bytes(other)).to_bytes(len(one))


def _nonce() -> bytes:
    return secrets.token_hex(18).encode()


class ScramServer:
    """An unknown user gets a fake salt, and fails at the same step as a wrong password."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._digest = SCRAM_DIGESTS[attempt.mechanism]
        self._first: re.Match[bytes] | None = None
        self._user: User | None = None
        self._salt = b""
        self._iterations = SCRAM_ITERATIONS
        self._nonce = b""
        self._challenge = b""

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        if len(token) > _MAX_MESSAGE:
            raise BadLogin(f"a SCRAM message is over {_MAX_MESSAGE} bytes")
        if self._first is None:
            return self._begin(token), None
        return await self._finish(self._first, token)

    def _begin(self, token: bytes) -> bytes:
        self._first = first = _CLIENT_FIRST.fullmatch(token)
        if not first:
            raise BadLogin("malformed SCRAM message, or one that asks for channel binding")
        attempt = self._attempt
        name, self._user = attempt.claim(sasl_name(first["name"]))
        if first["acting_as"] not in (None, first["name"]):
            raise BadLogin("a client cannot act as another user")
        if b",tokenauth=true" in first["extensions"].lower():
            raise BadLogin("Kafka delegation tokens are not accepted")
        if own := self._user and self._user.verifiers(attempt.mechanism):
            self._salt, self._iterations = own[0].salt, own[0].iterations
        else:
            like = attempt.directory.decoy_for(name).verifiers(attempt.mechanism)
            size = len(like[0].salt) if like else SALT_BYTES
            self._salt = attempt.directory.pseudorandom(attempt.mechanism, name)[:size]
            self._iterations = like[0].iterations if like else SCRAM_ITERATIONS
        self._nonce = first["nonce"] + _nonce()
        salt = base64.b64encode(self._salt)
        self._challenge = b"r=%b,s=%b,i=%d" % (self._nonce, salt, self._iterations)
        return self._challenge

    async def _finish(self, first: re.Match[bytes], token: bytes) -> tuple[bytes, Login]:
        await self._attempt.guess(self._attempt.name or "")
        final = _CLIENT_FINAL.fullmatch(token)
        if not final or base64.b64decode(final["header"]) != first["header"]:
            raise BadLogin("malformed SCRAM message")
        # librdkafka before 2.6.1 sends its own nonce twice, and Kafka accepts that.
        if final["nonce"] not in (self._nonce, first["nonce"] + self._nonce):
            raise BadLogin("wrong SCRAM nonce")
        if self._user is None:
            raise BadLogin("unknown user")
        candidates = await self._candidates(self._user)
        if not candidates:
            raise BadLogin(f"the user has no password or verifier for {self._attempt.mechanism}")
        conversation = b",".join((first["bare"], self._challenge, final["signed"]))
        proof = base64.b64decode(final["proof"])
        for credential, verifier in candidates:
            signature = hmac.digest(verifier.stored_key, conversation, self._digest)
            if len(proof) == len(signature) and hmac.compare_digest(
                hashlib.new(self._digest, _xor(proof, signature)).digest(), verifier.stored_key
            ):
                answer = hmac.digest(verifier.server_key, conversation, self._digest)
                login = Login(self._user, self._attempt.mechanism, credential)
                return b"v=" + base64.b64encode(answer), login
        raise BadLogin("wrong password")

    async def _candidates(self, user: User) -> list[tuple[Credential, ScramVerifier]]:
        mechanism, derive = self._attempt.mechanism, self._attempt.authenticator.verifier
        found: list[tuple[Credential, ScramVerifier]] = [
            (verifier, verifier) for verifier in user.verifiers(mechanism)
        ]
        for password in user.passwords:
            lane = self._attempt.lane
            verifier = await derive(mechanism, password, self._salt, self._iterations, lane)
            found.append((password, verifier))
        return found


class ScramClient:
    """Raises `ValueError` when the broker's answers are malformed or prove nothing."""

    def __init__(self, mechanism: str, username: str, password: bytes) -> None:
        self._mechanism = mechanism
        self._password = password
        self._nonce = _nonce()
        name = username.encode().replace(b"=", b"=3D").replace(b",", b"=2C")
        self._bare = b"n=%b,r=%b" % (name, self._nonce)
        self._expected: bytes | None = None

    def first(self) -> bytes:
        return b"n,," + self._bare

    async def answer(self, server_first: bytes) -> bytes:
        challenge = _SERVER_FIRST.fullmatch(server_first)
        if not challenge or not challenge["nonce"].startswith(self._nonce):
            raise ValueError("the broker sent a malformed SCRAM challenge")
        iterations = int(challenge["iterations"])
        if iterations < SCRAM_ITERATIONS:
            raise ValueError(f"the broker asks for under {SCRAM_ITERATIONS} SCRAM iterations")
        client_key, server_key = await trio.to_thread.run_sync(
            scram_keys,
            self._mechanism,
            self._password,
            base64.b64decode(challenge["salt"]),
            iterations,
        )
        digest = SCRAM_DIGESTS[self._mechanism]
        signed = b"c=biws,r=" + challenge["nonce"]
        conversation = b",".join((self._bare, server_first, signed))
        signature = hmac.digest(hashlib.new(digest, client_key).digest(), conversation, digest)
        self._expected = b"v=" + base64.b64encode(hmac.digest(server_key, conversation, digest))
        return signed + b",p=" + base64.b64encode(_xor(client_key, signature))

    def check(self, server_final: bytes) -> None:
        signature = server_final.partition(b",")[0]
        if self._expected is None or not hmac.compare_digest(signature, self._expected):
            raise ValueError("the broker does not know the service account's password")
