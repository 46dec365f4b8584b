from mqgate.diagnostics import Origin
from mqgate.policy.quotas import Limit
from mqgate.runtime.quotas import USE_SECONDS, QuotaUsage

LIMIT = Limit(100, "alice", Origin("rules.yaml"), shared=False)


def test_all_reports_draw_on_one_bucket_and_idle_time_earns_one_burst_at_most():
    now = 0.0
    usage = QuotaUsage(lambda: now)
    assert usage.report_use({"alice": (100, 80)}) == {"alice": 20}
    assert usage.report_use({"alice": (100, 920), "bob": (100, 0)}) == {"alice": -900, "bob": 100}
    assert usage.use("bytes_in", LIMIT) == 1000 / USE_SECONDS
    now = 8.0
    assert usage.report_use({"alice": (100, 0)}) == {"alice": -100}
    assert usage.use("bytes_in", LIMIT) == 0
    now = 1000.0
    assert usage.report_use({"alice": (100, 0)}) == {"alice": 100}


def test_a_second_login_on_a_connection_takes_no_second_place():
    usage, one = QuotaUsage(), LIMIT._replace(amount=1)
    assert usage.admit_connection("first", one)
    assert usage.admit_connection("first", one)
    assert not usage.admit_connection("second", one)
    usage.count_connection("first", None)
    assert usage.admit_connection("second", one)
