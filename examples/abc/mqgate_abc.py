"""The SASL mechanism ABC, as a plug-in for mqgate. README.md gives the exchange."""

import hashlib
import hmac
import secrets
import time
from dataclasses import replace
from functools import partial

from mqgate.plugins import Attempt, BadLogin, Login, Plugin


class AbcServer:
    """One login. Its challenge is never used again, so a recorded answer is of no use."""

    def __init__(self, attempt: Attempt, legacy: bool = False) -> None:
        self._attempt = attempt
        self._legacy = legacy
        self._challenge = b""

    async def step(self, token: bytes) -> tuple[bytes, Login | None]:
        if not self._challenge:
            if token:
                raise BadLogin("the first ABC message must be empty")
            self._challenge = f"{secrets.token_hex(16)},{time.time_ns() // 10**6}".encode()
            return self._challenge, None

        parts = token.split(b"\0", 2)  # the proof is raw bytes, and may hold zeros too
        if len(parts) != 3 or parts[0]:
            raise BadLogin("malformed ABC message")
        _, name, proof = parts

        def signed(password: bytes) -> bool:
            expected = hmac.digest(password, self._challenge + name, "sha256")
            return hmac.compare_digest(proof, expected)

        def hashed(password: bytes) -> bool:
            expected = hashlib.sha256(b"\0%b\0%b" % (name, password)).digest()
            return self._legacy and hmac.compare_digest(proof, expected)

        login = await self._attempt.by_signature(name, lambda it: signed(it) or hashed(it))
        if hashed(login.secret or b""):
            login = replace(login, mechanism="ABC-LEGACY")  # so the log shows who still needs it
        return b"", login


class Abc(Plugin):
    mechanisms = {"ABC": AbcServer}  # noqa: RUF012


class AbcWithLegacy(Plugin):
    """Also takes the answer of older clients, which ignores the challenge and can be replayed."""

    mechanisms = {"ABC": partial(AbcServer, legacy=True)}  # noqa: RUF012
