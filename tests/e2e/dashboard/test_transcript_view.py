"""The transcript section of the dashboard's task view."""

from playwright.sync_api import expect

from tests.support.model_server import TextReply, call_shell

MARKUP = "<img src=x><b>bold</b>"


def test_transcript_follows_a_running_task_and_shows_markup_as_text(page, create_agent):
    agent = create_agent("--policy", "open")
    command = f"echo '{MARKUP}'; until [ -e .git/go ]; do sleep 0.05; done; exit 3"
    task = agent.run_task(call_shell(command), call_shell("seq 1000"), TextReply("Done."), wait=False)
    page.goto(f"{agent.host.url}/ui#/agents/{agent.id}/{task['id']}")
    expect(page.locator(".timeline")).to_contain_text(f"Running command: {command}")
    page.get_by_text("Transcript", exact=True).click()
    entries = page.locator(".transcript li")
    expect(entries.first.locator("summary")).to_contain_text(f"running{command}")
    entries.first.locator("summary").click()
    expect(entries.first.locator(".code")).to_have_text(MARKUP)
    (agent.workspace / ".git/go").touch()
    expect(entries.first.locator("summary")).to_contain_text("exit 3")
    expect(entries.first.locator(".code")).to_be_visible()
    expect(entries.last).to_contain_text("1,893 characters of output dropped.")
    expect(page.locator("main img, main b")).to_have_count(0)
