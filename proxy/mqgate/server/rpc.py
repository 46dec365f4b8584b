"""Calls between the supervisor and a worker process, over a socket pair that only they hold."""

import contextlib
import inspect
import itertools
import pickle
import socket
from importlib.metadata import version
from typing import Any

import trio

from mqgate.errors import Disconnected
from mqgate.transport.stream import Stream

# Read at import. After an upgrade in place, a restarted worker has another than its supervisor.
VERSION = version("mqgate")
_LENGTH_BYTES = 4


class RpcChannel:
    """The other end calls methods of `target`. Plain methods run in the order of their calls."""

    def __init__(self, sock: socket.socket, target: object, nursery: trio.Nursery) -> None:
        self.stream = Stream(sock, "other process")
        self._target = target
        self._nursery = nursery
        self._numbers = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Any]] = {}
        self._flushing = False
        self._lost = False
        self._pushed = 0

    @property
    def unsent(self) -> int:
        """Bytes that the other end has yet to take."""
        return self._pushed - self.stream.sent

    def tell(self, method: str, *arguments: object) -> None:
        """Call without waiting. Lost if the other end is gone."""
        self._send((None, method, arguments))

    async def call(self, method: str, *arguments: object) -> Any:
        """Raises `Disconnected`, or the `OSError` that the method raised."""
        if self._lost:
            raise Disconnected
        number = next(self._numbers)
        self._waiting[number], answers = trio.open_memory_channel[Any](1)
        try:
            self._send((number, method, arguments))
            answer = await answers.receive()
        finally:
            self._waiting.pop(number, None)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def run(self) -> None:
        """Returns when the other end is gone."""
        buffer = bytearray()
        with self.stream, contextlib.suppress(Disconnected):
            while True:
                buffer += await self.stream.receive(16 * 1024)
                while len(buffer) >= (
                    end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])
                ):
                    message = pickle.loads(buffer[_LENGTH_BYTES:end])
                    del buffer[:end]
                    self._dispatch(*message)
        self._lost = True
        for number in list(self._waiting):
            self._dispatch(number, None, Disconnected())

    def _dispatch(self, number: int | None, name: str | None, payload: Any) -> None:
        if name is None:
            if number is not None and (waiting := self._waiting.pop(number, None)):
                waiting.send_nowait(payload)
        elif inspect.iscoroutinefunction(method := getattr(self._target, name)):
            self._nursery.start_soon(self._answer, number, method, payload)
        else:
            method(*payload)

    async def _answer(self, number: int | None, method: Any, arguments: tuple[object, ...]) -> None:
        try:
            result = await method(*arguments)
        except OSError as error:
            result = error
        if number is not None:
            self._send((number, None, result))

    def _send(self, message: object) -> None:
        if self._lost:
            return
        data = pickle.dumps(message)
        self._pushed += _LENGTH_BYTES + len(data)
        with contextlib.suppress(Disconnected):
            self.stream.push((len(data).to_bytes(_LENGTH_BYTES), data))
        if self.stream.backlog and not self._flushing:
            self._flushing = True
            self._nursery.start_soon(self._flush)

    async def _flush(self) -> None:
        with contextlib.suppress(Disconnected, trio.ClosedResourceError, ValueError):
            await self.stream.flush()
        self._flushing = False
