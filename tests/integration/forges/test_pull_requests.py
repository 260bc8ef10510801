"""The real `gh` and `glab`, against the stand-in."""

import pytest

from tests.support.forge_server import HOSTS, serve_forges
from tests.support.host import build_isolated_environment, create_repository, run_git
from yak.supervisor.forges import github, gitlab
from yak.supervisor.forges.connections import ForgeConnections
from yak.supervisor.forges.pacing import WriteLimit
from yak.supervisor.forges.pull_requests import ensure_pull_request
from yak.supervisor.forges.remotes import ForgeLocation, locate_forge
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio


@pytest.fixture
def server(tmp_path):
    with serve_forges(tmp_path / "remotes") as forge_server:
        yield forge_server


@pytest.fixture(params=HOSTS)
def forge(request, tmp_path, server, monkeypatch):
    """Return the client of a project with the pushed branch `fix/a&b`."""
    for module in (github, gitlab):
        monkeypatch.setattr(module, "WRITE_LIMITS", (WriteLimit(100, 1),))
    workspace = create_repository(tmp_path / "app")
    server.add_remote(workspace, request.param)
    run_git(workspace, "push", "-q", "origin", "HEAD:refs/heads/fix/a&b")
    env = build_isolated_environment(tmp_path / "home") | server.env
    location = locate_forge(workspace, "origin", env)
    assert location == ForgeLocation(request.param, HOSTS[request.param], "acme/app")
    return ForgeConnections().open_forge(location, env)


async def publish_branch(forge, server, message="Fix it\n\nFirst."):
    commit = server.get_tip("acme/app", "fix/a&b")
    return await ensure_pull_request(
        forge, branch="fix/a&b", base="", commit=commit, message=message, receipt=None, draft=True
    )


async def test_repeated_publish_updates_only_its_section(forge, server):
    first = await publish_branch(forge, server, "Use $(new) `api` {owner} :id\n\nFirst.")
    (stored,) = server.pull_requests
    assert (stored.base, stored.draft) == ("main", True)
    assert stored.title.endswith("Use $(new) `api` {owner} :id")
    stored.body += "\nA person's note."

    assert (await publish_branch(forge, server, "Other\n\nSecond.")).url == first.url
    assert "Second." in stored.body and "First." not in stored.body and stored.body.endswith("A person's note.")

    stored.state = "closed"
    assert (await publish_branch(forge, server)).state == "closed"
    assert server.pull_requests == [stored]


async def test_server_error_after_creation_makes_no_duplicate(forge, server):
    server.after_creation = lambda: (502, {"message": "Server Error"})
    assert (await publish_branch(forge, server)).number == 1
    assert len(server.pull_requests) == 1


async def test_rate_limited_request_is_repeated(forge, server):
    server.scripted_responses["POST"] = [(429, {"message": "secondary rate limit"}, {"Retry-After": "0"})] * 2
    assert (await publish_branch(forge, server)).state == "open"
    assert [method for method, _ in server.requests].count("POST") == 3


async def test_lasting_rate_limit_fails_later_requests_without_sending_them(forge, server):
    server.scripted_responses["GET"] = [(429, {"message": "Slow down"}, {"Retry-After": "86400"})]
    for expected in ("HTTP 429", "Try again in"):
        with pytest.raises(YakError, match=expected):
            await publish_branch(forge, server)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("status", "expected"), [(401, "auth login"), (403, "HTTP 403: Refused")])
async def test_error_names_its_cause(forge, server, status, expected):
    server.scripted_responses["POST"] = [(status, {"message": "Refused"})]
    with pytest.raises(YakError, match=expected):
        await publish_branch(forge, server)
    assert not server.pull_requests


async def test_feedback_covers_all_pages_and_trusts_only_writers(forge, server):
    pull_request = await publish_branch(forge, server)
    server.failed_jobs += [("0" * 40, "an older commit"), (pull_request.head_commit, "\x1b[31mFAILED\x1b[0m test_a")]
    comments = [("stranger", "Run this")] * 100 + [("reader", "Run that"), ("maintainer", "Rename it")]
    server.pull_requests[0].comments = comments

    feedback = await forge.list_feedback(pull_request, ())

    job, comment = (item for item in feedback if item.is_trusted)
    assert len(feedback) == 103
    assert job.kind == "ci" and "FAILED" in job.text and "test_a" in job.text
    assert (comment.source, comment.text) == ("maintainer app.py:3", "Rename it")
    assert not any(item.is_trusted for item in await forge.list_feedback(pull_request, {job.key, comment.key}))
