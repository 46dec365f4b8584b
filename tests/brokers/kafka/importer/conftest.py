import pytest

from mqgate.brokers.kafka.importer import convert
from tests.support.sessions import FilterHarness


@pytest.fixture
def imported(tmp_path):
    def run(*texts):
        paths = [tmp_path / f"file{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return convert(paths)

    return run


def judge(result):
    kafka_harness = FilterHarness("kafka", result.rules, result.users)
    return lambda user, request, peer="10.0.0.1": kafka_harness.session(user, peer).allows(request)
