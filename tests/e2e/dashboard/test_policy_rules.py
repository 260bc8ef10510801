"""The Always button and the list of rules, in Chromium."""

from playwright.sync_api import expect

from tests.support.approvals import script_commands


def test_always_stores_the_rule_on_its_button_and_revoke_removes_it(page, create_agent):
    agent = create_agent("--policy", "ask")
    task = agent.send(script_commands(agent, "made"))
    page.goto(f"{agent.host.url}/ui#/agents/{agent.id}")
    page.get_by_role("button", name="Always allow touch made", exact=True).click()
    agent.wait_for_state(task, "COMPLETED")

    agent.run_yakctl_json("policy", "allow", "touch '<b>x'")
    page.get_by_role("button", name="Show the stored rules").click()
    rules = page.locator(".rows .rule")
    expect(rules).to_have_text(["touch made", "touch '<b>x'"])
    page.get_by_role("button", name="Revoke").last.click()
    expect(rules).to_have_text(["touch made"])
    assert agent.run_yakctl_json("policy", "list") == ["touch made"]
