"""A worker that stands still or meets a bug takes nobody else with it."""

import os
import signal
import socket
from types import SimpleNamespace

import trio

from mqgate.addresses import Endpoint, parse_ip
from mqgate.server.channel import Channel
from mqgate.server.connection import Arrival, Connection
from mqgate.server.worker import Worker
from mqgate.server.worker_process import HubLine
from tests.harness.gate import gate
from tests.harness.processes import HOST, eventually, free_port
from tests.harness.sessions import Rig


def test_a_worker_that_stands_still_is_replaced_and_reloads_go_on(tmp_path):
    listener = {"protocol": "amqp", "upstream": {"address": f"{HOST}:{free_port()}"}}
    with gate(tmp_path, listener, {"alice": {}, "bob": {}}, [], workers=2) as running:
        stuck = running.wait_for("worker_started", worker=1)["pid"]
        os.kill(stuck, signal.SIGSTOP)
        try:
            running.change(users={"alice": {}})
        except AssertionError:
            os.kill(stuck, signal.SIGKILL)
            raise
        eventually(lambda: len(running.events("worker_started", worker=1)) == 2)
        assert [each["worker"] for each in running.events("worker_died")] == [1]


def test_events_that_the_hub_has_yet_to_take_are_bounded_in_bytes():
    async def flood():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            async with trio.open_nursery() as nursery:
                hub = HubLine()
                hub.channel = Channel(ours, None, nursery)
                for _ in range(1000):
                    hub.record("denied", {"resource": "x" * 30_000})
                nursery.cancel_scope.cancel()
        return sum(map(len, hub.channel.link.backlog))

    assert 0 < trio.run(flood) < 5 * 2**20


def test_a_bug_in_one_filter_does_not_break_the_connection_list():
    rig = Rig("amqp", [])
    arrival = Arrival("1", "amqp", parse_ip(HOST), 1, Endpoint(HOST, 7000), 1)
    with socket.socket() as sock:
        connection = Connection(SimpleNamespace(site=rig.site), sock, arrival, None)
        connection._relay = SimpleNamespace(filter=SimpleNamespace(consuming=lambda: 1 / 0))
        assert connection.describe()["consuming"] == []
    assert [each["error"] for each in rig.events("internal_error")] == ["ZeroDivisionError"]


def test_a_listener_that_moves_to_another_broker_judges_those_it_drains():
    before = Rig("amqp", [], listener={"mode": "observe"})
    after = Rig("amqp", [], listener={"upstream": {"address": f"{HOST}:7002"}, "deny_from": HOST})

    async def moved():
        async with trio.open_nursery() as nursery:
            worker = Worker(before, nursery, first=True)
            await worker.use(before.site.snapshot)
            site = worker._frontends["amqp"].site
            await worker.use(after.site.snapshot)
            nursery.cancel_scope.cancel()
        return site.listener

    listener = trio.run(moved)
    assert listener.upstream == before.site.listener.upstream
    assert (listener.mode, listener.admits(parse_ip(HOST))) == ("enforce", False)
