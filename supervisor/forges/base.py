"""The interface of one repository on a forge. A GitLab merge request is called a pull request too."""

from collections.abc import Container
from typing import Literal, Protocol

from msgspec import Struct

from yak.supervisor.forges.api import ApiClient, ForgeError

MAX_LOG_COUNT = 5
"""The number of failed jobs whose log is downloaded for one pull request."""


class PullRequest(Struct, frozen=True, kw_only=True):
    """A pull request as the forge reports it."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    head_commit: str
    body: str
    merge_commit: str = ""
    """If `state` is `merged`, the commit that brought it into its base."""


class Feedback(Struct, frozen=True, kw_only=True):
    """A failed CI job or a review comment. All of its text is untrusted."""

    key: str
    """Identifies it within its repository."""
    kind: Literal["ci", "review"]
    source: str
    """The name of the job, or the author and location of the comment."""
    text: str
    is_trusted: bool = True
    """False for a comment whose author cannot push to the repository."""


class Forge(Protocol):
    """No method merges. Each raises `YakError` if a request fails."""

    async def list_pull_requests(self, branch: str) -> list[PullRequest]:
        """Return the pull requests from `branch` of this repository, in any state."""

    async def create_pull_request(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> PullRequest:
        """Open a pull request into `base`, or into the default branch if that is empty."""

    async def update_body(self, number: int, body: str) -> None:
        """Replace the description of a pull request."""

    async def list_feedback(self, pull_request: PullRequest, seen_keys: Container[str]) -> list[Feedback]:
        """Return the failed jobs of the head commit and the review comments, except those in `seen_keys`."""


async def download_log(client: ApiClient, path: str) -> str:
    """Return the job log at `path`; empty if it has expired or the user may not read it."""
    try:
        return (await client.send_request("GET", path)).body
    except ForgeError as error:
        if error.status not in (403, 404, 410):
            raise
        return ""
