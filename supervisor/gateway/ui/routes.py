"""The routes under `/ui`. The static files contain no data, so only `/ui/api` requires a credential."""

from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import json

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.control.client_waits import is_wait_command
from yak.supervisor.control.service import ControlService
from yak.supervisor.gateway.auth import Authenticator, parse_bearer_token
from yak.supervisor.gateway.http import HttpContext
from yak.supervisor.gateway.ui.commands import parse_command
from yak.supervisor.gateway.ui.event_stream import DashboardEventStream
from yak.supervisor.gateway.ui.markdown import MarkdownService
from yak.supervisor.processes.pool import ActorPool
from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.import_guard import build_upgrade_error
from yak.wire.version import BUILD_ID, read_installed_build_id

_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_SECURITY_HEADERS = (
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
)
_MEDIA_TYPES = {".html": b"text/html", ".css": b"text/css", ".js": b"text/javascript", ".svg": b"image/svg+xml"}
_LOGIN_PATH = "/ui/api/pass"
_EVENTS_PATH = "/ui/api/overview"
_COMMAND_PATH = "/ui/api/command"
_MARKDOWN_PATH = "/ui/api/markdown"
_HTTP_METHODS_BY_API_PATH = {_LOGIN_PATH: "POST", _EVENTS_PATH: "GET", _COMMAND_PATH: "POST", _MARKDOWN_PATH: "POST"}


class _StaticFile(NamedTuple):
    content_type: bytes
    content: bytes


class DashboardRoutes:
    """Serves the dashboard. Its API accepts a dashboard session token in place of the host's token."""

    def __init__(
        self,
        authenticator: Authenticator,
        control_service: ControlService,
        pool: ActorPool,
        change_notifier: ChangeNotifier,
    ) -> None:
        self._authenticator = authenticator
        self._control_service = control_service
        self._pool = pool
        self._change_notifier = change_notifier
        self._markdown_service = MarkdownService()

    async def handle_request(self, context: HttpContext) -> None:
        """Authenticate and respond to a request under `/ui`. An error is raised for the caller to send."""
        self._authenticator.check_same_origin(context.headers)
        path = context.scope["path"]
        if path in _HTTP_METHODS_BY_API_PATH:
            await self._handle_api_request(path, context)
        elif context.scope["method"] not in ("GET", "HEAD"):
            await context.send_method_not_allowed("GET")
        elif path == "/ui/":
            # The location is relative, like the page's links, so that a public URL keeps its path prefix.
            await context.send_response(b"", 308, [(b"location", b"../ui")])
        elif file := _load_static_files().get(path):
            await context.send_response(file.content, headers=_SECURITY_HEADERS, content_type=file.content_type)
        else:
            raise YakError(ErrorCode.NOT_FOUND, "The dashboard has no such file. It is at /ui.")

    async def _handle_api_request(self, path: str, context: HttpContext) -> None:
        allowed_method = _HTTP_METHODS_BY_API_PATH[path]
        if context.scope["method"] != allowed_method:
            await context.send_method_not_allowed(allowed_method)
            return
        if path == _LOGIN_PATH:
            session_token = self._control_service.dashboard_sessions.redeem_code(parse_bearer_token(context.headers))
            await context.send_response(json.encode({"pass": session_token}), headers=_SECURITY_HEADERS)
            return
        self._check_credentials(context)
        await context.read_body()
        if path == _MARKDOWN_PATH:
            document = await self._markdown_service.handle_request(context.body)
            await context.send_response(document, headers=_SECURITY_HEADERS)
            return
        origin = context.scope["state"]["origin"]
        if path == _EVENTS_PATH:
            events = DashboardEventStream(self._control_service, self._pool, self._change_notifier, origin)
            query = context.parse_query()
            await context.send_events(events.open_stream(query.get("agent", ""), query.get("task", "")))
            return
        command = parse_command(context.body)
        if stream := self._control_service.stream(command, origin):
            await context.send_events(stream)
        else:
            with context.waits.track_wait() if is_wait_command(command) else nullcontext():
                result = await self._control_service.execute_command(command, origin)
            await context.send_response(result, headers=_SECURITY_HEADERS)

    def _check_credentials(self, context: HttpContext) -> None:
        headers = context.headers
        if not self._authenticator.requires_token(headers, context.scope["state"]["peer_uid"]):
            return
        if not self._control_service.dashboard_sessions.is_valid_token(parse_bearer_token(headers)):
            self._authenticator.check_token(headers)


@cache
def _load_static_files() -> dict[str, _StaticFile]:
    """Return the static files by URL path. A request's path is only a dictionary key, never a file system path."""
    if read_installed_build_id() != BUILD_ID:  # They would be written for another host.
        raise build_upgrade_error()
    files = {
        f"/ui/{path.name}": _StaticFile(_MEDIA_TYPES[path.suffix] + b"; charset=utf-8", path.read_bytes())
        for path in Path(__file__).with_name("static").iterdir()
        if path.suffix in _MEDIA_TYPES
    }
    files["/ui"] = files.pop("/ui/index.html")
    return files
