"""Posting audit events."""

import contextlib
import json
import os
from types import SimpleNamespace

import pytest
import trio

from mqgate.config.logins import Webhook
from mqgate.server import webhook
from mqgate.server.log import Log
from tests.brokers.rabbitmq.frames import Client
from tests.support.gate import gate
from tests.support.processes import eventually
from tests.system.logins.helpers import RULES, USERS, amqp, is_refused, round_trip_works


def delivered(web):
    batches = [json.loads(each.body) for each in web.seen if each.status == 204]
    return [event for batch in batches for event in batch["events"]]


class FakeSupervisor:
    def __init__(self, descriptor, **settings):
        self.log = Log(descriptor)
        self.recorded = []
        self.use(**settings)

    def use(self, **settings):
        hook = Webhook.model_validate({"every": "10ms", **settings}) if settings else None
        self.snapshot = SimpleNamespace(settings=SimpleNamespace(webhook=hook))

    def record(self, event, fields):
        self.recorded.append((event, fields))

    def logins(self, count):
        for number in range(count):
            self.log.write("login", {"user": number})

    @property
    def dropped(self):
        return sum(fields["events"] for name, fields in self.recorded if name == "webhook_dropped")


@pytest.fixture
def posting(monkeypatch, tmp_path):
    monkeypatch.setattr(webhook, "FIRST_RETRY_SECONDS", 0.01)

    @contextlib.asynccontextmanager
    async def start(**settings):
        descriptor = os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT)
        supervisor = FakeSupervisor(descriptor, **settings)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(webhook.WebhookSender(supervisor).run)
            yield supervisor
            nursery.cancel_scope.cancel()
        supervisor.log.close()

    return start


async def until(condition):
    await trio.to_thread.run_sync(eventually, condition)


async def test_a_batch_is_sent_again_until_it_is_taken(posting, web):
    async with posting(url=web.serve("/hook", 503), batch="4", token="t0ken") as supervisor:
        supervisor.logins(10)
        supervisor.log.write("reloaded", {})
        await until(lambda: len(web.seen) >= 3)
        web.serve("/hook", 204)
        await until(lambda: len(delivered(web)) == 10)
    assert [event["user"] for event in delivered(web)] == list(range(10))
    keys = [each.headers["Idempotency-Key"] for each in web.seen]
    assert (len(set(keys[:-2])), len(set(keys))) == (1, 3)
    assert web.seen[0].headers["Authorization"] == "Bearer t0ken"
    assert ("webhook_failed", {"reason": "the server answered 503"}) in supervisor.recorded
    assert supervisor.dropped == 0


async def test_a_full_queue_counts_what_it_drops(posting, web):
    async with posting(url=web.serve("/hook", 204), queue="2kb") as supervisor:
        supervisor.logins(100)
        await until(lambda: delivered(web))
    assert 0 < len(delivered(web)) == 100 - supervisor.dropped < 30
    assert json.loads(web.seen[0].body)["dropped"] == supervisor.dropped


async def test_a_batch_that_the_receiver_objects_to_does_not_block_the_rest(posting, web):
    async with posting(url=web.serve("/hook", 400)) as supervisor:
        supervisor.logins(3)
        await until(lambda: supervisor.dropped == 3)
        web.serve("/hook", 204)
        supervisor.logins(1)
        await until(lambda: delivered(web))
    assert [each.status for each in web.seen] == [400, 204]


async def test_the_queue_follows_a_new_url_and_is_counted_when_there_is_none(posting, web):
    async with posting(url=web.serve("/old", 302)) as supervisor:
        supervisor.logins(2)
        await until(lambda: web.seen)
        supervisor.use(url=web.serve("/new", 204))
        await until(lambda: len(delivered(web)) == 2)
        supervisor.logins(3)
        supervisor.use()
        await until(lambda: supervisor.dropped == 3)
    assert {each.path for each in web.seen} == {"/old", "/new"}


def test_audit_events_of_every_worker_arrive_and_a_stop_sends_the_last(rabbit, web, tmp_path):
    hook = {"url": web.serve("/hook/path-secret", 204), "every": "10ms"}
    with gate(tmp_path, amqp(rabbit), USERS, RULES, webhook=hook, workers=2) as running:
        with Client(running.port, "alice") as client:
            eventually(lambda: delivered(web))
            running.change(settings={"webhook": hook | {"every": "1h"}})
            assert round_trip_works(client)
            assert is_refused(running.port, "alice", "wrong-secret")
        eventually(lambda: len(running.events("closed")) == 2)
        assert len(delivered(web)) == 1
        running.process.terminate()
        running.process.wait(60)
    audited = ("login", "changed", "closed")
    audit = [each for each in running.events() if each["event"].startswith(audited)]
    assert delivered(web) == audit
    assert len(audit) == 5
    assert "-secret" not in running.log.read_text()
