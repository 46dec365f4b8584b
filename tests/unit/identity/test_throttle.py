"""Login throttling, on a clock that skips every wait."""

import itertools
from dataclasses import dataclass

import pytest
import trio

from mqgate.addresses import parse_ip
from mqgate.identity import Attempt, Authenticator, BadLogin, Directory, LoginThrottled, User
from mqgate.identity.hashes import PasswordHash
from mqgate.identity.throttle import (
    ADDRESS_OR_NAME_LIMITS,
    MAX_WAIT_SECONDS,
    PAIR_LIMITS,
    LoginThrottle,
)

HOME, AWAY = "10.0.0.1", "10.6.6.6"


class ThrottleHarness:
    def __init__(self, credential=b"right"):
        self.authenticator = Authenticator(LoginThrottle(trio.current_time))
        self.directory = Directory(User(name, credentials=(credential,)) for name in ("ann", "bob"))
        self.outcomes = []

    async def log_in(self, password="wrong", name="ann", peer=AWAY):
        """The outcome, and how long it took to learn."""
        began = trio.current_time()
        attempt = Attempt(self.authenticator, self.directory, "PLAIN", parse_ip(peer))
        try:
            with attempt.recording_outcome():
                await attempt.by_password(name.encode(), password.encode())
                await trio.sleep(0)
            outcome = "in"
        except BadLogin:
            outcome = "wrong"
        except LoginThrottled:
            outcome = "busy"
        self.outcomes.append((outcome, trio.current_time() - began))
        return self.outcomes[-1]

    def count(self, outcome):
        return sum(each == outcome for each, _ in self.outcomes)

    def flood(self, nursery, connections, name=lambda: "ann", peer=lambda: AWAY):
        async def guess():
            while True:
                await self.log_in(name=name(), peer=peer())
                await trio.sleep(0.01)

        for _ in range(connections):
            nursery.start_soon(guess)


@pytest.fixture
def harness():
    return ThrottleHarness()


async def test_early_failures_are_free_and_later_ones_are_delayed(harness, autojump_clock):
    waits = [(await harness.log_in())[1] for _ in range(PAIR_LIMITS.free_failures + 5)]
    assert waits == [0] * (PAIR_LIMITS.free_failures + 1) + [PAIR_LIMITS.spacing] * 4
    await trio.sleep(20 * PAIR_LIMITS.forgiven_in)
    assert [(await harness.log_in())[1] for _ in range(3)] == [0, 0, 0]


async def test_a_right_guess_waits_as_long_as_a_wrong_one(harness, autojump_clock):
    for _ in range(PAIR_LIMITS.free_failures + 1):
        await harness.log_in()
    with trio.move_on_after(PAIR_LIMITS.spacing / 2) as hung_up:
        await harness.log_in("right")
    assert hung_up.cancelled_caught
    assert (await harness.log_in("right"))[1] > PAIR_LIMITS.spacing
    assert await harness.log_in("right") == ("in", 0)  # a good login frees its slot
    assert [(await harness.log_in())[1] for _ in range(2)] == [0, PAIR_LIMITS.spacing]


async def test_parallel_guesses_gain_little_and_hold_up_nobody_else(
    harness, autojump_clock, nursery
):
    harness.flood(nursery, 300)
    await trio.sleep(30)
    assert harness.count("wrong") <= PAIR_LIMITS.free_failures + 30 * (
        1 + PAIR_LIMITS.max_slowed / MAX_WAIT_SECONDS
    )
    assert await harness.log_in("right", "bob", HOME) == ("in", 0)
    for name, peer in (("ann", HOME), ("bob", AWAY)):
        assert (await harness.log_in("right", name, peer))[0] == "in"
        assert await harness.log_in("right", name, peer) == ("in", 0)


async def test_a_known_user_logs_in_while_their_name_is_guessed(harness, autojump_clock, nursery):
    await harness.log_in("right")
    harness.flood(nursery, 300)
    await trio.sleep(10)
    outcome, wait = await harness.log_in("right")
    assert (outcome, wait <= MAX_WAIT_SECONDS + 1e-9) == ("in", True)


@pytest.mark.parametrize("spread", ["names", "addresses", "one IPv6 network"])
async def test_guesses_spread_over_names_or_addresses_are_slowed_too(
    harness, autojump_clock, spread
):
    for number in range(ADDRESS_OR_NAME_LIMITS.free_failures + 10):
        _, wait = await {
            "names": lambda number: harness.log_in(name=f"user{number}"),
            "addresses": lambda number: harness.log_in(peer=f"10.7.0.{number}"),
            "one IPv6 network": lambda number: harness.log_in(
                name=f"{number}", peer=f"fd00::{number}"
            ),
        }[spread](number)
    assert wait == pytest.approx(ADDRESS_OR_NAME_LIMITS.spacing)


async def test_a_crowd_of_good_logins_is_not_slowed(harness, autojump_clock):
    async with trio.open_nursery() as nursery:
        for _ in range(2000):
            nursery.start_soon(harness.log_in, "right")
    assert set(harness.outcomes) == {("in", 0)}


async def test_abandoned_attempts_free_their_slots(harness, autojump_clock):
    throttle, peer = harness.authenticator.throttle, parse_ip(AWAY)
    tickets = [str(number) for number in range(100)]
    for ticket in tickets:
        throttle.enqueue(ticket, peer, "ann")
    for ticket in reversed(tickets):
        throttle.release_permit(ticket, None)
    assert await harness.log_in("right") == ("in", 0)


async def test_slow_hashes_for_a_flood_do_not_starve_a_good_login():
    hashed = []

    @dataclass(frozen=True)
    class Counted(PasswordHash):
        def matches(self, password):
            hashed.append(password)
            return password == b"right"

    harness, names = ThrottleHarness(Counted()), itertools.count()
    async with trio.open_nursery() as nursery:
        for _ in range(500):
            nursery.start_soon(harness.log_in, "wrong", f"user{next(names)}")
        await trio.sleep(0)
        await trio.sleep(0)
        before = len(hashed)
        assert (await harness.log_in("right", "ann", HOME))[0] == "in"
    assert hashed.index(b"right") - before < 20
