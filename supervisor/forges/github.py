"""A repository on GitHub or GitHub Enterprise, through its REST API."""

from collections.abc import Container
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from yak.supervisor.forges.api import ApiClient
from yak.supervisor.forges.base import MAX_LOG_COUNT, Feedback, PullRequest, download_log
from yak.supervisor.forges.pacing import WriteLimit

WRITE_LIMITS = (WriteLimit(1, 1), WriteLimit(500, 3600))
"""GitHub asks for a second between writes, which also keeps under its 80 a minute."""
_FAILED_CONCLUSIONS = ("failure", "timed_out")


class _Repository(Struct):
    full_name: str
    default_branch: str


class _Head(Struct):
    sha: str


class _Pull(Struct):
    number: int
    html_url: str
    state: Literal["open", "closed"]
    head: _Head
    body: str | None = None
    merged_at: str | None = None
    merge_commit_sha: str | None = None

    def to_pull_request(self) -> PullRequest:
        return PullRequest(
            number=self.number,
            url=self.html_url,
            state="merged" if self.merged_at else self.state,
            head_commit=self.head.sha,
            body=self.body or "",
            merge_commit=self.merge_commit_sha or "",
        )


class _User(Struct):
    login: str


class _Comment(Struct):
    """A review, which has a `state`, or a comment on a line, which has a `path`."""

    id: int
    user: _User | None = None
    body: str | None = None
    state: str = "COMMENTED"
    path: str = ""
    line: int | None = None


class _Permission(Struct):
    permission: str


class _App(Struct):
    slug: str = ""


class _CheckOutput(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _CheckRun(Struct):
    id: int
    name: str
    output: _CheckOutput
    conclusion: str | None = None
    app: _App | None = None


class _CheckRunPage(Struct):
    check_runs: list[_CheckRun]


class _Status(Struct):
    id: int
    state: str
    context: str
    description: str | None = None


class _StatusPage(Struct):
    statuses: list[_Status]


class GitHubRepository:
    """Implements `Forge` for the repository `OWNER/NAME` in `project`."""

    def __init__(self, client: ApiClient, project: str) -> None:
        self._client = client
        self._path = f"repos/{quote(project)}"
        self._repository: _Repository | None = None
        self._write_access: dict[str, bool] = {}

    async def list_pull_requests(self, branch: str) -> list[PullRequest]:
        """Return the pull requests from `branch` of this repository, in any state."""
        owner = (await self._get_repository()).full_name.partition("/")[0]
        pulls = await self._client.list_items(f"{self._path}/pulls", list[_Pull], head=f"{owner}:{branch}", state="all")
        return [pull.to_pull_request() for pull in pulls]

    async def create_pull_request(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        """Open a pull request into `base`, or into the default branch if that is empty."""
        default_branch = (await self._get_repository()).default_branch
        fields = {"head": branch, "base": base or default_branch, "title": title, "body": body, "draft": draft}
        return (await self._client.request_json("POST", f"{self._path}/pulls", _Pull, fields)).to_pull_request()

    async def update_body(self, number: int, body: str) -> None:
        """Replace the description of a pull request."""
        await self._client.send_request("PATCH", f"{self._path}/pulls/{number}", {"body": body})

    async def list_feedback(self, pull_request: PullRequest, seen_keys: Container[str]) -> list[Feedback]:
        """Return the failed jobs of the head commit and the review comments, except those in `seen_keys`."""
        commit_path = f"{self._path}/commits/{quote(pull_request.head_commit, safe='')}"
        return [
            *await self._list_failed_checks(commit_path, seen_keys),
            *await self._list_failed_statuses(commit_path, seen_keys),
            *await self._list_comments(pull_request.number, "reviews", seen_keys),
            *await self._list_comments(pull_request.number, "comments", seen_keys),
        ]

    async def _get_repository(self) -> _Repository:
        """Fetch the repository once, and use its current name from then on, in case it was renamed or transferred."""
        if self._repository is None:
            self._repository = await self._client.request_json("GET", self._path, _Repository)
            self._path = f"repos/{quote(self._repository.full_name)}"
        return self._repository

    async def _list_failed_checks(self, commit_path: str, seen_keys: Container[str]) -> list[Feedback]:
        items: list[Feedback] = []
        path = f"{commit_path}/check-runs"
        for run in await self._client.list_pages(path, _CheckRunPage, lambda page: page.check_runs):
            key = f"check:{run.id}"
            if run.conclusion not in _FAILED_CONCLUSIONS or key in seen_keys:
                continue
            text = ""
            if run.app and run.app.slug == "github-actions" and len(items) < MAX_LOG_COUNT:
                text = await download_log(self._client, f"{self._path}/actions/jobs/{run.id}/logs")
            summary = "\n".join(filter(None, (run.output.title, run.output.summary, run.output.text)))
            items.append(Feedback(key=key, kind="ci", source=run.name, text=trim_actions_log(text) or summary))
        return items

    async def _list_failed_statuses(self, commit_path: str, seen_keys: Container[str]) -> list[Feedback]:
        statuses = await self._client.list_pages(f"{commit_path}/status", _StatusPage, lambda page: page.statuses)
        return [
            Feedback(key=key, kind="ci", source=status.context, text=status.description or "")
            for status in statuses
            if status.state in ("failure", "error") and (key := f"status:{status.id}") not in seen_keys
        ]

    async def _list_comments(self, number: int, collection: str, seen_keys: Container[str]) -> list[Feedback]:
        items = []
        for comment in await self._client.list_items(f"{self._path}/pulls/{number}/{collection}", list[_Comment]):
            key = f"{collection}:{comment.id}"
            if key in seen_keys or comment.state not in ("COMMENTED", "CHANGES_REQUESTED"):
                continue
            if comment.user and comment.body:
                location = ":".join(str(part) for part in (comment.path, comment.line) if part)
                source = f"{comment.user.login} {location}".strip()
                is_trusted = await self._has_write_access(comment.user.login)
                items.append(Feedback(key=key, kind="review", source=source, text=comment.body, is_trusted=is_trusted))
        return items

    async def _has_write_access(self, login: str) -> bool:
        """Ask for the permission, since a comment's `author_association` also covers read-only members."""
        if login not in self._write_access:
            path = f"{self._path}/collaborators/{quote(login, safe='')}/permission"
            access = await self._client.find_resource(path, _Permission)
            self._write_access[login] = access is not None and access.permission in ("admin", "write")
        return self._write_access[login]


def trim_actions_log(log: str) -> str:
    """Return a GitHub Actions log without timestamps, and without the clean-up steps after its last error."""
    lines = []
    for line in log.removeprefix("\ufeff").splitlines():
        timestamp, _, text = line.partition(" ")
        lines.append(text if timestamp.endswith("Z") and timestamp[:4].isdecimal() else line)
    error_indexes = [index for index, line in enumerate(lines) if line.startswith("##[error]")]
    return "\n".join(lines[: error_indexes[-1] + 1] if error_indexes else lines)
