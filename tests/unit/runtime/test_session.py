"""What a session keeps in memory."""

import tracemalloc

from mqgate.policy import Request
from tests.support.sessions import FilterHarness


def test_long_names_do_not_make_the_cache_of_decisions_large():
    session = FilterHarness("kafka", []).session()
    tracemalloc.start()
    try:
        for number in range(1000):
            # One such character makes every character of the name take four bytes.
            assert not session.would_allow(Request("read", "topic", f"{number:0500}\U0001f600"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 400_000
