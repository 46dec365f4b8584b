"""mqgate in less address space than any of these inputs would take, were it held or unfolded."""

import contextlib

import pytest

from tests.support.drivers import DRIVERS
from tests.support.gate import serve, write_files
from tests.support.processes import HOST, free_port
from tests.support.stand_ins import stand_in
from tests.system.limits.servers import SERVERS
from tests.system.soak.traffic import RULES, USERS

# Each further arena of malloc reserves 64 MiB, which would tie the cap to the number of cores.
CAPPED = ["env", "MALLOC_ARENA_MAX=1", "prlimit", f"--as={512 << 20}"]


@pytest.fixture(scope="package")
def brokers():
    with contextlib.ExitStack() as stack:
        yield {
            each.name: stack.enter_context(stand_in(each.protocol, SERVERS.get(each.name)))
            for each in DRIVERS
        }


@pytest.fixture(scope="package")
def gate(tmp_path_factory, brokers):
    listeners = [each.listener(brokers[each.name].listener["upstream"]) for each in DRIVERS]
    admin = {"listen": f"{HOST}:{free_port()}"}
    config = write_files(tmp_path_factory.mktemp("gate"), listeners, USERS, RULES, admin=admin)
    with serve(config, CAPPED) as running:
        yield running


def assert_serves(gate, driver):
    with driver.connect(gate.ports[driver.name], "bob") as client:
        client.send("ok-1", b"bystander")
