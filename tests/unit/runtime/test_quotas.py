from mqgate.diagnostics import Origin
from mqgate.policy.quotas import Limit
from mqgate.runtime.quotas import USE_SECONDS, QuotaLedger

LIMIT = Limit(100, "alice", Origin("rules.yaml"), shared=False)


def test_all_reports_draw_on_one_bucket_and_idle_time_earns_one_burst_at_most():
    now = 0.0
    ledger = QuotaLedger(lambda: now)
    assert ledger.report_use({"alice": (100, 80)}) == {"alice": 20}
    assert ledger.report_use({"alice": (100, 920), "bob": (100, 0)}) == {"alice": -900, "bob": 100}
    assert ledger.use("bytes_in", LIMIT) == 1000 / USE_SECONDS
    now = 8.0
    assert ledger.report_use({"alice": (100, 0)}) == {"alice": -100}
    assert ledger.use("bytes_in", LIMIT) == 0
    now = 1000.0
    assert ledger.report_use({"alice": (100, 0)}) == {"alice": 100}


def test_a_second_login_on_a_connection_takes_no_second_place():
    ledger, one = QuotaLedger(), LIMIT._replace(amount=1)
    assert ledger.admit_connection("first", one)
    assert ledger.admit_connection("first", one)
    assert not ledger.admit_connection("second", one)
    ledger.count_connection("first", None)
    assert ledger.admit_connection("second", one)
