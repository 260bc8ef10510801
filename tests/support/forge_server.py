"""A stand-in for the REST APIs of GitHub and GitLab, which the real `gh` and `glab` reach only on this machine.

Branches are read from bare repositories, to which Git rewrites the remotes' URLs.
"""

import json
import re
import subprocess
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from tempfile import TemporaryDirectory
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.git_versions import require_program
from tests.support.host import run_git, write_files

HOSTS = {"github": "github.test", "gitlab": "gitlab.test"}
TOKEN = "dummy-token"
USER_IDS = {"maintainer": 1, "reader": 2, "stranger": 3}
_NOT_FOUND = 404, {"message": "Not Found"}


@dataclass
class StoredPullRequest:
    project: str
    number: int
    branch: str
    base: str
    title: str
    body: str
    draft: bool
    state: str = "open"
    head: str = ""
    merge_commit: str | None = None
    comments: list = field(default_factory=list)
    """Pairs of a name in `USER_IDS` and a text."""


class ForgeServer:
    """The state of both forges. Each project is `acme/NAME`."""

    def __init__(self, root):
        self.root = root
        self.env = {}
        self.pull_requests = []
        self.failed_jobs = []
        """Pairs of a commit and a log."""
        self.requests = []
        self.scripted_responses = defaultdict(list)
        """By method, the next responses, as (status, body, headers). None lets one request through."""
        self.after_creation = lambda: None
        """Called before a creation is answered. It may return another response."""
        self._lock = threading.Lock()

    def add_remote(self, workspace, kind="github"):
        """Give `workspace` an `origin` on the forge `kind`, and return the path of its bare repository."""
        remote = self.root / "acme" / f"{workspace.name}.git"
        run_git(workspace, "clone", "-q", "--bare", ".", str(remote))
        run_git(workspace, "config", f"url.{self.root}/.insteadOf", f"https://{HOSTS[kind]}/")
        run_git(workspace, "config", f"yakd.{HOSTS[kind]}.forge", kind)
        run_git(workspace, "remote", "add", "origin", f"https://{HOSTS[kind]}/acme/{workspace.name}.git")
        run_git(workspace, "fetch", "-q", "origin")
        return remote

    def get_tip(self, project, branch):
        """Return the commit of a remote branch; empty if there is none."""
        command = ["git", "-C", self.root / f"{project}.git", "rev-parse", "-q", "--verify", f"refs/heads/{branch}"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def handle_request(self, method, target, headers, fields):
        """Return the status, the body and optionally the headers of the response."""
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        if match := re.fullmatch(r"/log-storage/(\d+)", url.path):
            return 200, self.failed_jobs[int(match[1])][1]
        self.requests.append((method, url.path))
        if TOKEN not in headers.get("Authorization", "") + headers.get("Private-Token", ""):
            return 401, {"message": "Bad credentials"}
        if self.scripted_responses[method] and (response := self.scripted_responses[method].pop(0)):
            return response
        with self._lock:
            if match := re.fullmatch(r"/api/v3/repos/(\w+/[\w-]+)(.*)", url.path):
                response = self._route_github(match[1], method, match[2].split("/")[1:], query, fields)
            elif match := re.fullmatch(r"/api/v4/projects/([^/]+)(.*)", url.path):
                response = self._route_gitlab(unquote(match[1]), method, match[2].split("/")[1:], query, fields)
            else:
                response = _NOT_FOUND
        if response[0] == 201:
            return self.after_creation() or response
        return response

    def _route_github(self, project, method, path, query, fields):  # noqa: C901 (a dispatch)
        match method, path:
            case "GET", []:
                return 200, {"full_name": project, "default_branch": "main"}
            case "GET", ["pulls"]:
                branch = query["head"].removeprefix(f"{project.partition('/')[0]}:")
                return _select_page(list(map(self._format_pull, self._list_pulls(project, branch, query))), query)
            case "POST", ["pulls"]:
                if pull := self._create_pull(project, *map(fields.get, ("head", "base", "title", "body", "draft"))):
                    return 201, self._format_pull(pull)
                message = f"A pull request already exists for acme:{fields['head']}."
                return 422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]}
            case "GET" | "PATCH", ["pulls", number]:
                pull = self._get_pull(project, number)
                pull.body = fields.get("body", pull.body)
                return 200, self._format_pull(pull)
            case "GET", ["pulls", _, "reviews"]:
                return _select_page(
                    [{"id": 1, "user": {"login": "maintainer"}, "body": "OK", "state": "APPROVED"}], query
                )
            case "GET", ["pulls", number, "comments"]:
                comments = [
                    {"id": index, "user": {"login": login}, "body": text, "path": "app.py", "line": 3}
                    for index, (login, text) in enumerate(self._get_pull(project, number).comments)
                ]
                return _select_page(comments, query)
            case "GET", ["collaborators", login, "permission"] if login != "stranger":
                return 200, {"permission": "write" if login == "maintainer" else "read"}
            case "GET", ["commits", commit, "check-runs"]:
                common = {"conclusion": "failure", "app": {"slug": "github-actions"}, "output": {"title": None}}
                runs = [common | job for job in self._list_jobs(commit)]
                passed_run = common | {"id": 1000, "name": "lint", "conclusion": "success"}
                status, page, headers = _select_page([passed_run, *runs], query)
                return status, {"total_count": len(runs) + 1, "check_runs": page}, headers
            case "GET", ["commits", _, "status"]:
                return 200, {"state": "pending", "statuses": []}
            case "GET", ["actions", "jobs", job_id, "logs"]:
                return 302, "", {"Location": f"https://logs.test/log-storage/{job_id}"}
        return _NOT_FOUND

    def _route_gitlab(self, project, method, path, query, fields):
        match method, path:
            case "GET", []:
                return 200, {"id": 1, "default_branch": "main"}
            case "GET", ["merge_requests"]:
                pulls = self._list_pulls(project, query["source_branch"], query)
                return _select_page(list(map(self._format_merge_request, pulls)), query)
            case "POST", ["merge_requests"]:
                values = map(fields.get, ("source_branch", "target_branch", "title", "description"))
                if pull := self._create_pull(project, *values, fields["title"].startswith("Draft:")):
                    return 201, self._format_merge_request(pull)
                return 409, {"message": ["Another open merge request already exists for this source branch: !1"]}
            case "GET" | "PUT", ["merge_requests", number]:
                pull = self._get_pull(project, number)
                pull.body = fields.get("description", pull.body)
                pipeline = {"id": self.pull_requests.index(pull), "project_id": 1}
                return 200, self._format_merge_request(pull) | {"head_pipeline": pipeline}
            case "GET", ["merge_requests", number, "discussions"]:
                common = {"resolvable": True, "resolved": False, "position": {"new_path": "app.py", "new_line": 3}}
                notes = [
                    common | {"id": index, "author": {"id": USER_IDS[login], "username": login}, "body": text}
                    for index, (login, text) in enumerate(self._get_pull(project, number).comments)
                ]
                return _select_page([{"individual_note": False, "notes": [note]} for note in notes], query)
            case "GET", ["members", "all", "1" | "2" as user_id]:
                return 200, {"access_level": 40 if user_id == "1" else 20}
            case "GET", ["pipelines", pipeline_id, "jobs"]:
                return _select_page(self._list_jobs(self.pull_requests[int(pipeline_id)].head), query)
            case "GET", ["jobs", job_id, "trace"]:
                return 200, self.failed_jobs[int(job_id)][1]
        return _NOT_FOUND

    def _list_jobs(self, commit):
        return [{"id": index, "name": "test"} for index, job in enumerate(self.failed_jobs) if job[0] == commit]

    def _list_pulls(self, project, branch, query):
        pulls = [pull for pull in self.pull_requests if (pull.project, pull.branch) == (project, branch)]
        return [pull for pull in reversed(pulls) if query.get("state", "open") in ("all", pull.state)]

    def _get_pull(self, project, number):
        return next(pull for pull in self.pull_requests if (pull.project, pull.number) == (project, int(number)))

    def _create_pull(self, project, branch, base, title, body, draft):
        """Return the new pull request, or None if the branch has an open one."""
        assert self.get_tip(project, branch) and self.get_tip(project, base), "the branch or its base is not pushed"
        assert 0 < len(title) <= 255 and len(body) <= 65_536
        if self._list_pulls(project, branch, {}):
            return None
        number = 1 + sum(pull.project == project for pull in self.pull_requests)
        self.pull_requests.append(StoredPullRequest(project, number, branch, base, title, body, draft))
        return self.pull_requests[-1]

    def _get_head(self, pull):
        if pull.state == "open":
            pull.head = self.get_tip(pull.project, pull.branch)
        return pull.head

    def _format_pull(self, pull):
        return {
            "number": pull.number,
            "html_url": f"https://github.test/{pull.project}/pull/{pull.number}",
            "state": "open" if pull.state == "open" else "closed",
            "merged_at": "2027-01-01T00:00:00Z" if pull.state == "merged" else None,
            "merge_commit_sha": pull.merge_commit,
            "head": {"sha": self._get_head(pull)},
            "body": pull.body or None,
        }

    def _format_merge_request(self, pull):
        return {
            "iid": pull.number,
            "web_url": f"https://gitlab.test/{pull.project}/-/merge_requests/{pull.number}",
            "state": "opened" if pull.state == "open" else pull.state,
            "project_id": 1,
            "source_project_id": 1,
            "sha": self._get_head(pull),
            "merge_commit_sha": pull.merge_commit,
            "description": pull.body,
        }


