import os

import pytest

from tests.support.launchers.rabbitmq import rabbitmq
from tests.system.logins.installing import install
from tests.system.logins.issuing import Pki, Signer
from tests.system.logins.web import website


@pytest.fixture(scope="package")
def rabbit(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as node:
        yield node


@pytest.fixture(scope="package")
def plugins(tmp_path_factory):
    """The example and the sample plug-ins, for this process and for those that it starts."""
    folders = install(tmp_path_factory.mktemp("plugins"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(folders), prepend=os.pathsep)
        for folder in folders:
            patch.syspath_prepend(folder)
        yield


@pytest.fixture(scope="package")
def signer():
    return Signer("RS256")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("logins")


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path)


@pytest.fixture
def web():
    with website() as site:
        yield site
