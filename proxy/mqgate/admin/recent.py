"""What happened lately, for the page: refusals, and the traffic of the last minutes."""

import time
from collections import Counter, deque

import trio

from mqgate.caches import RecentDict
from mqgate.server.log import Fields
from mqgate.server.supervisor import Supervisor

MAX_KEPT_PER_EVENT = 100
_MAX_TEXT_LENGTH = 500
_SAMPLE_SECONDS = 2
_MAX_SAMPLES = 151


class RecentDenials:
    """Repeats are counted. Each event has its own limit, so a port scan hides no denial."""

    def __init__(self) -> None:
        self._kept: dict[str, RecentDict[str, Fields]] = {
            event: RecentDict(MAX_KEPT_PER_EVENT)
            for event in ("denied", "revoked", "login_failed", "refused")
        }

    def observe(self, event: str, fields: Fields) -> None:
        kept = self._kept.get(event)
        if kept is None:
            return
        entry = {name: _clipped(value) for name, value in fields.items() if value is not None}
        key = repr([item for item in entry.items() if item[0] != "connection"])
        before = kept.get(key, {}).get("count")
        count = before + 1 if isinstance(before, int) else 1
        kept.remember(key, {"event": event, "time": time.time(), "count": count, **entry})

    def newest_first(self) -> list[Fields]:
        entries = [entry for kept in self._kept.values() for entry in kept.values()]
        return sorted(entries, key=lambda entry: entry["time"], reverse=True)  # type: ignore[arg-type, return-value]


def _clipped(value: object) -> object:
    too_long = isinstance(value, str) and len(value) > _MAX_TEXT_LENGTH
    return f"{str(value)[:_MAX_TEXT_LENGTH]}…" if too_long else value


class TrafficHistory:
    """`samples` hold totals since the start, over all listeners."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.samples: deque[dict[str, float]] = deque(maxlen=_MAX_SAMPLES)
        self._supervisor = supervisor

    async def run(self) -> None:
        while True:
            admin = self._supervisor.snapshot.settings.admin
            if admin and admin.groups:  # otherwise the page is off
                totals: Counter[str] = Counter(bytes_in=0, bytes_out=0, denied=0)
                for (_, what), count in (await self._supervisor.counts()).items():
                    totals[what] += count
                self.samples.append({"time": time.time(), **totals})
            await trio.sleep(_SAMPLE_SECONDS)
