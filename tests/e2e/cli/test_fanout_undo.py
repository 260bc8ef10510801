"""`/undo` with `--catalog` or `--all` reverts one fan-out's tasks and no others."""

import itertools
import re

import pytest

from tests.support.agent import AgentClient
from tests.support.concurrent_save import save_during_command
from tests.support.model_server import TextReply, ToolCall, call_shell

_catalog_numbers = itertools.count()


def call_create_tool(agent, name):
    return ToolCall("create", path=str(agent.workspace / name), file_text="text\n")


def is_request_from(agent, model_request):
    return re.search(rf"repos/{agent.id}\b", model_request.system)


def list_created_files(agent):
    return sorted(path.name for path in agent.workspace.glob("*.txt"))


class Catalog:
    """Two agents of one catalog."""

    def __init__(self, create_agent):
        self.name = f"undo-{next(_catalog_numbers)}"
        self.first = create_agent("--catalog", self.name)
        self.second = create_agent("--catalog", self.name)

    def run_fan_out(self, *arguments, expect=0):
        """Run `yakctl run --catalog` with the text in `arguments`, and return its stdout."""
        return self.first.host.run_program(
            "yakctl", "run", "--catalog", self.name, "--", *arguments, expect=expect
        ).stdout

    def run_fan_out_json(self, *arguments, expect=0):
        return self.first.host.run_yakctl_json("run", "--catalog", self.name, *arguments, expect=expect)

    def add_script(self, first_step, second_step):
        """Return a prompt that makes each agent take its own step."""
        return self.first.add_script(
            lambda request: first_step if is_request_from(self.first, request) else second_step, TextReply("Done.")
        )

    def create_files(self, name):
        """Run a fan-out in which both agents create the file `name`, and return its outcomes."""
        return self.run_fan_out_json(
            self.add_script(call_create_tool(self.first, name), call_create_tool(self.second, name))
        )

    def list_created_files(self):
        return [list_created_files(self.first), list_created_files(self.second)]


@pytest.fixture
def catalog(create_agent):
    return Catalog(create_agent)


def test_undo_reverts_only_the_tasks_of_the_fan_out(catalog):
    first = catalog.first
    second = catalog.second
    second.run_task(call_create_tool(second, "older.txt"), TextReply("Done."))
    assert "No fan-out" in catalog.run_fan_out_json("/undo", expect=5)["error"]["message"]
    outcomes = catalog.run_fan_out_json(
        catalog.add_script(call_create_tool(first, "fan-out.txt"), TextReply("Nothing to do."))
    )
    first.run_task(call_create_tool(first, "later.txt"), TextReply("Done."))
    first.host.run_yakctl_json("ask", "--catalog", catalog.name, "What changed?")
    first.host.run_yakctl_json("ask", "--catalog", catalog.name, "/undo", expect=4)
    catalog.run_fan_out("/ask What changed?")
    catalog.run_fan_out("/status")

    output = catalog.run_fan_out(" /UNDO\n")
    first_id, second_id = (outcome["task"]["id"][-8:] for outcome in outcomes)
    assert f"## {first.id}: undone (task {first_id})" in output
    assert f"## {second.id}: nothing to undo (task {second_id})" in output
    catalog.run_fan_out("/undo", expect=5)
    assert catalog.list_created_files() == [["later.txt"], ["older.txt"]]


def test_repeated_undo_reverts_earlier_fan_outs_and_detects_a_redo(catalog):
    catalog.create_files("one.txt")
    outcomes = catalog.create_files("two.txt")
    catalog.second.run_yakctl_json("undo")
    undone, already_undone = catalog.run_fan_out_json("/undo")
    assert [undone["taskId"], already_undone["taskId"]] == [outcome["task"]["id"] for outcome in outcomes]
    assert catalog.list_created_files() == [["one.txt"], ["one.txt"]]

    catalog.first.run_yakctl_json("undo", undone["message"]["parts"][1]["data"]["checkpoint"])
    catalog.run_fan_out("/undo")
    assert catalog.list_created_files() == [["one.txt"], ["one.txt"]]
    catalog.run_fan_out("/undo")
    assert catalog.list_created_files() == [[], []]


