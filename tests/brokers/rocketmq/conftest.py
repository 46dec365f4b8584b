import pytest

from tests.brokers.rocketmq.clients.java import java_client
from tests.brokers.rocketmq.clients.raw import Client
from tests.brokers.rocketmq.helpers import MIGRATED_ACL
from tests.support.launchers.rocketmq import rocketmq


@pytest.fixture(scope="package")
def broker(tmp_path_factory):
    """With the gRPC proxy, and with ACL 2.0 on: mqgate's account is a super user there."""
    # Delay levels of a second each, so that a message handed back soon comes again.
    settings = {"messageDelayLevel": " ".join(["1s"] * 18), "recallMessageEnable": "true"}
    settings["appendTopicForTimerDeleteKey"] = "true"
    folder = tmp_path_factory.mktemp("rocketmq")
    settings["migrateAuthFromV1Enabled"] = "true"
    (folder / "conf").mkdir()
    (folder / "conf/plain_acl.yml").write_text(MIGRATED_ACL)
    with rocketmq(folder, grpc=True, acl="authorization", settings=settings) as server:
        yield server


@pytest.fixture(scope="package")
def java(tmp_path_factory):
    """The Java remoting client and `mqadmin`, in one JVM for all tests."""
    with java_client(tmp_path_factory.mktemp("java")) as client:
        yield client


@pytest.fixture
def alice(gate):
    """Like `bob`, a bare client of the `gate` that the test's module defines."""
    with Client(gate.port) as client:
        yield client


@pytest.fixture
def bob(gate):
    with Client(gate.port, "bob") as client:
        yield client
