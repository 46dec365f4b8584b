"""What one broker makes of MQTT's topics, for one connection."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from mqgate.runtime.session import Session

TopicTest = Callable[[list[str]], bool]  # whether all of them are allowed


class Dialect(ABC):
    """Asks the session in the broker's own names.

    An `allows_…` method logs its refusal, by `session.allows` or `session.forbid`, and returns
    False. A yes is always acted on. A client's topics and filters are valid by the standard when
    they get here, and no filter starts with `$share/`.

    There is one for each connection, so give a subclass `__slots__`.
    """

    __slots__ = ("client_id", "session")

    # If not, mqgate answers every PUBREL itself: it can only be for a publish that was dropped.
    has_qos_2 = True

    def __init__(self, session: Session, client_id: str) -> None:
        self.session = session
        self.client_id = client_id  # as the broker gets it

    @abstractmethod
    def allows_publish(self, topic: str) -> bool:
        """A yes is cached until the session forgets its verdicts."""

    def allows_will(self, topic: str) -> bool:
        """Asked before the broker is dialled."""
        return self.allows_publish(topic)

    @abstractmethod
    def allows_subscription(self, filter: str, qos: int) -> bool:
        """Whether the user may read all that the filter matches."""

    def allows_unsubscribe(self, filter: str) -> bool:
        """A no ends the connection, since only MQTT 5 has a way to refuse."""
        return True

    @abstractmethod
    def allows_delivery(self, topic: str) -> bool:
        """Asked of each delivery, and of Response Topics where those are checked. A yes is cached.

        A message from another protocol can have any topic: empty, with wildcards or NUL, or not
        UTF-8, which is decoded with `surrogateescape`. This must not raise for any.
        """

    def source_of_deliveries(self) -> tuple[str, str | None]:
        """The kind that a delivery needs `read` on, and its name if that is always the same."""
        return "topic", None

    def quick_test(self, action: str) -> TopicTest | None:
        """For `write` and `allows_publish`, or `read` and `allows_delivery`: a cheap stand-in.

        It spares a decision for each new topic (see `Session.key_test`), and logs nothing. Its yes
        is final, and after its no the full method is asked. It is made after the full method has
        said yes twice, and kept until the session forgets its verdicts. It is given only valid
        UTF-8 that is not empty and has no NUL, `+` or `#`.
        """
        return None

    def before_read(self) -> None:  # noqa: B027
        """Called before each read of the client's is judged, to forget verdicts that are stale."""

    # After a reload or a new login. These ask `session.still_allows`, and a no disconnects.

    @abstractmethod
    def still_allows_client_id(self) -> bool: ...

    @abstractmethod
    def still_allows_will(self, topic: str) -> bool: ...

    @abstractmethod
    def still_allows_subscription(self, filter: str, qos: int) -> bool: ...
