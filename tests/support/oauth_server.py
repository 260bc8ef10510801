"""A loopback MCP server that requires OAuth, with an authorization server that approves every request."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.mcp_server import build_response


class OAuthMcpServer(ThreadingHTTPServer):
    """Serves in a thread until its `with` block exits. `declaration` is its `.mcp.json` entry.

    Set `offers_sign_in` to False to disable OAuth discovery and client registration.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.declaration = {"type": "http", "url": f"{self.origin}/mcp", "tools": ["*"]}
        self.tokens = []
        """The valid access tokens."""
        self.offers_sign_in = True
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        origin = self.server.origin
        url = urlsplit(self.path)
        if not self.server.offers_sign_in:
            self._send_json(404)
        elif "oauth-protected-resource" in url.path:
            self._send_json(200, {"resource": f"{origin}/mcp", "authorization_servers": [origin]})
        elif "oauth-authorization-server" in url.path:
            endpoint_paths = {"authorization": "authorize", "token": "token", "registration": "register"}
            endpoints = {f"{name}_endpoint": f"{origin}/{path}" for name, path in endpoint_paths.items()}
            capabilities = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self._send_json(200, {"issuer": origin, **endpoints, **capabilities})
        elif url.path == "/authorize":
            query = dict(parse_qsl(url.query))
            self._send_json(
                302, Location=f"{query['redirect_uri']}?{urlencode({'code': 'granted', 'state': query['state']})}"
            )
        else:
            self._send_json(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/register" and self.server.offers_sign_in:
            self._send_json(201, json.loads(body) | {"client_id": "client"})
        elif self.path == "/token":
            token = secrets.token_hex()
            self.server.tokens.append(token)
            self._send_json(200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600})
        elif self.headers.get("Authorization", "").removeprefix("Bearer ") not in self.server.tokens:
            challenge = f'Bearer resource_metadata="{self.server.origin}/.well-known/oauth-protected-resource"'
            self._send_json(401, **{"WWW-Authenticate": challenge})
        elif "id" in (request := json.loads(body)):
            self._send_json(200, build_response(request))
        else:
            self._send_json(202)

    def _send_json(self, status, value=None, **headers):
        body = json.dumps(value).encode() if value else b""
        self.send_response(status)
        for name, content in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, content)
        self.end_headers()
        self.wfile.write(body)
