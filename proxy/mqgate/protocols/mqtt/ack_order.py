"""Keeps mqgate's own acknowledgements in the order of the publishes, as MQTT demands.

It matters beyond form: a client that is closed too soon sends again what was delivered, and a
broker may take the acknowledgement of one delivery for that of all earlier ones.
"""

from collections.abc import Callable

MAX_WAITING = 256  # past this, the publishing side is not read


class AckOrder:
    """For the publishes of one direction. They are counted, so that no packet id need be kept."""

    __slots__ = ("_pause", "_seen", "owed", "waiting")

    def __init__(self, pause: Callable[[bool], None]) -> None:
        self.owed = 0  # forwarded publishes that have had no PUBACK or PUBREC
        self.waiting: list[tuple[int, Callable[[], None]]] = []  # each with the `_seen` it awaits
        self._seen = 0
        self._pause = pause

    def when_due(self, action: Callable[[], None]) -> None:
        """Call `action` once every publish that was forwarded so far has been acknowledged."""
        if not self.owed:
            action()
            return
        self.waiting.append((self._seen + self.owed, action))
        if len(self.waiting) >= MAX_WAITING:
            self._pause(True)

    def acknowledged(self, count: int = 1) -> None:
        """Call after forwarding them. While any action waits, call it for each one."""
        count = min(count, self.owed)
        self.owed -= count
        self._seen += count
        waiting = self.waiting
        while waiting and waiting[0][0] <= self._seen:
            waiting.pop(0)[1]()
            self._pause(False)

    def dispose(self) -> None:
        self.waiting.clear()
        del self._pause


class PacketIds:
    """A set of packet ids, which takes 9 KB at most."""

    __slots__ = ("_bits",)

    def __init__(self) -> None:
        self._bits = 0

    def add(self, packet_id: int) -> None:
        self._bits |= 1 << packet_id

    def take(self, packet_id: int) -> bool:
        """Remove it, and return whether it was there."""
        was_there = bool(self._bits >> packet_id & 1)
        if was_there:
            self._bits ^= 1 << packet_id
        return was_there
