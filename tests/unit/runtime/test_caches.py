from mqgate.caches import BoundedDict, BoundedSet, FairTable, RecentDict


def test_no_cache_outgrows_its_limit_and_each_keeps_the_newest():
    names, values, recent = BoundedSet(3), BoundedDict(3), RecentDict(3)
    for key in range(10):
        names.remember(key)
        assert values.remember(key, "value") == recent.remember(key, "value") == "value"
        assert all(key in each and len(each) <= 3 for each in (names, values, recent))
    assert list(recent) == [7, 8, 9]


def test_a_user_who_floods_a_fair_table_loses_only_their_own_entries():
    table = FairTable(10)
    table.remember("kept", 1, "bob", size=4)
    for key in range(100):
        table.remember(key, key, "alice", size=2)
    assert (len(table), table.get("kept"), table.get(96), table.pop(97)) == (4, 1, None, 97)
