"""A client that drives the dashboard in Chromium."""

from contextlib import ExitStack
from typing import override

from playwright.sync_api import Browser

from bench.clients import Client, Invocation
from bench.timing import Operation
from tests.support.host import HostProcess

_WAIT_FOR_SELECTOR_SCRIPT = """async ([selector, shown]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const deadline = performance.now() + 60_000;
    const hasText = () => shown.endsWith("textarea") ||
        [...document.querySelectorAll(shown)].some((node) => node.textContent);
    while (!(document.querySelector(selector) && hasText())) {
        if (performance.now() > deadline) throw new Error(`${selector} did not appear within 60 s.`);
        await frame();
    }
    await frame();
    return [...document.querySelectorAll(shown)].map((node) => node.textContent.slice(0, 100_000)).join();
}"""


class DashboardClient(Client):
    """Each operation ends with the first frame after its result is drawn."""

    name = "Dashboard"

    def __init__(self, exit_stack: ExitStack, browser: Browser, host: HostProcess) -> None:
        self._page = exit_stack.enter_context(browser.new_page())
        self._url = f"{host.url}/ui"

    @override
    def send(self, agent: str, text: str) -> Operation:
        return self._prepare_submit(agent, text, "[data-view=task] .heading .badge[data-variant=success]", ".answer")

    @override
    def send_command(self, agent: str, text: str) -> Operation:
        return self._prepare_submit(agent, text, ".output > *", ".output")

    @override
    def get_task(self, agent: str, task: str) -> Operation:
        return self._prepare_navigation(f"/agents/{agent}/{task}", ".answer > *")

    @override
    def list_tasks(self, agent: str) -> Operation:
        return self._prepare_navigation(f"/agents/{agent}", "[data-view=agent] .row .title")

    @override
    def list_agents(self) -> Operation:
        return self._prepare_page_load("#agents tr")

    @override
    def list_requests(self) -> Operation:
        return self._prepare_page_load(".request .title")

    @override
    def prepare_invocation(self, invocation: Invocation) -> Operation | None:
        if invocation.page:
            return self._prepare_navigation(*invocation.page)
        return super().prepare_invocation(invocation)

    def _prepare_submit(self, agent: str, text: str, ready_selector: str, output_selector: str) -> Operation:
        self._prepare_navigation(f"/agents/{agent}", "[data-view=agent] textarea")()
        self._page.evaluate("text => { document.querySelector('textarea').value = text; }", text)
        self._wait_for_selector("textarea")
        return lambda: self._run_script_and_wait(
            "document.querySelector('.composer .primary').click()", ready_selector, output_selector
        )

    def _prepare_navigation(self, route: str, ready_selector: str) -> Operation:
        """Prepare to go to `route` from the overview of an open page."""
        self._prepare_page_load("#agents tr")()
        return lambda: self._run_script_and_wait(f"location.hash = {route!r}", ready_selector, ready_selector)

    def _prepare_page_load(self, ready_selector: str) -> Operation:
        self._page.goto("about:blank")
        return lambda: self._page.goto(self._url, wait_until="commit") and self._wait_for_selector(ready_selector)

    def _run_script_and_wait(self, script: str, ready_selector: str, output_selector: str) -> str:
        return self._page.evaluate(
            f"(given) => {{ {script}; return ({_WAIT_FOR_SELECTOR_SCRIPT})(given); }}",
            [ready_selector, output_selector],
        )

    def _wait_for_selector(self, ready_selector: str) -> str:
        return self._run_script_and_wait("", ready_selector, ready_selector)
