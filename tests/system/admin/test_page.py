"""The page, in Debian's Chromium."""

import functools
import http.server
import re
import threading

import pika
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.gate import write_file
from tests.support.processes import HOST, eventually
from tests.system.admin.helpers import RULES, administered, be_denied, opened

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    # Under a name of its own, a plain HTTP site gets no Sec-Fetch headers from the browser.
    with chromium(f"--host-resolver-rules=MAP *.test {HOST}") as running:
        yield running


def test_watching_and_closing_a_client_whose_names_are_markup(browser, admin):
    with opened(browser, admin.url) as page, admin.client(product=MARKUP) as connection:
        channel = connection.channel()
        channel.queue_declare(f"orders.{MARKUP}")
        channel.basic_consume(f"orders.{MARKUP}", print)
        with admin.client() as other:
            be_denied(other)
            be_denied(other, MARKUP)
        row = page.locator("#connections tr")
        expect(row).to_have_count(1)
        expect(row.locator("td").nth(3)).to_contain_text(MARKUP)
        expect(row.locator("td").nth(4)).to_have_text(f"orders.{MARKUP}")
        expect(page.locator("#denials tr")).to_contain_text([MARKUP, "rules.yaml:3 (no-cards)"])
        expect(page.locator("#chart rect").first).to_be_visible()
        assert page.locator("img").count() == 0

        page.fill("#search", "nobody")
        expect(row).to_have_count(0)
        page.fill("#search", "alice")
        row.get_by_role("button", name="Close").click()
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
            eventually(lambda: connection.process_data_events(0.1))
        expect(row).to_have_count(0)
        assert all(url.startswith(admin.url) for url in page.fetched)


def test_the_form_the_reload_state_and_an_outage(browser, admin):
    with opened(browser, admin.url) as page:
        page.fill("[name=user]", "alice")
        page.select_option("[name=action]", "write")
        for name, answer in [
            ("orders.eu", "allowed.*orders-team"),
            ("orders.cards", "denied.*no-cards"),
        ]:
            page.fill("[name=name]", name)
            page.get_by_role("button", name="Explain").click()
            expect(page.locator("#answer")).to_contain_text(re.compile(answer))

        write_file(admin.gate.folder / "rules.yaml", RULES + "  - {alow: all}\n")
        page.click("#reload")
        expect(page.locator("#reload-state")).to_contain_text("reload failed")
        expect(page.locator("#reload-errors")).to_contain_text("rules.yaml:4")
        admin.gate.wait_for("admin_action", action="reload")

        admin.gate.process.terminate()
        expect(page.locator("#trouble")).to_contain_text("out of date")


@pytest.mark.parametrize("host", [HOST, "mqgate.test"])
def test_another_site_cannot_use_a_logged_in_browser(browser, tmp_path, node, host):
    settings = {"groups": "ops", "plaintext": True}
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with (
        administered(tmp_path, node.upstream, admin=settings) as admin,
        opened(browser, url := f"http://{host}:{admin.port}") as page,
        http.server.ThreadingHTTPServer((HOST, 0), handler) as site,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        (tmp_path / "site").mkdir()
        (tmp_path / "site/index.html").write_text(
            '<meta name="referrer" content="no-referrer">'
            f'<a href="{url}/api/connections">list</a>'
            f'<form method="post" action="{url}/api/reload"><button>reload</button></form>'
        )
        for target in ("a", "button"):
            page.goto(f"http://{host}:{site.server_port}/")
            with page.expect_navigation() as navigation:
                page.click(target)
            assert navigation.value.status == 403
        site.shutdown()
        assert not admin.gate.events("admin_action")
