"""The inbox's stubs, groups and rule editor, in Chromium."""

import re

from playwright.sync_api import expect

from tests.e2e.dashboard.test_page import click_button, open_agent_view
from tests.support.agent import get_input_request
from tests.support.approvals import script_commands
from tests.support.model_server import TextReply, call_shell


def point_at(page, button):
    """Move the pointer to the center of `button` once it is enabled, and return its coordinates."""
    expect(button).to_be_enabled()
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    coordinates = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.move(*coordinates)
    return coordinates


def test_answered_card_leaves_a_stub_under_the_pointer(page, create_agent):
    agent = create_agent("--policy", "ask")
    task = agent.send(script_commands(agent, "first", "second", "third"))
    open_agent_view(page, agent)
    cards = page.locator(".input-request")
    stubs = page.locator(".inbox-stub")

    coordinates = point_at(page, cards.get_by_role("button", name="Approve"))
    agent.send("approve", taskId=task["id"])
    expect(stubs).to_contain_text("answered elsewhere")
    expect(cards).to_contain_text("touch second")
    expect(cards.get_by_role("button", name="Approve")).to_be_enabled()
    assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).closest('.inbox-stub') !== null", coordinates)

    coordinates = point_at(page, cards.get_by_role("button", name="Approve"))
    page.mouse.click(*coordinates)
    expect(stubs.last).to_contain_text("You approved this.")
    expect(cards).to_contain_text("touch third")
    expect(cards.get_by_role("button", name="Approve")).to_be_enabled()
    page.mouse.click(*coordinates)

    page.evaluate("""() => new MutationObserver(() => {
        window.wasDisabledByMove ||= document.querySelector(".input-request button").ariaDisabled === "true";
    }).observe(document.querySelector(".inbox-cards"), { childList: true })""")
    page.mouse.move(0, 0)
    expect(stubs).to_have_count(0)
    assert page.evaluate("window.wasDisabledByMove")
    assert "touch third" in get_input_request(agent.get_task(task))["question"]
    agent.cancel_task(task)


def test_loser_of_a_race_is_told(page, create_agent):
    agent = create_agent("--policy", "ask")
    task = agent.run_task(call_shell("touch raced"), TextReply("Done."))
    open_agent_view(page, agent)

    def deny_first(route):
        if "inputRequestId" in route.request.post_data:
            agent.send("deny", taskId=task["id"])
        route.continue_()

    page.route("**/api/command", deny_first)
    click_button(page, "Approve")
    expect(page.locator(".stub-message")).to_contain_text("Your answer was not used. This was answered elsewhere")
    assert not (agent.workspace / "raced").exists()


def test_identical_approvals_share_a_card_that_names_their_tasks(page, create_agent):
    agents = [create_agent("--policy", "ask") for _ in range(3)]
    prompts = [f"{agent.add_script(call_shell('touch same'), TextReply('Done.'))} Tidy {agent.id}" for agent in agents]
    page.goto(f"{agents[0].host.url}/ui")
    tasks = [agent.send(prompt) for agent, prompt in zip(agents[:2], prompts, strict=False)]
    cards = page.locator(".input-request", has_text="touch same")
    expect(cards.locator(".task-title")).to_have_text(prompts[:2])
    expect(cards).to_contain_text("2 identical approvals")

    coordinates = point_at(page, cards.get_by_role("button", name="Approve all"))
    late_task = agents[2].send(prompts[2])
    expect(cards).to_have_count(2)
    page.mouse.click(*coordinates)
    for agent, task in zip(agents, tasks, strict=False):
        agent.wait_for_state(task, "COMPLETED")
    assert [(agent.workspace / "same").exists() for agent in agents] == [True, True, False]

    other_task = agents[0].send(prompts[0])
    page.reload()
    click_button(cards, "Answer separately")
    click_button(cards.filter(has_text=prompts[2]), "Deny")
    agents[2].wait_for_state(late_task, "COMPLETED")
    expect(cards.locator(".task-title")).to_have_text([prompts[0]])
    agents[0].cancel_task(other_task)


def test_rule_is_edited_before_it_is_stored(page, create_agent):
    agent = create_agent("--policy", "ask")
    task = agent.send(script_commands(agent, "made"))
    open_agent_view(page, agent)
    card = page.locator(".inbox-card")
    card.get_by_text("Edit the rule first").click()
    rule_input = card.get_by_label("Rule")
    expect(rule_input).to_have_value("touch made")

    rule_input.fill("touch *")
    click_button(card, "Store")
    expect(card.get_by_role("alert")).to_contain_text("too broad")
    rule_input.fill("touch other")
    click_button(card, "Store")
    expect(card.locator(".output")).to_contain_text(re.compile(r"Stored this rule:\s+touch other"))
    assert agent.run_yakctl_json("policy", "list") == ["touch other"]
    assert not (agent.workspace / "made").exists()

    rule_input.fill("touch made")
    click_button(card, "Store")
    agent.wait_for_state(task, "COMPLETED")
    expect(card.locator(".stub-message")).to_contain_text("You stored a rule")


def test_scrolling_a_long_inbox_moves_no_card(page, shared_host):
    entries = [
        {"agent": "app", "id": f"task-{index}", "kind": "approval", "question": f"Approve?\n\n{index}\n\n\n\nRun it"}
        for index in range(60)
    ]
    page.goto(f"{shared_host[0].url}/ui")
    expect(page.locator("main > .page h1")).to_be_visible()

    heights = page.evaluate(
        """async (entries) => {
          const { InboxCardList } = await import("/ui/inbox-list.js");
          const list = new InboxCardList(new AbortController().signal);
          document.querySelector("main > .page").append(list.element);
          list.updateEntries(entries.map((entry) => ({ ...entry, choices: ["approve", "deny"], rules: [] })));
          const initialHeight = list.element.offsetHeight;
          list.element.lastChild.scrollIntoView();
          for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
          return [initialHeight, list.element.offsetHeight];
        }""",
        entries,
    )

    assert heights[0] == heights[1] > 0
