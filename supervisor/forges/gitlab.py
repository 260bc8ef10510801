"""A project on GitLab, through its REST API."""

from collections.abc import Container
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from yak.supervisor.forges.api import ApiClient
from yak.supervisor.forges.base import MAX_LOG_COUNT, Feedback, PullRequest, download_log
from yak.supervisor.forges.pacing import WriteLimit

WRITE_LIMITS = (WriteLimit(60, 60),)
"""Under GitLab's default limit of 150 new merge requests a minute."""
_DEVELOPER_ACCESS_LEVEL = 30
_STATES: dict[str, Literal["merged", "closed"]] = {"merged": "merged", "closed": "closed"}


class _Project(Struct):
    default_branch: str


class _Pipeline(Struct):
    id: int
    project_id: int


class _MergeRequest(Struct):
    iid: int
    web_url: str
    state: str
    project_id: int
    source_project_id: int | None = None
    sha: str | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    description: str | None = None
    head_pipeline: _Pipeline | None = None

    def to_pull_request(self) -> PullRequest:
        return PullRequest(
            number=self.iid,
            url=self.web_url,
            state=_STATES.get(self.state, "open"),
            head_commit=self.sha or "",
            body=self.description or "",
            merge_commit=self.merge_commit_sha or self.squash_commit_sha or self.sha or "",  # `sha` in a fast-forward
        )


class _Job(Struct):
    id: int
    name: str
    allow_failure: bool = False


class _Author(Struct):
    id: int
    username: str


class _Position(Struct):
    new_path: str | None = None
    new_line: int | None = None


class _Note(Struct):
    id: int
    author: _Author
    body: str
    system: bool = False
    resolvable: bool = False
    resolved: bool | None = None
    position: _Position | None = None


class _Discussion(Struct):
    notes: list[_Note]
    individual_note: bool = False


class _Member(Struct):
    access_level: int


class GitLabProject:
    """Implements `Forge` for the project whose full path is `project`."""

    def __init__(self, client: ApiClient, project: str) -> None:
        self._client = client
        self._path = f"projects/{quote(project, safe='')}"
        self._write_access: dict[int, bool] = {}

    async def list_pull_requests(self, branch: str) -> list[PullRequest]:
        """Return the merge requests from `branch` of this project, in any state. A fork's are left out."""
        path = f"{self._path}/merge_requests"
        requests = await self._client.list_items(path, list[_MergeRequest], source_branch=branch, state="all")
        return [request.to_pull_request() for request in requests if request.source_project_id == request.project_id]

    async def create_pull_request(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        """Open a merge request into `base`, or into the default branch if that is empty."""
        fields = {
            "source_branch": branch,
            "target_branch": base or (await self._client.request_json("GET", self._path, _Project)).default_branch,
            "title": f"Draft: {title}" if draft else title,
            "description": body,
        }
        request = await self._client.request_json("POST", f"{self._path}/merge_requests", _MergeRequest, fields)
        return request.to_pull_request()

    async def update_body(self, number: int, body: str) -> None:
        """Replace the description of a merge request."""
        await self._client.send_request("PUT", f"{self._path}/merge_requests/{number}", {"description": body})

    async def list_feedback(self, pull_request: PullRequest, seen_keys: Container[str]) -> list[Feedback]:
        """Return the failed jobs of the head pipeline and the unresolved threads, except those in `seen_keys`."""
        return [
            *await self._list_failed_jobs(pull_request.number, seen_keys),
            *await self._list_notes(pull_request.number, seen_keys),
        ]

    async def _list_failed_jobs(self, number: int, seen_keys: Container[str]) -> list[Feedback]:
        request = await self._client.request_json("GET", f"{self._path}/merge_requests/{number}", _MergeRequest)
        pipeline = request.head_pipeline
        if pipeline is None:
            return []
        items: list[Feedback] = []
        project_path = f"projects/{pipeline.project_id}"
        jobs = await self._client.list_items(f"{project_path}/pipelines/{pipeline.id}/jobs", list[_Job], scope="failed")
        for job in jobs:
            key = f"job:{job.id}"
            if job.allow_failure or key in seen_keys:
                continue
            text = ""
            if len(items) < MAX_LOG_COUNT:
                text = await download_log(self._client, f"{project_path}/jobs/{job.id}/trace")
            items.append(Feedback(key=key, kind="ci", source=job.name, text=text))
        return items

    async def _list_notes(self, number: int, seen_keys: Container[str]) -> list[Feedback]:
        items = []
        path = f"{self._path}/merge_requests/{number}/discussions"
        threads = [item for item in await self._client.list_items(path, list[_Discussion]) if not item.individual_note]
        for note in (note for thread in threads for note in thread.notes):
            key = f"note:{note.id}"
            if key in seen_keys or note.system or note.resolved or not note.resolvable:
                continue
            position = note.position or _Position()
            location = ":".join(str(part) for part in (position.new_path, position.new_line) if part)
            source = f"{note.author.username} {location}".strip()
            is_trusted = await self._has_write_access(note.author.id)
            items.append(Feedback(key=key, kind="review", source=source, text=note.body, is_trusted=is_trusted))
        return items

    async def _has_write_access(self, user_id: int) -> bool:
        if user_id not in self._write_access:
            member = await self._client.find_resource(f"{self._path}/members/all/{user_id}", _Member)
            self._write_access[user_id] = member is not None and member.access_level >= _DEVELOPER_ACCESS_LEVEL
        return self._write_access[user_id]
