"""Browser notifications, in Chromium."""

from playwright.sync_api import expect

from tests.support.agent import AgentClient
from tests.support.approvals import script_commands
from tests.support.host import wait_until

RECORD_NOTIFICATIONS = """
window.Notification = class extends Notification {
  constructor(title, options) {
    super(title, options);
    window.lastNotification = this;
    localStorage.shown = JSON.stringify([...JSON.parse(localStorage.shown ?? "[]"), title]);
  }
};
"""
HIDE_TAB = """
Object.defineProperty(document, "hidden", { value: true });
document.dispatchEvent(new Event("visibilitychange"));
"""


def wait_for_titles(page, count):
    """Return the titles of the notifications of all tabs, once there are at least `count`."""
    page.wait_for_function(f"() => JSON.parse(localStorage.shown ?? '[]').length >= {count}", polling=50)
    return page.evaluate("JSON.parse(localStorage.shown)")


def test_hidden_tabs_notify_once_after_the_bell_is_clicked(browser, copilot_host, model):
    # Not the shared host, whose earlier tests may have reached the rate limit of notifications.
    agents = [AgentClient(copilot_host, model, "--policy", "ask") for _ in range(2)]
    titles = [f"{agent.id} waits for an approval" for agent in agents]
    with browser.new_context(permissions=["notifications"]) as context:
        context.add_init_script(RECORD_NOTIFICATIONS)
        first_page, second_page = context.new_page(), context.new_page()
        first_page.goto(f"{agents[0].host.url}/ui")
        bell = first_page.get_by_role("button", name="Notifications")
        expect(bell).to_have_attribute("aria-pressed", "false")
        held_locks = first_page.evaluate("navigator.locks.query()")["held"]
        assert [lock["name"] for lock in held_locks if not lock["name"].startswith("stream-")] == []
        bell.click()
        first_page.wait_for_function("() => localStorage['notification-cursor']")
        second_page.goto(first_page.url)
        expect(second_page.get_by_role("button", name="Notifications")).to_have_attribute("aria-pressed", "true")
        for page in (first_page, second_page):
            page.evaluate(HIDE_TAB)

        tasks = [agents[0].send(script_commands(agents[0], "first"))]
        assert wait_for_titles(second_page, 1) == titles[:1]
        first_page.close()
        tasks.append(agents[1].send(script_commands(agents[1], "second")))
        assert wait_for_titles(second_page, 2) == titles
        assert "touch second" in second_page.evaluate("lastNotification.body")
        second_page.evaluate("lastNotification.dispatchEvent(new Event('click'))")
        assert second_page.evaluate("location.hash") == f"#/agents/{agents[1].id}/{tasks[1]['id']}"

        second_page.get_by_role("button", name="Notifications").click()
        wait_until(lambda: not second_page.evaluate("navigator.locks.query()")["held"])
