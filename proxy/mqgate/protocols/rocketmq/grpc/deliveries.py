"""What each user was given, for the two cases in which the broker does not keep topics apart.

Forwarding to a dead-letter queue copies whatever lies at the commit-log offset in the receipt
handle, whichever topic it belongs to. So only offsets that were delivered may be named.

Retries wait in `%RETRY%group_topic`, so group `a` on topic `b_c` and group `a_b` on topic `c` are
handed each other's. So once one of them has had a message, the other needs its rights too.
"""

import re
from collections import Counter, OrderedDict, defaultdict

Source = tuple[bytes, bytes]  # a group and a topic

# For each user, so that none can push out another's.
_MESSAGES = 65536
_SOURCES = 4096
_BROKER, _OFFSET = 5, 8  # among the words of a handle
_LONGEST_HANDLE = 512
_JOINT = re.compile(b"_")


def _key(source: Source, handle: bytes) -> bytes | None:
    # More words mean that the sender stored a handle in the message, naming an offset of its own.
    if len(handle) > _LONGEST_HANDLE or len(words := handle.split(b" ")) != _OFFSET + 1:
        return None
    return b" ".join((*source, words[_BROKER], words[_OFFSET]))


class Deliveries:
    def __init__(self) -> None:
        self._messages: dict[str, OrderedDict[bytes | None, None]] = defaultdict(OrderedDict)
        self._sources: dict[str, OrderedDict[Source, None]] = defaultdict(OrderedDict)
        self._readers: Counter[Source] = Counter()

    def add(self, user: str, source: Source, handle: bytes) -> None:
        if key := _key(source, handle):
            known = self._messages[user]
            known[key] = None
            known.move_to_end(key)
            if len(known) > _MESSAGES:
                known.popitem(last=False)
            if source not in self._sources[user]:
                self._add_source(self._sources[user], source)

    def _add_source(self, known: OrderedDict[Source, None], source: Source) -> None:
        known[source] = None
        self._readers[source] += 1
        if len(known) > _SOURCES:
            oldest, _ = known.popitem(last=False)
            self._readers[oldest] -= 1
            if not self._readers[oldest]:
                del self._readers[oldest]

    def settle(self, user: str, source: Source, handle: bytes) -> None:
        self._messages[user].pop(_key(source, handle), None)

    def holds(self, user: str, source: Source, handle: bytes) -> bool:
        return _key(source, handle) in self._messages[user]

    def sharing_retries(self, source: Source) -> list[Source]:
        """The other sources in use that have this one's retry topic."""
        name = b"_".join(source)
        cuts = ((name[: cut.start()], name[cut.end() :]) for cut in _JOINT.finditer(name))
        return [other for other in cuts if other != source and other in self._readers]
