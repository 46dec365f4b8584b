import random
from collections import Counter
from ipaddress import ip_address

import pytest

from mqgate.server.pending_logins import GRACE_SECONDS, PendingLogins

FLOOD, HONEST = ip_address("10.0.0.1"), ip_address("10.0.0.2")


@pytest.fixture
def clock():
    return [0.0]


@pytest.fixture
def pending(clock):
    return PendingLogins(lambda: clock[0])


def test_a_flood_evicts_its_own_oldest_and_not_an_older_honest_client(pending, clock):
    pending.add("honest", HONEST)
    for number in range(5):
        pending.add(f"flood {number}", FLOOD)
    assert pending.to_evict(HONEST) == "flood 0"
    assert pending.to_evict(FLOOD) is None
    clock[0] += GRACE_SECONDS
    assert pending.to_evict(FLOOD) == pending.to_evict() == "flood 0"


def test_in_a_storm_nobody_is_evicted_in_mid_login(pending):
    for number in range(2000):
        pending.add(str(number), FLOOD + number)
    assert pending.to_evict(FLOOD + 2000) is None
    assert pending.to_evict(FLOOD) is None


def test_an_ipv6_network_counts_as_one_address(pending, clock):
    network = ip_address("2001:db8::1")
    pending.add("honest", HONEST)
    for number in range(5):
        pending.add(str(number), network + number)
    clock[0] += GRACE_SECONDS
    assert pending.to_evict(HONEST) == pending.to_evict_from(network) == "0"
    assert pending.to_evict_from(network + 9) is None


def test_the_evicted_is_always_the_oldest_of_an_address_that_has_most(pending, clock):
    chance, peers = random.Random(1), {}
    for number in range(3000):
        if peers and chance.random() < 0.5:
            pending.discard(gone := chance.choice(list(peers)))
            del peers[gone]
        else:
            peers[str(number)] = FLOOD + chance.randrange(5)
            pending.add(str(number), peers[str(number)])
        clock[0] += GRACE_SECONDS
        assert len(pending) == len(peers)
        if peers:
            evicted, counts = pending.to_evict(), Counter(peers.values())
            assert counts[peers[evicted]] == max(counts.values())
            assert evicted == next(key for key in peers if peers[key] == peers[evicted])
