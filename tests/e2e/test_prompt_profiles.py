import json
import re

import pytest

from tests.support.agent import get_input_request
from tests.support.host import get_result_text
from tests.support.mcp_server import build_declaration
from tests.support.model_server import TextReply, ToolCall, call_shell, echo_tool_result

COMPACT_FLAGS = ("--prompt-profile", "auto")
SEARCHABLE_FILES = {
    f"src/retry_{number}.py": f"def retry_policy_{number}():\n{'    log("retry policy", "backoff", delay)\n' * 12}"
    for number in range(8)
} | {"AGENTS.md": "Mind the walrus."}
CALC_FILES = {"calc.py": "def add(a, b):\n    return a - b\n", "check.py": "import calc\nassert calc.add(1, 2) == 3\n"}


@pytest.mark.parametrize(("profile", "max_bytes"), [("full", 40_000), ("compact", 5000)])
def test_first_request_is_within_the_size_limit(create_agent, profile, max_bytes):
    create_agent()
    agent = create_agent("--prompt-profile", profile, files=SEARCHABLE_FILES)
    agent.send("/search retry")
    agent.model.requests.clear()
    agent.send("retry policy backoff")
    request = agent.model.requests[0]
    print(f"{profile}: {request.headers['content-length']} bytes")
    assert int(request.headers["content-length"]) <= max_bytes
    assert {"edit", "yak_request", "yak_step"} <= set(request.tools)
    assert "src/retry_" in request.prompt
    assert "The tool policy is guarded." in request.prompt
    assert "Mind the walrus." in request.system
    assert ("<prohibited_actions>" in request.system) == (profile == "full")
    assert agent.run_slash_command("/status")["promptProfile"] == profile
    agent.run_yakctl_json("ask", "a question")
    tools = set(agent.model.get_last_request("a question").tools)
    assert {"view", "grep", "yak_ask"} <= tools
    assert not {"edit", "create"} & tools


def test_request_tools_appear_once_there_is_another_agent(copilot_host, model):
    copilot_host.add_agent("app")
    copilot_host.send("app", "the first prompt")
    assert [name for name in model.get_last_request().tools if name.startswith("yak_")] == ["yak_remember"]
    copilot_host.add_agent("library", "--backend", "echo")
    copilot_host.send("app", "again")
    assert "yak_request" in model.get_last_request().tools
    assert "the first prompt" in model.get_last_request().text


def test_compact_prompt_lists_files_if_the_search_finds_nothing(create_agent):
    agent = create_agent(*COMPACT_FLAGS, files={"src/deep.py": "", "top.py": ""})
    agent.send("walrus")
    assert re.search(r'^Files: .*"top.py".*"src/deep.py"', agent.model.get_last_request().prompt, re.MULTILINE)


def test_reminder_leads_to_a_verified_fix(create_agent):
    agent = create_agent(*COMPACT_FLAGS, "--check", "python -B check.py", files=CALC_FILES)
    edit = ToolCall("edit", path="calc.py", old_str="a - b", new_str="a + b")

    def reply(request):
        return edit if "You have changed no file." in request.prompt else TextReply("Use a plus sign.")

    task = agent.run_yakctl_json("run", f"add subtracts; fix it. {agent.add_script(reply, TextReply('Fixed.'))}")
    assert "a + b" in (agent.workspace / "calc.py").read_text()
    assert task["artifacts"][-1]["parts"][0]["data"]["verdict"] == "verified"
    assert "No file was changed." not in str(task["status"])


@pytest.mark.parametrize(("profile", "request_count"), [("full", 1), ("compact", 2)])
def test_task_without_the_requested_change_says_so(create_agent, profile, request_count):
    agent = create_agent("--prompt-profile", profile)
    phrase = agent.add_script(TextReply("Use a plus sign."))
    result = agent.host.run_program("yakctl", "run", "-a", agent.id, f"Fix the sum. {phrase}")
    assert "No file was changed." in result.stderr
    assert sum(phrase in request.prompt for request in agent.model.requests) == request_count
    task = agent.send(f"What is wrong with the sum? {phrase}")
    assert "No file was changed." not in str(task["status"])
    assert sum(phrase in request.prompt for request in agent.model.requests) == request_count + 1


def test_goal_that_holds_without_the_requested_change_is_unverified(create_agent):
    agent = create_agent("--check", "true")
    phrase = agent.add_script(call_shell("sh -c 'test -d .'"), TextReply("Bumped."))
    for request, expected_verdict in [("Bump the version.", "unverified"), ("Does it hold?", "verified")]:
        task = agent.run_yakctl_json("run", "--accept", "true", f"{request} {phrase}")
        assert task["artifacts"][-1]["parts"][0]["data"]["verdict"] == expected_verdict


def test_compact_profile_asks_for_approval_and_sends_no_reminder_after_a_denial(create_agent):
    agent = create_agent(*COMPACT_FLAGS, "--policy", "ask")
    phrase = agent.add_script(call_shell("touch new.txt"), echo_tool_result)
    task = agent.send(f"Create new.txt. {phrase}")
    assert "touch new.txt" in get_input_request(task)["question"]
    agent.run_yakctl_json("show", task["id"])
    task = agent.run_yakctl_json("reply", task["id"], "no")
    assert "No file was changed." in str(task["status"])
    assert sum(phrase in request.prompt for request in agent.model.requests) == 2


def test_compact_profile_offers_the_tools_of_a_trusted_mcp_server(create_agent, tmp_path):
    files = {".mcp.json": json.dumps({"mcpServers": {"shop": build_declaration(tmp_path / "pid")}})}
    agent = create_agent(*COMPACT_FLAGS, "--trust", "--policy", "open", files=files)
    task = agent.run_task(ToolCall("shop-order"), echo_tool_result)
    assert get_input_request(task)["serverName"] == "shop"
    assert "shop-order" in agent.model.get_last_request().tools
    agent.cancel_task(task)


def test_compact_profile_asks_another_agent(create_agent):
    flags = (*COMPACT_FLAGS, "--catalog", "compact")
    asking_agent = create_agent(*flags)
    answering_agent = create_agent(*flags)
    question = answering_agent.add_script(TextReply("The limit is 17."))

    def reply(request):
        if "The limit is 17." in request.prompt:
            return TextReply("It says 17.")
        return ToolCall("yak_ask", agent=answering_agent.id, question=question)

    # A longer phrase takes precedence over the question's, which later prompts quote.
    prompt = asking_agent.model.add_script("ask the neighbour for its limit", reply, TextReply("Asked."))
    task = asking_agent.wait_for_state(asking_agent.send(prompt), "COMPLETED")
    assert get_result_text(task) == "It says 17."
