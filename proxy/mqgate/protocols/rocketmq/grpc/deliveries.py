"""Which stored messages each user was given and has not acknowledged.

Forwarding to a dead-letter queue copies whatever lies at the commit-log offset in the receipt
handle, whichever topic it belongs to. So only offsets that were delivered may be named.
"""

from collections import OrderedDict, defaultdict

_REMEMBERED = 65536  # for each user, so that none can push out another's
_BROKER, _OFFSET = 5, 8  # among the words of a handle


def _key(topic: bytes, handle: bytes) -> bytes | None:
    words = handle.split(b" ", _OFFSET)
    return b" ".join((topic, words[_BROKER], words[_OFFSET])) if len(words) > _OFFSET else None


class Deliveries:
    def __init__(self) -> None:
        self._by_user: dict[str, OrderedDict[bytes | None, None]] = defaultdict(OrderedDict)

    def add(self, user: str, topic: bytes, handle: bytes) -> None:
        if key := _key(topic, handle):
            known = self._by_user[user]
            known[key] = None
            known.move_to_end(key)
            if len(known) > _REMEMBERED:
                known.popitem(last=False)

    def settle(self, user: str, topic: bytes, handle: bytes) -> None:
        self._by_user[user].pop(_key(topic, handle), None)

    def holds(self, user: str, topic: bytes, handle: bytes) -> bool:
        return _key(topic, handle) in self._by_user[user]
