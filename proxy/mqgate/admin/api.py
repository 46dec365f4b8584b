"""The JSON API. The caller has checked that the request is an administrator's."""

import json
import time
from collections.abc import Collection
from urllib.parse import parse_qsl

import trio

from mqgate.addresses import parse_ip
from mqgate.admin.access import LISTENER
from mqgate.admin.http import JSON, HttpError, HttpRequest, HttpResponse
from mqgate.admin.readiness import Readiness
from mqgate.admin.recent import RecentDenials, TrafficHistory
from mqgate.config.topic_filters import with_typed_filters_read
from mqgate.diagnostics import did_you_mean
from mqgate.policy import KINDS, Request, Subject, explain
from mqgate.policy.rule import CONNECT
from mqgate.runtime.explain import AccessQuery, evaluate, subjects_of
from mqgate.server.log import Fields
from mqgate.server.reload import Reloader
from mqgate.server.supervisor import Supervisor

_ROWS_PER_CHECKPOINT = 200
_MAX_FAULTS = 100
_SEARCHED = ("id", "listener", "user", "peer", "vhost", "client_name", "consuming")
_EXPLAIN = ("user", "action", "kind", "name", "from", "listener", "vhost", "routing_key")


class AdminApi:
    def __init__(self, supervisor: Supervisor, reloader: Reloader, readiness: Readiness) -> None:
        self.denied = RecentDenials()
        self.traffic = TrafficHistory(supervisor)
        self._supervisor = supervisor
        self._reloader = reloader
        self._readiness = readiness

    async def connections(self, request: HttpRequest, admin: str) -> HttpResponse:
        query = _parameters(request, ("user", "listener", "search", "limit"))
        limit = query.pop("limit", "999999999")
        if not (limit.isascii() and limit.isdecimal() and len(limit) < 10):
            raise HttpError(400, "limit must be a whole number")
        search = query.pop("search", "").casefold()
        rows = await self._supervisor.connections()
        rows.sort(key=lambda row: row["since"], reverse=True)  # type: ignore[arg-type, return-value]
        total, listed = 0, []
        for number, row in enumerate(rows):
            if number % _ROWS_PER_CHECKPOINT == 0:
                await trio.lowlevel.checkpoint()
            if query.items() <= row.items() and (not search or _mentions(row, search)):
                total += 1
                if total <= int(limit):
                    listed.append(json.dumps(row))
        body = f'{{"total": {total}, "connections": [{", ".join(listed)}]}}\n'
        return HttpResponse(body.encode(), JSON)

    async def close(self, request: HttpRequest, admin: str) -> HttpResponse:
        connection = request.path.rpartition("/")[2]
        if not await self._supervisor.close(connection):
            raise HttpError(404, "there is no such connection")
        self._audit(request, admin, action="close", connection=connection)
        return HttpResponse(b"", status=204)

    async def reload(self, request: HttpRequest, admin: str) -> HttpResponse:
        self._audit(request, admin, action="reload")
        faults = await self._reloader.reload()
        return HttpResponse.json(self._reload_state(), 422 if faults else 200)

    async def denials(self, request: HttpRequest, admin: str) -> HttpResponse:
        return HttpResponse.json({"denials": self.denied.newest_first()})

    async def status(self, request: HttpRequest, admin: str) -> HttpResponse:
        snapshot, connections = self._supervisor.snapshot, self._supervisor.open_connections()
        listeners = [
            {
                "name": name,
                "protocol": listener.protocol,
                "listen": str(listener.listen),
                "mode": listener.mode,
                "broker_up": self._readiness.answers.get(name),
                "connections": connections[name],
                "kinds": {kind: KINDS[kind] for kind in listener.broker_spec.kinds},
                "has_vhosts": listener.broker_spec.has_vhosts,
            }
            for name, listener in snapshot.listeners.items()
        ]
        return HttpResponse.json(
            {
                "user": admin,
                "time": time.time(),
                "obstacles": self._readiness.obstacles(),
                "workers": len(self._supervisor.workers),
                "listeners": listeners,
                "reload": self._reload_state(),
                "traffic": list(self.traffic.samples),
            }
        )

    async def explain(self, request: HttpRequest, admin: str) -> HttpResponse:
        snapshot = self._supervisor.snapshot
        try:
            answer = evaluate(snapshot, _access_query(_parameters(request, _EXPLAIN)))
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        allowed, rule, reason = answer.decision
        # This reads every rule, so it runs beside the event loop.
        rules = () if answer.subject.super else snapshot.policy.rules
        notes = await trio.to_thread.run_sync(
            explain.lines, rules, answer.subject, answer.request, rule
        )
        verdict = {"allowed": allowed, "reason": reason, "rule": rule and rule.label}
        about = {"listener": answer.listener, "quota": self._quota(answer.subject)}
        return HttpResponse.json({**verdict, **about, "notes": notes})

    async def quotas(self, request: HttpRequest, admin: str) -> HttpResponse:
        query = _parameters(request, ("user", "groups"))
        if "user" not in query:
            raise HttpError(400, "give user")
        groups = frozenset(query["groups"].split(",")) if "groups" in query else None
        try:
            subjects = subjects_of(self._supervisor.snapshot, query["user"], groups)
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        by_listener = {subject.listener: self._quota(subject) for subject in subjects}
        return HttpResponse.json({"user": query["user"], "listeners": by_listener})

    def _quota(self, subject: Subject) -> Fields:
        return {
            key: {
                "limit": limit.amount,
                "use": self._supervisor.quotas.use(key, limit),
                "shared": limit.shared,
                "entry": str(limit.origin),
            }
            for key, limit in self._supervisor.snapshot.quotas.of(subject).items()
        }

    def _reload_state(self) -> Fields:
        snapshot, faults = self._supervisor.snapshot, self._reloader.faults
        return {
            "ok": not faults,
            "errors": [str(fault) for fault in faults[:_MAX_FAULTS]],
            "loaded_at": self._reloader.loaded_at,
            "users": len(snapshot.users.users),
            "rules": len(snapshot.policy.rules),
            "sources": [
                dict(zip(("name", "fetched_at", "failing", "expired"), source, strict=True))
                for source in self._reloader.sources()
            ],
        }

    def _audit(self, request: HttpRequest, admin: str, **fields: object) -> None:
        about = {"listener": LISTENER, "peer": str(request.peer), "user": admin}
        self._supervisor.record("admin_action", {**about, **fields})


