"""What a handshake has settled."""

from typing import NamedTuple


class Terms(NamedTuple):
    version: int
    keep_alive: int = 0  # in seconds; 0 means none
    will_topic: str | None = None
    authentication_method: str | None = None  # set if the client may authenticate again
    may_be_resumed: bool = False  # so it can hold subscriptions that mqgate has not seen
