"""One direction of a connection: cuts bytes into frames, and forwards untouched runs whole."""

from abc import ABC, abstractmethod

from mqgate.wire import Chunk
from mqgate.wire.amqp091.frames import BODY, FRAME_END, FRAME_HEAD, OVERHEAD, ConnectionException


class NotYet(Exception):
    """The frame cannot be dealt with now. It is offered again when the stream is resumed."""


class OutOfTime(NotYet):
    """The connection's turn is over, so the stream is to be resumed in its next one."""


class FrameStream(ABC):
    """Method and header frames are held until whole. Body frames pass through as they come."""

    def __init__(self, output: list[Chunk], largest_payload: int) -> None:
        self.output = output
        self.largest_payload = largest_payload
        self.stalled = False
        self.out_of_time = False
        self.stopped = False
        self._held = bytearray()
        self._wanted = 0  # the size at which what is held is worth another look
        self._rest = 0  # of the frame that is passing through
        self._dropping = False
        self._inserts: list[bytes] = []

    @abstractmethod
    def skim(self, data: bytes, at: int) -> int:
        """The fast path: the end of the frames from `at` on that go out as they are.

        That may lie beyond `data`, if the last frame is to pass through unseen.
        """

    @abstractmethod
    def on_frame(self, kind: int, number: int, frame: bytes) -> None:
        """Any frame but a body, on channel `number`. Nothing goes out unless it is `send`."""

    @abstractmethod
    def on_body(self, number: int, size: int) -> bool:
        """Whether to forward the body frame that begins."""

    @property
    def writing_frame(self) -> bool:
        """Whether the peer has been sent only a part of a frame."""
        return self._rest > 0 and not self._dropping

    @property
    def owes(self) -> bool:
        """Whether something that was sent still waits behind such a frame."""
        return bool(self._inserts)

    def send(self, frame: bytes) -> None:
        """Now, or else straight after the frame that is passing through."""
        if not self.stopped:
            (self._inserts if self.writing_frame else self.output).append(frame)

    def stop(self, last_frame: bytes) -> None:
        """Finish the frame that is passing through, send this one, and discard all the rest."""
        self.send(last_frame)
        self.stopped = True

    def resume(self) -> None:
        self.stalled = False
        self._wanted = 0
        self.feed(b"")

    def feed(self, data: bytes) -> None:
        if self._held:
            self._held += data
            if self.stalled or len(self._held) < self._wanted:
                return
            data = bytes(self._held)
            self._held.clear()
        at = start = 0  # data[start:at] is to be forwarded
        end = len(data)
        try:
            while True:
                if self._rest:
                    step = min(self._rest, end - at)
                    at += step
                    self._rest -= step
                    if self._dropping:
                        start = at
                    if self._rest:
                        return
                    if self._inserts:
                        start = self._forward(data, start, at)
                        self.output += self._inserts
                        self._inserts.clear()
                if at == end or self.stopped:
                    return
                at = self.skim(data, at)
                if at >= end:
                    self._rest, self._dropping, at = at - end, False, end
                    return
                if end - at < FRAME_HEAD.size:
                    self._hold(data, at, FRAME_HEAD.size)
                    return
                kind, number, size = FRAME_HEAD.unpack_from(data, at)
                if size > self.largest_payload:
                    raise ConnectionException(
                        f"a frame of {size} bytes is over {self.largest_payload}"
                    )
                if kind == BODY:
                    start = self._begin_body(data, start, at, number, size)
                    continue
                after = at + size + OVERHEAD
                if after > end:
                    self._hold(data, at, after - at)
                    return
                start = self._forward(data, start, at)
                if data[after - 1] != FRAME_END[0]:
                    raise ConnectionException("a frame lacks its end marker")
                self.on_frame(kind, number, data[at:after])
                at = start = after
        except NotYet as cause:
            self.stalled, self.out_of_time = True, isinstance(cause, OutOfTime)
            self._hold(data, at, 0)
        finally:
            self._forward(data, start, at)

    def _begin_body(self, data: bytes, start: int, at: int, number: int, size: int) -> int:
        # Set first, so that what `on_body` sends waits for the end of this frame.
        self._rest, self._dropping = size + OVERHEAD, False
        try:
            self._dropping = not self.on_body(number, size)
        except (ConnectionException, NotYet):
            self._rest = 0
            raise
        return self._forward(data, start, at) if self._dropping else start

    def _forward(self, data: bytes, start: int, end: int) -> int:
        if start < end:
            self.output.append(data if end - start == len(data) else memoryview(data)[start:end])
        return end

    def _hold(self, data: bytes, at: int, wanted: int) -> None:
        self._held += memoryview(data)[at:]
        self._wanted = wanted
