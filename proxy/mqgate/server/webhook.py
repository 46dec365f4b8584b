"""Posts log events in batches. However the receiver behaves, traffic does not wait for it."""

import importlib
import json
import secrets
from collections import deque
from typing import NamedTuple

import trio

from mqgate.config.logins import Webhook
from mqgate.plugins import SourceError
from mqgate.server.log import Fields, describe_bug
from mqgate.server.supervisor import Supervisor

FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 30
FINAL_POST_SECONDS = 2
_MAX_BATCH_BYTES = 512 * 1024
# The receiver objects to the batch itself, so sending it again would block all that follow.
_NOT_RETRIED = frozenset({400, 413, 422})


class _Batch(NamedTuple):
    id: str
    events: int
    body: bytes


class WebhookSender:
    """Follows the settings in force, so a reload can start, move or stop it."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0
        self._batch: _Batch | None = None
        self._dropped = 0  # since the start
        self._logged_drops = 0
        self._woken = trio.Event()
        supervisor.log.sinks.append(self._enqueue)

    def _enqueue(self, line: Fields) -> None:
        settings = self._supervisor.snapshot.settings.webhook
        if settings is None or line["event"] not in settings.events:
            return
        encoded = json.dumps(line, default=str).encode()
        if self._queued_bytes + len(encoded) > settings.queue:
            self._dropped += 1
        else:
            self._queue.append(encoded)
            self._queued_bytes += len(encoded)
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                await self._woken.wait()
                if settings := self._supervisor.snapshot.settings.webhook:
                    await trio.sleep(settings.every)
                self._woken = trio.Event()
                wait = FIRST_RETRY_SECONDS
                while not await self._post_all():
                    await trio.sleep(wait)
                    wait = min(2 * wait, MAX_RETRY_SECONDS)
        finally:
            self._supervisor.log.print_repeats()
            if self._queue:
                importlib.import_module("httpx")  # is slow, and would use up the time below
            with trio.move_on_after(FINAL_POST_SECONDS, shield=True):
                await self._post_all()
            self._drop_all()

    async def _post_all(self) -> bool:
        """Whether nothing is left to send."""
        self._log_drops()
        settings = self._supervisor.snapshot.settings.webhook
        if settings is None:
            self._drop_all()
        if settings is None or not (self._batch or self._queue):
            return True
        try:
            async with await settings.client() as client:
                while self._supervisor.snapshot.settings.webhook == settings:
                    self._batch = batch = self._batch or self._next_batch(settings)
                    headers = {"Content-Type": "application/json", "Idempotency-Key": batch.id}
                    async with settings.request(client, "POST", headers, content=batch.body) as it:
                        self._answered(batch, it.status_code)
                    if not self._queue:
                        return True
        except SourceError as error:
            self._supervisor.record("webhook_failed", {"reason": str(error)})
        except Exception as error:
            self._supervisor.record("internal_error", describe_bug(error))
        return False

    def _answered(self, batch: _Batch, status: int) -> None:
        if status in _NOT_RETRIED:
            self._dropped += batch.events
        if status in _NOT_RETRIED or 200 <= status < 300:
            self._batch = None
            self._log_drops()
        if not 200 <= status < 300:
            raise SourceError(f"the server answered {status}")

    def _next_batch(self, settings: Webhook) -> _Batch:
        events: list[bytes] = []
        size = 0
        while self._queue and len(events) < settings.batch and size < _MAX_BATCH_BYTES:
            events.append(self._queue.popleft())
            size += len(events[-1])
        self._queued_bytes -= size
        body = b'{"dropped": %d, "events": [%b]}' % (self._dropped, b", ".join(events))
        return _Batch(secrets.token_hex(16), len(events), body)

    def _drop_all(self) -> None:
        self._dropped += len(self._queue) + (self._batch.events if self._batch else 0)
        self._queue.clear()
        self._queued_bytes, self._batch = 0, None
        self._log_drops()

    def _log_drops(self) -> None:
        if fresh := self._dropped - self._logged_drops:
            self._logged_drops = self._dropped
            self._supervisor.record("webhook_dropped", {"events": fresh})
