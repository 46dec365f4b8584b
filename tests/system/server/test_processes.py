"""Workers, signals and the log's reader."""

import contextlib
import itertools
import json
import os
import signal
import subprocess

import psutil

from tests.brokers.rabbitmq.conftest import RULES, USERS, drained, guard
from tests.brokers.rabbitmq.frames import Channel, Client, message, method
from tests.brokers.rabbitmq.test_faults import numbered, publishing
from tests.support.gate import MQGATE, serve, write_files
from tests.support.processes import HOST, accepts, eventually, free_port, stop
from tests.system.server.conftest import is_served, is_told_to_leave


def test_revocation_reaches_every_worker(tmp_path, node):
    with guard(tmp_path, node, workers=3) as gate, contextlib.ExitStack() as stack:
        idle = {worker: worker.num_fds() for worker in psutil.Process(gate.process.pid).children()}
        clients = [stack.enter_context(Client(gate.port, "bob")) for _ in range(6)]
        # Two clients each, and their brokers.
        eventually(lambda: [worker.num_fds() - idle[worker] for worker in idle] == [4, 4, 4])
        gate.change(users={"alice": USERS["alice"]})
        assert all(map(is_told_to_leave, clients))


def test_a_killed_worker_is_replaced_and_loses_nothing_confirmed(tmp_path, node, direct, queue):
    doomed_queue, spared_queue = queue(), queue()
    limits = {"connections_per_user": 2}
    with guard(tmp_path, node, workers=2, limits=limits) as gate:
        with (
            publishing(gate.port, doomed_queue) as doomed,
            publishing(gate.port, spared_queue) as spared,
        ):
            # Its successor must start from the last good files, not from these.
            with gate.reloading("reload_failed"):
                (tmp_path / "rules.yaml").write_text("[")
            # The first client went to the worker that was up first.
            os.kill(gate.events("worker_started")[0]["pid"], signal.SIGKILL)
            eventually(lambda: doomed.error and len(gate.events("worker_started")) == 3)
            spared.advance()
            with Client(gate.port, "alice") as client:
                assert is_served(client)
        assert spared.error is None
    assert drained(direct, spared_queue) == numbered(spared.confirmed)
    assert drained(direct, doomed_queue) in (numbered(doomed.confirmed + n) for n in (0, 1))


def test_workers_end_with_a_killed_supervisor(tmp_path, node):
    with guard(tmp_path, node, workers=2) as gate:
        workers = psutil.Process(gate.process.pid).children()
        gate.process.kill()

        def has_ended(worker):
            with contextlib.suppress(psutil.NoSuchProcess):
                return worker.status() == psutil.STATUS_ZOMBIE
            return True

        assert len(workers) == 2
        eventually(lambda: all(map(has_ended, workers)))


def test_sigterm_drains_process_1_and_its_workers(tmp_path, node):
    listener = {"protocol": "amqp", "upstream": node.upstream}
    config = write_files(tmp_path, listener, USERS, RULES, workers=2)
    alone = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    with serve(config, alone) as gate, Client(gate.port, "alice") as client:
        [supervisor] = psutil.Process(gate.process.pid).children()
        supervisor.terminate()
        assert is_told_to_leave(client)
        assert not accepts(gate.port)
        assert gate.process.wait(60) == 0
        assert gate.events("stopped")
        assert not gate.events("worker_died")


def test_a_stalled_log_reader_never_stalls_traffic(tmp_path, node, direct, queue):
    name, port, denials = queue(), free_port(), 1000
    listener = {"protocol": "amqp", "listen": f"{HOST}:{port}", "upstream": node.upstream}
    config = write_files(tmp_path, listener, USERS, RULES)
    with subprocess.Popen([MQGATE, "run", config], stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["event"] == "ready"
            with publishing(port, name) as publisher, Client(port, "alice") as client:
                for number in range(denials):  # several times what a pipe holds
                    client.send(message("", f"{number:0200}"))
                    assert client.receive().reply_code == 403
                    client.send(method(Channel.CloseOk()))
                    client.call(Channel.Open())
                publisher.advance()
            # Read before the stop, which waits only a second for a reader.
            lines = (line for line in map(json.loads, process.stdout) if line["event"] == "denied")
            denied = [int(line["resource"]) for line in itertools.islice(lines, denials)]
        finally:
            stop(process)
    assert denied == list(range(denials))
    assert drained(direct, name) == numbered(publisher.confirmed)
