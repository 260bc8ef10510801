import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.agent import get_input_request
from tests.support.host import get_result_text, get_task_state, write_files
from tests.support.model_server import TextReply, ToolCall, call_shell, echo_tool_result


@pytest.fixture
def scratch_file():
    path = Path(tempfile.gettempdir(), f"scratch-{uuid.uuid4().hex}.txt")
    yield path
    path.unlink(missing_ok=True)


def test_scratch_file_is_the_agents_until_someone_else_changes_it(create_agent, scratch_file):
    agent = create_agent()
    task = agent.run_task(
        ToolCall("create", path=str(scratch_file), file_text="one\n"),
        call_shell(f"sed -i.bak s/one/two/ {scratch_file} && rm {scratch_file}.bak"),
        ToolCall("view", path=str(scratch_file)),
        echo_tool_result,
    )
    assert "two" in get_result_text(task)
    task = agent.run_task(call_shell(f"echo three > {scratch_file}"), TextReply("Done."))
    assert (get_task_state(task), scratch_file.read_text()) == ("COMPLETED", "three\n")
    assert agent.run_yakctl_json("policy", "check", f"rm {scratch_file}")["decision"] == "allow"

    scratch_file.write_text("the user's\n")
    task = agent.run_task(call_shell(f"cat {scratch_file}"), TextReply("Done."))
    assert "outside the workspace" in get_input_request(task)["question"]
    agent.cancel_task(task)


def test_mktemp_directory_can_be_used_by_a_later_call(create_agent):
    agent = create_agent()

    def use_directory(request):
        directory = request.results[0].split()[0]
        return call_shell(f"echo a > {directory}/a && rm -r {directory} && echo removed")

    task = agent.run_task(call_shell("mktemp -d"), use_directory, echo_tool_result)
    assert "removed" in get_result_text(task)


def test_only_the_agents_own_ignored_file_is_overwritten_unasked(create_agent):
    agent = create_agent(files={".gitignore": "*.db\n"})
    write_files(agent.workspace, {"user.db": "rows\n"})
    task = agent.run_task(call_shell("echo a > own.db"), call_shell("rm own.db"), call_shell("rm user.db"))
    assert "Git ignores 'user.db'" in get_input_request(task)["question"]
    assert [path.name for path in agent.workspace.glob("*.db")] == ["user.db"]
    agent.cancel_task(task)


def test_each_command_starts_in_the_workspace(create_agent):
    """The policy resolves relative paths against the workspace."""
    agent = create_agent(files={"src/a.txt": ""})
    task = agent.run_task(call_shell("cd src"), call_shell("pwd"), echo_tool_result)
    assert get_result_text(task).split()[0] == str(agent.workspace)
