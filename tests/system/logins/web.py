"""An HTTP server on loopback that plays a user directory, an issuer or a webhook's receiver."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.processes import HOST


class RecordedRequest(NamedTuple):
    path: str
    headers: object
    body: bytes
    status: int | None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        page = site.pages.get(self.path.partition("?")[0], 404)
        if callable(page):
            site.seen.append(RecordedRequest(self.path, self.headers, body, None))
            with contextlib.suppress(OSError):
                page(self.wfile)
            return
        status = page if isinstance(page, int) else 200
        content = b"" if isinstance(page, int) else page
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        etag = f'"{hashlib.sha256(content).hexdigest()[:12]}"'
        if status == 200 and self.headers.get("If-None-Match") == etag:
            status, content = 304, b""
        site.seen.append(RecordedRequest(self.path, self.headers, body, status))
        self.send_response(status)
        self.send_header("ETag", etag)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Website(ThreadingHTTPServer):
    """A page is data to send as JSON, bytes, a status, or a function that writes the reply."""

    def __init__(self, tls=None):
        super().__init__((HOST, 0), _Handler)
        self.pages = {}
        self.seen = []
        self.root = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def serve(self, path, page):
        self.pages[path] = page
        return self.root + path


@contextlib.contextmanager
def website(tls=None):
    with Website(tls) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
