"""Which messages each user was given.

Forwarding to a dead-letter queue copies whatever lies at the commit-log offset in the receipt
handle, whichever topic it belongs to. So only offsets that were delivered may be named.
"""

from collections import OrderedDict, defaultdict

Source = tuple[bytes, bytes]  # a group and a topic

# For each user, so that none can push out another's.
_MESSAGES = 65536
_ORIGIN, _BROKER, _OFFSET = 4, 5, 8  # among the words of a handle
_OWN_ORIGINS = (b"0", b"2")  # the topic itself, and a retry topic of the newer spelling
_LONGEST_HANDLE = 512


def _key(source: Source, handle: bytes) -> bytes | None:
    # More words mean that the sender stored a handle in the message, naming an offset of its own.
    if len(handle) > _LONGEST_HANDLE or len(words := handle.split(b" ")) != _OFFSET + 1:
        return None
    return b" ".join((*source, words[_BROKER], words[_OFFSET]))


def is_unambiguous(handle: bytes) -> bool:
    """Whether this message came from a topic whose name no other group and topic can spell."""
    words = handle.split(b" ", _OFFSET + 1)
    return len(words) == _OFFSET + 1 and words[_ORIGIN] in _OWN_ORIGINS


class Deliveries:
    def __init__(self) -> None:
        self._messages: dict[str, OrderedDict[bytes | None, None]] = defaultdict(OrderedDict)

    def add(self, user: str, source: Source, handle: bytes) -> None:
        if key := _key(source, handle):
            known = self._messages[user]
            known[key] = None
            known.move_to_end(key)
            if len(known) > _MESSAGES:
                known.popitem(last=False)

    def settle(self, user: str, source: Source, handle: bytes) -> None:
        self._messages[user].pop(_key(source, handle), None)

    def holds(self, user: str, source: Source, handle: bytes) -> bool:
        return _key(source, handle) in self._messages[user]
