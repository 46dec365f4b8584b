"""Signatures: HMAC-SHA1 over a request's field values, in the order of their keys, and its body."""

import functools
import hmac
from binascii import b2a_base64
from collections.abc import Callable

from mqgate.config import Listener
from mqgate.protocols.rocketmq.remoting.wire import V4_9_3, Command
from mqgate.protocols.session import Session

_UNIQUE_KEY_QUERY = "_UNIQUE_KEY_QUERY"


@functools.lru_cache(1024)
def _keyed(secret: bytes) -> hmac.HMAC:
    """Copying a keyed state is quicker than keying a new one."""
    return hmac.new(secret, digestmod="sha1")


def _signature(secret: bytes, fields: dict[str, str], body: bytes) -> bytes:
    mac = _keyed(secret).copy()
    mac.update("".join([fields[key] for key in sorted(fields)]).encode())
    mac.update(body)
    return b2a_base64(mac.digest(), newline=False)


def _without(fields: dict[str, str], keys: set[str]) -> dict[str, str]:
    return {key: value for key, value in fields.items() if key not in keys}


def take_signature(request: Command) -> Callable[[bytes], bool]:
    """Remove the request's signature, and return a test of whether a password made it."""
    fields, body = request.fields, request.body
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


def signed_for(listener: Listener, request: Command) -> bytes:
    """The frame to send upstream, with the service account's signature in place of any other."""
    unsign(request)
    name, password = listener.upstream.username, listener.upstream.password
    if name is not None and password is not None:
        fields = request.fields
        fields["AccessKey"] = name
        covered = _without(fields, {_UNIQUE_KEY_QUERY}) if request.version <= V4_9_3 else fields
        fields["Signature"] = _signature(password, covered, request.body).decode()
    return request.encode()
