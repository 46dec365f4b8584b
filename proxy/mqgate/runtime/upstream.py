"""The way to a listener's broker: dialling it, and telling its faults from a client's."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import trio

from mqgate.addresses import Endpoint
from mqgate.config import Listener
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.transport.stream import Stream, connect

# For a login at the broker or a request of mqgate's own, from the dial to the last answer.
ANSWER_SECONDS = 8.0
# A broker that has not accepted by then is passed over, well inside the client's login time.
DIAL_SECONDS = 3.0
# Some brokers queue only 50 new connections. A crowd dialling at once would overflow that, and
# then retry all at once too.
_MAX_DIALS_AT_ONCE = 40


class Account(NamedTuple):
    """A login at the broker. Without a user name, mqgate relies on its certificate or on none."""

    username: str | None
    password: bytes | None
    mechanism: str

    def __repr__(self) -> str:
        return f"Account({self.username!r})"


@contextlib.contextmanager
def asking_broker(deadline: float = math.inf) -> Iterator[trio.CancelScope]:
    """Whatever goes wrong inside is the broker's fault, and raises `BrokerUnavailable`.

    So do not talk to the client inside. It ends after `ANSWER_SECONDS`, or sooner at `deadline`.
    """
    ends = min(deadline, trio.current_time() + ANSWER_SECONDS)
    try:
        with trio.CancelScope(deadline=ends) as timer:
            yield timer
        if timer.cancelled_caught:
            raise trio.TooSlowError
    except trio.TooSlowError:
        raise BrokerUnavailable("the broker did not answer in time") from None
    except (Disconnected, ProtocolError) as error:
        raise BrokerUnavailable(str(error)) from error


class Dialer:
    """Dials for one listener. Its upstreams are tried in turn, from the one that accepted last."""

    def __init__(self) -> None:
        self._first_to_try = 0
        self._dialling: dict[Endpoint | None, trio.Semaphore] = defaultdict(
            lambda: trio.Semaphore(_MAX_DIALS_AT_ONCE)
        )

    async def dial(self, listener: Listener, address: Endpoint | None) -> Stream:
        async with self._dialling[address]:
            return await self._dial(listener, address)

    async def _dial(self, listener: Listener, address: Endpoint | None) -> Stream:
        upstream = listener.upstream
        addresses = (address,) if address else upstream.address
        tls = upstream.tls.context(listener.protocol_spec.alpn) if upstream.tls else None
        server_name = upstream.tls.server_name if upstream.tls else None
        causes = []
        first = self._first_to_try
        for step in range(len(addresses)):
            index = (first + step) % len(addresses)
            try:
                with trio.fail_after(DIAL_SECONDS):
                    stream = await connect(addresses[index], tls, server_name)
            except (OSError, trio.TooSlowError) as error:
                cause = error if isinstance(error, OSError) else "timed out"
                causes.append(f"{addresses[index]}: {cause}")
                if not address:  # the caller's time may run out before a later one is tried
                    self._first_to_try = index + 1
                continue
            if not address:
                self._first_to_try = index
            stream.dialled = addresses[index], trio.current_time()
            return stream
        raise BrokerUnavailable("; ".join(causes))
