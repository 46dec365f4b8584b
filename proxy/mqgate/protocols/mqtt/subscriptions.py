"""SUBSCRIBE, SUBACK and UNSUBSCRIBE.

A stored session can hold subscriptions that this connection never saw, and nothing lists them. So
these checks only tell a client early. What keeps messages from it is the check of each delivery.
"""

from mqgate.protocols.mqtt.dialect import Dialect
from mqgate.runtime.jobs import Steps
from mqgate.wire.mqtt import packets, topics
from mqgate.wire.mqtt.codes import V5, Reason
from mqgate.wire.mqtt.fields import PacketError
from mqgate.wire.mqtt.packets import Suback, Subscription

# Of one connection.
MAX_SUBSCRIPTIONS = 20_000
MAX_FILTER_CHARACTERS = 2**21  # of all its filters
MAX_AWAITED_CODES = 20_000  # in the SUBACKs that are awaited and must be completed with refusals


class Subscriptions:
    __slots__ = ("_awaited_codes", "_characters", "_dialect", "_refusals", "_version", "qos")

    def __init__(self, dialect: Dialect, version: int) -> None:
        self.qos: dict[str, int] = {}  # by filter
        self._dialect = dialect
        self._version = version
        self._characters = 0
        # By packet id: a code for each filter, 0 if it was forwarded.
        self._refusals: dict[int, bytes] = {}
        self._awaited_codes = 0

    def judge(self, subscriptions: list[Subscription]) -> Steps[bytes]:
        """A code for each, which is 0 if it is allowed. Those are noted at once, for a recheck."""
        codes = bytearray()
        for each in subscriptions:
            if reason := self._refusal(each):
                codes.append(reason if self._version == V5 else Reason.UNSPECIFIED_ERROR)
            else:
                codes.append(0)
                self._characters += 0 if each.filter in self.qos else len(each.filter)
                self.qos[each.filter] = each.qos
            yield None
        self._dialect.session.forget_decisions()
        return bytes(codes)

    def _refusal(self, subscription: Subscription) -> Reason | None:
        text, forbid = subscription.filter, self._dialect.session.forbid
        if not topics.is_filter(text):
            forbid("a topic filter is empty, or has a wildcard out of place")
            return Reason.BAD_TOPIC_FILTER
        if text.startswith(topics.SHARED_PREFIX):
            forbid("the broker would take $share for a topic, and share nothing")
            return Reason.NO_SHARED_SUBSCRIPTIONS
        is_full = len(self.qos) >= MAX_SUBSCRIPTIONS or self._characters > MAX_FILTER_CHARACTERS
        if is_full and text not in self.qos:
            forbid("the connection has too many subscriptions")
            return Reason.QUOTA_EXCEEDED
        if not self._dialect.allows_subscription(text, subscription.qos):
            return Reason.NOT_AUTHORIZED
        return None

    def forget(self, text: str) -> None:
        if self.qos.pop(text, None) is not None:
            self._characters -= len(text)

    def revoked(self) -> Steps[list[str]]:
        found = []
        for text, qos in list(self.qos.items()):
            if not self._dialect.still_allows_subscription(text, qos):
                found.append(text)
            yield None
        return found

    def await_suback(self, packet_id: int, codes: bytes) -> None:
        """Only the allowed filters of this SUBSCRIBE are forwarded."""
        self._awaited_codes += len(codes)
        if packet_id in self._refusals or self._awaited_codes > MAX_AWAITED_CODES:
            cause = "a packet id is in use, or too many partly refused SUBSCRIBEs are unanswered"
            raise PacketError(cause, Reason.PROTOCOL_ERROR)
        self._refusals[packet_id] = codes

    def complete_suback(self, body: bytes) -> bytes:
        """The broker's SUBACK, with mqgate's refusals put in their places."""
        answer = packets.read_suback(body, self._version)
        if codes := self._refusals.pop(answer.packet_id, None):
            self._awaited_codes -= len(codes)
            # A broker may stop at the first filter that it refuses.
            given = iter(answer.codes)
            merged = bytes(code or next(given, Reason.UNSPECIFIED_ERROR) for code in codes)
            answer = Suback(answer.packet_id, merged, answer.properties)
        return answer.encode(self._version)
