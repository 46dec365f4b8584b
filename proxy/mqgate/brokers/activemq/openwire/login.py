"""Waits for a client's login.

The Java client connects in `createConnection`, and logs in only at the first use of that
connection. In a pool, days can lie between the two, with nothing but keep-alives.
"""

import trio

from mqgate.brokers.activemq.client_ids import MAX_ID_BYTES
from mqgate.brokers.activemq.openwire.reading import read_frame
from mqgate.errors import Disconnected, ProtocolError
from mqgate.runtime.session import Session
from mqgate.transport.stream import Stream
from mqgate.wire.openwire import frames
from mqgate.wire.openwire.codec import Record, decode
from mqgate.wire.openwire.layouts import Type

# A `failover:` client opens each reconnection with a ConnectionControl that its login repeats.
_BEFORE_LOGIN = (Type.CONNECTION, Type.CONNECTION_CONTROL, Type.KEEP_ALIVE, Type.SHUTDOWN)
# Keep-alives up to this rate do not use up `limits.login_bytes`.
_FREE_BYTES_PER_SECOND = len(frames.KEEP_ALIVE) / frames.MIN_KEEP_ALIVE_SECONDS


async def read_login(session: Session, client: Stream, version: int, idle_seconds: float) -> Record:
    began, limit = trio.current_time(), session.limits.login_bytes
    while True:
        with session.idle_before_login():
            await _wait_for_frame(client, idle_seconds)
        free = int((trio.current_time() - began) * _FREE_BYTES_PER_SECOND)
        client.allowance = limit + min(free, client.received)
        command = decode(await read_frame(client, limit), version, _BEFORE_LOGIN)
        if command["type"] == Type.SHUTDOWN:
            raise Disconnected("the client left before its login")
        if command["type"] != Type.CONNECTION:
            await client.send_all(frames.KEEP_ALIVE)
        elif command["master_connector"]:
            raise ProtocolError("only a broker may connect as a master connector")
        elif not 0 < len(command["id"]["connection"]) <= MAX_ID_BYTES:
            raise ProtocolError(f"a connection id is empty or over {MAX_ID_BYTES} bytes")
        else:
            return command


async def _wait_for_frame(client: Stream, idle_seconds: float) -> None:
    """Send keep-alives until the first byte of a frame has come."""
    with trio.move_on_after(frames.max_silence(idle_seconds)):
        while True:
            with trio.move_on_after(frames.keep_alive_period(idle_seconds)):
                return client.unread(await client.read_exactly(1))
            await client.send_all(frames.KEEP_ALIVE)
    raise Disconnected("the client fell silent")
