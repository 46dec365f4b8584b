"""What rules/BROKER-devices.yaml must let a fleet do, and not do, in front of the real broker."""

import contextlib

import websocket

from tests.support.drivers.activemq import stomp_frame
from tests.support.gate import gate
from tests.support.paho_client import Closed, Paho, Refused
from tests.support.processes import HOST, ROOT

GROUPS = {"pump": "devices", "fan": "devices", "office": "backend", "screen": "dashboards"}
USERS = {name: {"password": f"{name}-pw", "groups": group} for name, group in GROUPS.items()}
DENIED = 0x80


def guard(folder, broker_type, mqtt, stomp, native):
    """The last three are listeners."""
    listeners = [mqtt, {**mqtt, "name": "page", "websocket": True}, {**stomp, "websocket": True}]
    rules = (ROOT / f"rules/{broker_type}-devices.yaml").read_text()
    return gate(folder, [*listeners, native], USERS, rules)


def is_refused(port, user, topic, **options):
    with contextlib.suppress(Closed, Refused), Paho(port, user, **options) as client:
        client.publish(topic, b"forged")
        return False
    return True


def run_fleet(running, watcher):
    """`watcher` is a paho client at the broker itself."""
    port, page = running.ports["mqtt"], running.ports["page"]
    watcher.subscribe("devices/#", "fleet/#")
    with (
        Paho(port, "pump", will="devices/pump/up/status") as pump,
        Paho(port, "office") as office,
        Paho(page, "screen", transport="websockets") as screen,
    ):
        assert pump.subscribe("devices/pump/down/#", "fleet/firmware") == [1, 1]
        assert pump.subscribe("devices/fan/down/#", "devices/+/up/#", "#") == [DENIED] * 3
        assert office.subscribe("devices/+/up/#") == [1]
        assert screen.subscribe("devices/+/up/#", "devices/+/down/#") == [1, DENIED]

        assert is_refused(port, "fan", "devices/pump/up/pressure")
        assert is_refused(port, "fan", "devices/fan/down/speed")
        assert is_refused(port, "fan", "fleet/firmware")
        assert is_refused(port, "fan", "devices/fan/up/speed", will="devices/pump/up/status")
        assert is_refused(port, "office", "devices/pump/up/pressure")
        assert is_refused(page, "screen", "devices/pump/down/stop", transport="websockets")

        # The watcher gets each in turn, so nothing forged came before.
        for topic in ("devices/pump/down/stop", "fleet/firmware"):
            office.publish(topic, b"now")
            assert pump.receive() == watcher.receive() == (topic, b"now")
        pump.publish("devices/pump/up/pressure", b"3 bar")
        pump.vanish()
        for reader in (office, screen, watcher):
            assert reader.receive() == ("devices/pump/up/pressure", b"3 bar")
            assert reader.receive() == ("devices/pump/up/status", b"gone")


def watch_over_stomp(running, all_reports):
    """`all_reports` is `devices/+/up/#` as the broker spells it."""
    page = websocket.create_connection(f"ws://{HOST}:{running.ports['stomp']}/", 60)

    def answer(command, headers):
        page.send(stomp_frame(command, headers))
        return next(text for _, text in iter(page.recv_data, None) if text.strip())

    with contextlib.closing(page), Paho(running.ports["mqtt"], "fan") as fan:
        login = {"accept-version": "1.2", "login": "screen", "passcode": "screen-pw"}
        assert answer("CONNECT", login).startswith(b"CONNECTED")
        subscription = {"destination": f"/topic/{all_reports}", "id": 1, "receipt": 1}
        assert answer("SUBSCRIBE", subscription).startswith(b"RECEIPT")
        fan.publish("devices/fan/up/speed", b"900 rpm")
        assert b"900 rpm" in page.recv_data()[1]
        assert answer("SEND", {"destination": "/topic/fleet.stop"}).startswith(b"ERROR")
