import pytest

from tests.support.launchers.rabbitmq import rabbitmq
from tests.system.admin.helpers import administered


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("node")) as running:
        yield running


@pytest.fixture(scope="package")
def shared(tmp_path_factory, node):
    """For the tests that change no file. Two workers, so every answer has to cover both."""
    with administered(tmp_path_factory.mktemp("gate"), node.upstream, workers=2) as admin:
        yield admin


@pytest.fixture
def admin(tmp_path, node):
    with administered(tmp_path, node.upstream) as admin:
        yield admin