def test_fan_out_with_a_refused_undo_remains_the_undo_target(catalog):
    catalog.create_files("one.txt")
    catalog.create_files("two.txt")
    edited_file = catalog.second.workspace / "two.txt"
    edited_file.write_text("the user's\n")
    for _ in range(2):
        assert f"## {catalog.second.id}: refused" in catalog.run_fan_out("/undo", expect=4)
        assert catalog.list_created_files() == [["one.txt"], ["one.txt", "two.txt"]]
    edited_file.write_text("text\n")
    catalog.run_fan_out("/undo")
    assert catalog.list_created_files() == [["one.txt"], ["one.txt"]]


def test_paused_task_is_reported_and_undone_after_it_ends(catalog):
    first = catalog.first
    second = catalog.second
    second.run_task(call_create_tool(second, "older.txt"), TextReply("Done."))
    prompt = first.add_script(
        lambda request: call_create_tool(first if is_request_from(first, request) else second, "new.txt"),
        lambda request: (
            TextReply("Done.") if is_request_from(first, request) else ToolCall("ask_user", question="More?")
        ),
    )
    paused_task = catalog.run_fan_out_json(prompt, expect=3)[1]["task"]
    assert f"yakctl cancel {paused_task['id'][-8:]}" in catalog.run_fan_out("/undo", expect=3)
    assert catalog.list_created_files() == [[], ["new.txt", "older.txt"]]
    second.cancel_task(paused_task)
    catalog.run_fan_out("/undo")
    assert catalog.list_created_files() == [[], ["older.txt"]]


def test_worktree_fan_out_is_undone_in_its_worktrees_or_by_its_apply(catalog):
    first = catalog.first
    first.run_task(call_create_tool(first, "older.txt"), TextReply("Done."))
    prompt = first.add_script(call_shell("echo text > new.txt"), TextReply("Done."))
    catalog.run_fan_out_json("--worktree", prompt)
    catalog.run_fan_out("/undo")
    assert [worktree["changedFiles"] for worktree in first.run_slash_command("/worktree")["worktrees"]] == [0]
    catalog.run_fan_out("/worktree discard --yes")

    catalog.run_fan_out_json("--worktree", prompt)
    catalog.run_fan_out("/worktree apply")
    assert catalog.list_created_files() == [["new.txt", "older.txt"], ["new.txt"]]
    catalog.run_fan_out("/undo")
    assert "was applied or discarded" in catalog.run_fan_out("/undo", expect=5)
    assert catalog.list_created_files() == [["older.txt"], []]


def test_force_reverts_the_uncertain_paths_of_the_same_fan_out(catalog):
    first = catalog.first
    catalog.create_files("one.txt")
    with save_during_command(first) as slow_command:
        report = catalog.run_fan_out(catalog.add_script(slow_command, call_create_tool(catalog.second, "two.txt")))
    assert "uncertain saved.txt" in report
    assert "Skipped  saved.txt" in catalog.run_fan_out("/undo")
    assert catalog.list_created_files() == [["one.txt", "saved.txt"], ["one.txt"]]
    assert "Deleted  saved.txt" in catalog.run_fan_out("/undo --force")
    assert catalog.list_created_files() == [["one.txt"], ["one.txt"]]


def test_chat_reports_deleted_and_skipped_paths(create_agent):
    agent = create_agent()
    with save_during_command(agent) as slow_command:
        prompt = agent.add_script(call_create_tool(agent, "new.txt"), slow_command, TextReply("Done."))
        output = agent.host.run_program("yakctl", "chat", "-a", agent.id, input=f"{prompt}\n/undo\n").stdout
    assert "Deleted  new.txt\nSkipped  saved.txt" in output


def test_undo_with_all_reverts_any_fan_out_but_a_catalog_only_its_own(copilot_host, model):
    catalog = Catalog(lambda *flags: AgentClient(copilot_host, model, *flags))
    first = catalog.first
    copilot_host.run_yakctl_json("set", first.id, "--catalog", "other")
    catalog.create_files("one.txt")
    copilot_host.run_yakctl_json("run", "--catalog", "other", "/undo", expect=5)
    copilot_host.run_yakctl_json(
        "run", "--all", catalog.add_script(call_create_tool(first, "two.txt"), TextReply("Nothing to do."))
    )
    copilot_host.run_yakctl_json("run", "--all", "/undo")
    assert catalog.list_created_files() == [["one.txt"], ["one.txt"]]
    copilot_host.run_yakctl_json("run", "--all", "/undo")
    assert catalog.list_created_files() == [[], []]