def _select_page(items, query):
    page_size = min(100, int(query.get("per_page", 30)))
    page_number = int(query.get("page", 1))
    headers = {}
    if len(items) > page_size * page_number:
        headers["Link"] = f'<https://pages.test/?{urlencode(query | {"page": page_number + 1})}>; rel="next"'
    return 200, items[page_size * (page_number - 1) : page_size * page_number], headers


class _RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_result(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            content = b""
            while size := int(self.rfile.readline(), 16):
                content += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        else:
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fields = json.loads(content) if self.headers.get_content_type() == "application/json" and content else {}
        status, body, *headers = self.server.forge.handle_request(self.command, self.path, self.headers, fields)
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        content_type = "text/plain" if isinstance(body, str) else "application/json; charset=utf-8"
        self.send_response(status)
        for name, value in {"Content-Type": content_type, "Content-Length": len(data), **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_PUT = send_result  # noqa: N815


@contextmanager
def serve_forges(root):
    """Yield a `ForgeServer` with its repositories in `root`. Its `env` directs `gh` and `glab` to it alone."""
    require_program("gh")
    require_program("glab")
    forge = ForgeServer(root)
    with (
        TemporaryDirectory() as directory,  # a socket's path must be short
        ThreadingUnixStreamServer(f"{directory}/socket", _RequestHandler) as socket_server,
        ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler) as tcp_server,
    ):
        gitlab_host = {"token": TOKEN, "api_protocol": "http", "api_host": f"127.0.0.1:{tcp_server.server_port}"}
        gitlab_settings = {"check_update": False, "telemetry": False, "host": HOSTS["gitlab"]}
        write_files(
            Path(directory),
            {
                "gh/config.yml": f'version: "1"\nhttp_unix_socket: {directory}/socket\n',
                "glab/config.yml": json.dumps(gitlab_settings | {"hosts": {HOSTS["gitlab"]: gitlab_host}}),
            },
        )
        Path(directory, "glab/config.yml").chmod(0o600)
        forge.env = {
            "GH_CONFIG_DIR": f"{directory}/gh",
            "GH_ENTERPRISE_TOKEN": TOKEN,
            "GH_TELEMETRY": "false",
            "GH_NO_UPDATE_NOTIFIER": "1",
            "GLAB_CONFIG_DIR": f"{directory}/glab",
            "GLAB_SEND_TELEMETRY": "false",
            "GLAB_CHECK_UPDATE": "false",
        }
        for server in (socket_server, tcp_server):
            server.forge = forge
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield forge
        finally:
            socket_server.shutdown()
            tcp_server.shutdown()
