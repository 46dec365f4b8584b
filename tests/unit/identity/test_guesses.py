"""The slowing of guesses, on a clock that skips every wait."""

import itertools
from dataclasses import dataclass

import pytest
import trio

from mqgate.addresses import parse_ip
from mqgate.identity import Attempt, Authenticator, BadLogin, Directory, LoginThrottled, User
from mqgate.identity.hashes import PasswordHash
from mqgate.identity.throttle import MAX_WAIT_SECONDS, PAIR, WIDE, LoginThrottle

HOME, AWAY = "10.0.0.1", "10.6.6.6"


class Door:
    def __init__(self, credential=b"right"):
        self.authenticator = Authenticator(LoginThrottle(trio.current_time))
        self.directory = Directory(User(name, credentials=(credential,)) for name in ("ann", "bob"))
        self.outcomes = []

    async def knock(self, password="wrong", name="ann", peer=AWAY):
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
                await self.knock(name=name(), peer=peer())
                await trio.sleep(0.01)

        for _ in range(connections):
            nursery.start_soon(guess)


@pytest.fixture
def door():
    return Door()


async def test_a_few_slips_cost_nothing_and_more_are_spaced_until_forgiven(door, autojump_clock):
    waits = [(await door.knock())[1] for _ in range(PAIR.free + 5)]
    assert waits == [0] * (PAIR.free + 1) + [PAIR.spacing] * 4
    await trio.sleep(20 * PAIR.forgiven_in)
    assert [(await door.knock())[1] for _ in range(3)] == [0, 0, 0]


async def test_a_right_guess_waits_as_long_as_a_wrong_one(door, autojump_clock):
    for _ in range(PAIR.free + 1):
        await door.knock()
    with trio.move_on_after(PAIR.spacing / 2) as hung_up:
        await door.knock("right")
    assert hung_up.cancelled_caught
    assert (await door.knock("right"))[1] > PAIR.spacing
    assert await door.knock("right") == ("in", 0)  # a good login gives its turn back
    assert [(await door.knock())[1] for _ in range(2)] == [0, PAIR.spacing]


async def test_parallel_guesses_gain_little_and_hold_up_nobody_else(door, autojump_clock, nursery):
    door.flood(nursery, 300)
    await trio.sleep(30)
    assert door.count("wrong") <= PAIR.free + 30 * (1 + PAIR.room / MAX_WAIT_SECONDS)
    assert await door.knock("right", "bob", HOME) == ("in", 0)
    for name, peer in (("ann", HOME), ("bob", AWAY)):
        assert (await door.knock("right", name, peer))[0] == "in"
        assert await door.knock("right", name, peer) == ("in", 0)


async def test_a_user_who_has_been_in_gets_in_beside_a_guesser_of_their_name(
    door, autojump_clock, nursery
):
    await door.knock("right")
    door.flood(nursery, 300)
    await trio.sleep(10)
    outcome, wait = await door.knock("right")
    assert (outcome, wait <= MAX_WAIT_SECONDS + 1e-9) == ("in", True)


@pytest.mark.parametrize("spread", ["names", "addresses", "one IPv6 network"])
async def test_guesses_spread_over_names_or_addresses_are_slowed_too(door, autojump_clock, spread):
    for number in range(WIDE.free + 10):
        _, wait = await {
            "names": lambda number: door.knock(name=f"user{number}"),
            "addresses": lambda number: door.knock(peer=f"10.7.0.{number}"),
            "one IPv6 network": lambda number: door.knock(name=f"{number}", peer=f"fd00::{number}"),
        }[spread](number)
    assert wait == pytest.approx(WIDE.spacing)


async def test_a_crowd_of_good_logins_is_not_slowed(door, autojump_clock):
    async with trio.open_nursery() as nursery:
        for _ in range(2000):
            nursery.start_soon(door.knock, "right")
    assert set(door.outcomes) == {("in", 0)}


async def test_tries_that_are_given_up_leave_no_place_taken(door, autojump_clock):
    ledger, peer = door.authenticator.ledger, parse_ip(AWAY)
    tickets = [str(number) for number in range(100)]
    for ticket in tickets:
        ledger.enqueue(ticket, peer, "ann")
    for ticket in reversed(tickets):
        ledger.release_permit(ticket, None)
    assert await door.knock("right") == ("in", 0)


async def test_slow_hashes_for_a_flood_do_not_starve_a_good_login():
    hashed = []

    @dataclass(frozen=True)
    class Counted(PasswordHash):
        def matches(self, password):
            hashed.append(password)
            return password == b"right"

    door, names = Door(Counted()), itertools.count()
    async with trio.open_nursery() as nursery:
        for _ in range(500):
            nursery.start_soon(door.knock, "wrong", f"user{next(names)}")
        await trio.sleep(0)
        await trio.sleep(0)
        before = len(hashed)
        assert (await door.knock("right", "ann", HOME))[0] == "in"
    assert hashed.index(b"right") - before < 20
