"""Redraws docs/reference/admin.png from a minute of real traffic.

python -m tests.system.admin.screenshot
"""

import contextlib
import itertools
import math
import tempfile
import time

import pika

from tests.support.browser import chromium
from tests.support.launchers.rabbitmq import rabbitmq
from tests.support.processes import ROOT
from tests.system.admin.helpers import RULES, USERS, administered, be_denied, opened

MORE_RULES = "  - {name: reports, users: reports, allow: read, queue: orders.archive}\n"
MORE_USERS = {
    "checkout": {"password": "checkout-pw", "groups": ["orders"]},
    "packing": {"password": ["new-pw", "packing-pw"], "groups": ["orders"]},
    "reports": {"password": "reports-pw"},
}


def make_traffic(admin, stack):
    checkout, packing, alice, reports = (
        stack.enter_context(admin.client(user))
        for user in ("checkout", "packing", "alice", "reports")
    )
    sending, receiving = checkout.channel(), packing.channel()
    for queue in ("orders.eu", "orders.us", "orders.archive"):
        sending.queue_declare(queue)
    for queue in ("orders.eu", "orders.us"):
        receiving.basic_consume(queue, lambda *delivery: None, auto_ack=True)
    with contextlib.suppress(pika.exceptions.AMQPConnectionError), admin.client("reports", "old"):
        pass
    began = time.monotonic()
    for turn in itertools.takewhile(lambda _: time.monotonic() - began < 58, itertools.count()):
        seconds = time.monotonic() - began
        for queue in ("orders.eu", "orders.us", "orders.archive"):
            sending.basic_publish("", queue, bytes(int(9000 + 4000 * math.sin(seconds / 6))))
        packing.process_data_events()
        if 30 < seconds < 40 and turn % 4 == 0:
            be_denied(reports, "orders.eu")
        time.sleep(0.1)
    be_denied(alice)


def main():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        node = stack.enter_context(rabbitmq(folder))
        users, rules, listener = USERS | MORE_USERS, RULES + MORE_RULES, {"name": "rabbit"}
        admin = stack.enter_context(administered(folder, node.upstream, users, rules, listener))
        page = stack.enter_context(opened(stack.enter_context(chromium()), admin.url))
        page.set_viewport_size({"width": 1280, "height": 800})
        page.fill("[name=user]", "alice")
        page.fill("[name=name]", "orders.cards")
        page.get_by_role("button", name="Explain").click()
        make_traffic(admin, stack)
        page.get_by_role("cell", name="no-cards").wait_for()
        page.screenshot(path=ROOT / "docs/reference/admin.png", full_page=True)


if __name__ == "__main__":
    main()
