"""Signatures: HMAC-SHA1 over a request's field values, in the order of their keys, and its body."""

import functools
import hashlib
import hmac
import operator
from binascii import b2a_base64
from collections.abc import Callable, Iterable

from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.wire import Chunk
from mqgate.wire.remoting.frames import V4_9_3, Command

_UNIQUE_KEY_QUERY = "_UNIQUE_KEY_QUERY"
_BLOCK = 64  # of SHA-1
_INNER_PAD, _OUTER_PAD = 0x36, 0x5C

Signer = Callable[[Chunk], bytes]


@functools.lru_cache(1024)
def _keyed(secret: bytes) -> tuple["hashlib._Hash", "hashlib._Hash"]:
    """RFC 2104's inner and outer states. Every send is signed twice, and `hmac` is slower."""
    key = (hashlib.sha1(secret).digest() if len(secret) > _BLOCK else secret).ljust(_BLOCK, b"\0")
    inner, outer = (
        hashlib.sha1(bytes(byte ^ pad for byte in key)) for pad in (_INNER_PAD, _OUTER_PAD)
    )
    return inner, outer


@functools.lru_cache(64)
def _values_in_order(*keys: str) -> Callable[[dict[str, str]], Iterable[str]]:
    return operator.itemgetter(*sorted(keys)) if keys else dict.values


def signer(secret: bytes, start: bytes) -> Signer:
    """Signs texts that begin with `start`, given the rest."""
    keyed_inner, keyed_outer = _keyed(secret)
    begun = keyed_inner.copy()
    begun.update(start)

    def sign(rest: Chunk) -> bytes:
        inner, outer = begun.copy(), keyed_outer.copy()
        inner.update(rest)
        outer.update(inner.digest())
        return b2a_base64(outer.digest(), newline=False)

    return sign


def _signature(secret: bytes, fields: dict[str, str], body: Chunk) -> bytes:
    """As `signer`, for one text. That saves a copy of the state, twice for each request."""
    keyed_inner, keyed_outer = _keyed(secret)
    inner, outer = keyed_inner.copy(), keyed_outer.copy()
    inner.update("".join(_values_in_order(*fields)(fields)).encode())
    inner.update(body)
    outer.update(inner.digest())
    return b2a_base64(outer.digest(), newline=False)


def _without(fields: dict[str, str], keys: set[str]) -> dict[str, str]:
    return {key: value for key, value in fields.items() if key not in keys}


def take_signature(request: Command) -> Callable[[bytes], bool]:
    """Remove the request's signature, and return a test of whether a password made it."""
    fields, body = request.fields, request.payload
    given = fields.pop("Signature", "").encode()

    def verifies(secret: bytes) -> bool:
        if hmac.compare_digest(_signature(secret, fields, body), given):
            return True
        covered = _without(fields, _added_late(request))
        return covered != fields and hmac.compare_digest(_signature(secret, covered, body), given)

    return verifies


def _added_late(request: Command) -> set[str]:
    """The fields that this sender's library adds after it has signed."""
    if request.language == "GO":
        return {"SecurityToken"}
    old = {_UNIQUE_KEY_QUERY} if request.version <= V4_9_3 else set()
    return {"__ZONE_NAME", "__ZONE_MODE", *old}


async def log_in(session: Session, name: str | None, verifies: Callable[[bytes], bool]) -> None:
    if name is None:
        await session.log_in_unnamed()
    else:
        await session.log_in_signed(name, verifies)


def unsign(command: Command) -> None:
    for key in ("AccessKey", "Signature", "SecurityToken"):
        command.fields.pop(key, None)


def sign_for(account: Account, request: Command) -> None:
    """Put the signature of an account at the broker in place of any other."""
    unsign(request)
    name, password = account.username, account.password
    if name is not None and password is not None:
        fields = request.fields
        fields["AccessKey"] = name
        covered = _without(fields, {_UNIQUE_KEY_QUERY}) if request.version <= V4_9_3 else fields
        fields["Signature"] = _signature(password, covered, request.payload).decode()