def _mentions(row: Fields, search: str) -> bool:
    return any(search in str(row[key] or "").casefold() for key in _SEARCHED)


def _parameters(request: HttpRequest, known: Collection[str]) -> dict[str, str]:
    """A misspelt one is refused: ignoring it would answer a different query."""
    query: dict[str, str] = {}
    for name, value in parse_qsl(request.query, keep_blank_values=True, errors="surrogateescape"):
        if name not in known:
            hint = did_you_mean(name[:100], known) or f"; use {', '.join(known)}"
            raise HttpError(400, f"unknown parameter {name[:100]!r}{hint}")
        if name in query:
            raise HttpError(400, f"{name} is given twice")
        query[name] = value
    return query


def _access_query(query: dict[str, str]) -> AccessQuery:
    action, kind = query.get("action", "").lower(), query.get("kind", "").lower()
    needed = ["user", "action"]
    if action != CONNECT:
        needed += ["kind"] if kind == "cluster" else ["kind", "name"]
    if missing := [name for name in needed if name not in query]:
        raise ValueError(f"give {', '.join(missing)}")
    name = query["name"] if "name" in needed else ""
    request = Request(action, kind, name, query.get("vhost"), query.get("routing_key"))
    request = with_typed_filters_read(request, query["user"])
    address = parse_ip(query["from"]) if "from" in query else None
    return AccessQuery(query["user"], request, address, query.get("listener"))
