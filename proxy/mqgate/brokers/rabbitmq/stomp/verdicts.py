"""The plain SENDs that the fast path may forward, by their headers as the client wrote them."""

import re
from collections.abc import Callable

from mqgate.brokers.rabbitmq.permissions import Permissions
from mqgate.caches import BoundedDict, BoundedSet
from mqgate.runtime.session import Session

# The destination, user-id, reply-to and transaction. None stands for a header that is absent.
SendKey = tuple[bytes | None, ...]

_CACHED_SENDS = 256
_CACHED_EXCHANGES = 64
_MAX_CACHED_BYTES = 1024  # of one `SendKey`
_NO_OTHER_HEADER = (None, None, None)
# The part of a destination that names an exchange, and a routing key that has no escapes.
_WITH_PLAIN_KEY = re.compile(rb"(/topic/|/exchange/[^/]+/)([^/%\\]{1,255})").fullmatch


class SendVerdicts:
    def __init__(self, session: Session, permissions: Permissions) -> None:
        self.allowed: BoundedSet[SendKey] = session.verdict_cache(_CACHED_SENDS)
        self._permissions = permissions
        self._key_tests: BoundedDict[bytes, Callable[[str], bool] | None]
        self._key_tests = session.verdict_map(_CACHED_EXCHANGES)

    def quickly_allows(self, send: SendKey) -> bool:
        """For a new key on an exchange in use. False only means that the slow path must decide."""
        found = _WITH_PLAIN_KEY(send[0] or b"")
        if not found or send[1:] != _NO_OTHER_HEADER or found[1] not in self._key_tests:
            return False
        test = self._key_tests[found[1]]
        if test and not test(found[2].decode("utf-8", "surrogateescape")):
            return False
        self.allowed.remember(send)
        return True

    def remember(self, send: SendKey, exchange: bytes) -> None:
        if sum(len(each or b"") for each in send) > _MAX_CACHED_BYTES:
            return
        self.allowed.remember(send)
        found = _WITH_PLAIN_KEY(send[0] or b"")
        if found and found[1] not in self._key_tests:
            self._key_tests.remember(found[1], self._permissions.key_test(exchange))

    def forget_transactions(self) -> None:
        """An id can be used again, and the new transaction must learn where it sends to."""
        self.allowed.difference_update([each for each in self.allowed if each[-1] is not None])
