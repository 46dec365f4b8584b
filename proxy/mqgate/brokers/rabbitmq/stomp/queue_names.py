"""Names for the queue that a subscription to a topic or an exchange declares.

mqgate always gives the broker the name, so that it is the one that was checked.
"""

import base64
import hashlib
import secrets

_PREFIX = b"stomp-subscription-"
_DIGEST_BYTES = 16
# Of Erlang's external term format.
_START_OF_PAIR, _EMPTY_LIST, _STRING = b"\x83\x68\x02", b"\x6a", b"\x6b"


def unique() -> bytes:
    return _name(secrets.token_bytes(_DIGEST_BYTES))


def shared(key: bytes, subscription: bytes) -> bytes:
    """The broker's own name for a durable one. It is the same for every user and exchange."""
    pair = _START_OF_PAIR + _string(key) + _string(subscription)
    return _name(hashlib.md5(pair, usedforsecurity=False).digest())


def private(user: bytes, exchange: bytes, key: bytes, subscription: bytes) -> bytes:
    """A name for a durable one that no other user is given."""
    fields = b"".join(map(_string, (user, exchange, key, subscription)))
    return _name(hashlib.sha256(fields).digest()[:_DIGEST_BYTES])


def _string(text: bytes) -> bytes:
    return _STRING + len(text).to_bytes(2) + text if text else _EMPTY_LIST


def _name(digest: bytes) -> bytes:
    return _PREFIX + base64.urlsafe_b64encode(digest).rstrip(b"=")
