"""An HTTP proxy on loopback, which forwards every request to one loopback server whatever host it names."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx


class _ProxyHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def forward_request(self):
        self.server.targets.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.failure_status or self.command == "CONNECT":
            self.send_error(self.server.failure_status or 502)
            return
        url = self.server.upstream_origin + urlsplit(self.path).path
        response = httpx.request(self.command, url, headers=dict(self.headers), content=body, trust_env=False)
        self.send_response(response.status_code)
        self.send_header("Content-Type", response.headers["content-type"])
        self.end_headers()
        self.wfile.write(response.content)

    do_GET = do_POST = do_CONNECT = forward_request  # noqa: N815


@contextmanager
def serve_proxy(upstream_origin):
    """Yield a proxy with a `url`, the `targets` that it was asked for, and a `failure_status` to respond with."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ProxyHandler) as server:
        server.upstream_origin = upstream_origin
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.targets = []
        server.failure_status = None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
