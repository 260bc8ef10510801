import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status
        self.server.posts.put(SimpleNamespace(path=self.path, headers=self.headers, body=body, status=status))
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class WebhookServer(ThreadingHTTPServer):
    """A webhook on loopback. It responds with `status`, or never if that is None."""

    def __init__(self, status):
        super().__init__(("127.0.0.1", 0), WebhookHandler)
        self.status = status
        self.posts = queue.Queue()
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}).start()

    def wait_for_post(self):
        return self.posts.get(timeout=30)


@pytest.fixture
def start_webhook():
    servers = []

    def start_server(status=200):
        servers.append(WebhookServer(status))
        return servers[-1]

    yield start_server
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()
