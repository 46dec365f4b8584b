"""Each of rules/kafka-*.yaml by itself. The other test_ready_*.py run real programs under them."""

import pytest
import yaml

from tests.support.gate import mqgate, write_files
from tests.support.processes import HOST, ROOT, free_port


@pytest.mark.parametrize("path", sorted(ROOT.glob("rules/kafka-*")), ids=lambda path: path.name)
def test_a_file_passes_its_own_tests_with_no_warning(path, tmp_path):
    text = path.read_text()
    groups = {test["groups"] for test in yaml.safe_load(text)["tests"]}
    users = {"someone": {"password": "someone-pw", "groups": sorted(groups)}}
    listener = {"protocol": "kafka", "upstream": {"address": f"{HOST}:{free_port()}"}}
    done = mqgate("check", write_files(tmp_path, listener, users, text))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "rules.yaml:" not in done.stdout + done.stderr
