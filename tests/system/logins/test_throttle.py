"""Login throttling through a running proxy. tests/unit/identity tests the throttle itself."""

from tests.brokers.rabbitmq.frames import Client
from tests.support.gate import gate
from tests.support.processes import eventually
from tests.system.logins.helpers import RULES, USERS, amqp, round_trip_works

FLOOD = 150


def checked(running, event):
    return sum(each.get("repeats", 1) for each in running.events(event, user="alice"))


def test_a_flood_that_hangs_up_is_mostly_not_checked_and_locks_nobody_out(rabbit, tmp_path):
    users = USERS | {"bob": {"password": "bob-pw", "groups": "team"}}
    with gate(tmp_path, amqp(rabbit), users, RULES, workers=2) as running:
        for number in range(FLOOD):
            with Client(running.port) as guesser:
                guesser.start("PLAIN", f"\0alice\0guess-{number}")
        assert round_trip_works(Client(running.port, "bob"))
        eventually(lambda: checked(running, "login_failed") + checked(running, "refused") == FLOOD)
        running.wait_for("refused", reason="too many failed logins")
        assert round_trip_works(Client(running.port, "alice"))
