"""Which messages each user was given.

Forwarding to a dead-letter queue copies whatever lies at the commit-log offset in the receipt
handle, whichever topic it belongs to. So only offsets that were delivered may be named.
"""

from collections import defaultdict
from functools import partial

from mqgate.caches import RecentDict

GroupTopic = tuple[bytes, bytes]  # a group and a topic

# For each user, so that none can push out another's.
_MAX_MESSAGES = 65536
_BROKER, _POSITION, _OFFSET = 5, 7, 8  # among the words of a handle
_MAX_HANDLE_BYTES = 512


def _key(source: GroupTopic, handle: bytes) -> bytes | None:
    # More words mean that the sender stored a handle in the message, naming an offset of its own.
    if len(handle) > _MAX_HANDLE_BYTES or len(words := handle.split(b" ")) != _OFFSET + 1:
        return None
    return b" ".join((*source, words[_BROKER], words[_OFFSET]))


def place_of(handle: bytes) -> tuple[str, int, int]:
    """A message's broker, and its offsets in the log and in its queue. Raises `ValueError`."""
    if len(words := handle.split(b" ")) != _OFFSET + 1:
        raise ValueError("a receipt handle does not say where its message lies")
    return words[_BROKER].decode(), int(words[_OFFSET]), int(words[_POSITION])


class Deliveries:
    def __init__(self) -> None:
        self._messages: dict[str, RecentDict[bytes | None, None]]  # by user
        self._messages = defaultdict(partial(RecentDict, _MAX_MESSAGES))

    def add(self, user: str, source: GroupTopic, handle: bytes) -> None:
        if key := _key(source, handle):
            self._messages[user].remember(key, None)

    def settle(self, user: str, source: GroupTopic, handle: bytes) -> None:
        self._messages[user].pop(_key(source, handle), None)

    def holds(self, user: str, source: GroupTopic, handle: bytes) -> bool:
        return _key(source, handle) in self._messages[user]
