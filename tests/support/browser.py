"""Debian's Chromium, and a site whose page has MQTT.js and stomp.js from npm."""

import contextlib
import functools
import http.server
import shutil
import threading
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.java import cached, run_tool
from tests.support.processes import HOST

BUNDLES = {"mqtt@5.17.0": "dist/mqtt.min.js", "@stomp/stompjs@7.5.0": "bundles/stomp.umd.min.js"}
CLIENTS = Path(__file__).with_name("clients") / "browser.js"


@contextlib.contextmanager
def chromium(*arguments):
    path = shutil.which("chromium")
    assert path, "Debian's chromium package is not installed"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--no-proxy-server", *arguments]
        )


def _bundle(package):
    def fetch(folder):
        archive = run_tool(["npm", "pack", "--silent", package], cwd=folder).strip()
        shutil.unpack_archive(folder / archive, folder)

    return cached(("npm", package), fetch) / "package" / BUNDLES[package]


@contextlib.contextmanager
def page_with_clients(folder):
    """A page on loopback, and its origin. browser.js has the functions to call in it."""
    (folder / "index.html").write_text("<title>shop</title>")
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer((HOST, 0), files) as site, chromium() as browser:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            origin = f"http://{HOST}:{site.server_port}"
            page = browser.new_page(ignore_https_errors=True)
            page.goto(origin)
            for script in (*map(_bundle, BUNDLES), CLIENTS):
                page.add_script_tag(path=script)
            yield page, origin
        finally:
            site.shutdown()
