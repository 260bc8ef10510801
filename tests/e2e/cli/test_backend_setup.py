"""Choosing, refusing, checking and changing an agent's backend, with the real programs and a scripted model."""

import json

from tests.support.agent_programs import build_agent_environment
from tests.support.host import create_repository, get_result_text, get_task_state
from tests.support.model_server import TextReply, ToolCall
from tests.support.terminal import spawn_on_terminal


def provide_backend(host, backend, model, copilot_runtime_path):
    """Make the unstarted `host` find the program of `backend`, and the Copilot runtime, which has no model."""
    host.env |= build_agent_environment(backend, host.root / "home", model.origin)
    host.env["COPILOT_CLI_PATH"] = str(copilot_runtime_path)
    return host


def get_diagnostics(host, *, expect):
    return {check["name"]: check for check in host.run_yakctl_json("doctor", expect=expect)["checks"]}


def test_unenforceable_setting_is_refused_by_add_set_and_in_the_config_file(host):
    workspace = create_repository(host.root / "app")
    result = host.run_program("yakctl", "add", workspace, "--backend", "acp", "--agent-command", "agent", expect=2)
    assert "cannot enforce --policy guarded" in result.stderr
    assert host.list_agents() == []

    host.add_agent("boxed", "--backend", "echo", "--sandbox")
    host.add_agent("other", "--backend", "echo")
    assert (
        "`--no-sandbox`"
        in host.run_program(
            "yakctl", "set", "boxed", "--backend", "acp", "--agent-command", "agent", "--policy", "open", expect=2
        ).stderr
    )
    assert host.get_agent("boxed")["settings"] == {"backend": "echo", "sandbox": True}

    host.stop()
    config_path = host.state_directory / "config.json"
    config = json.loads(config_path.read_text())
    config["agents"][0] |= {"backend": "acp", "agentCommand": "no-such-agent", "policy": "open"}
    config_path.write_text(json.dumps(config))
    host.start()
    assert "has failed" in host.run_program("yakctl", "run", "-a", "boxed", "Hi", expect=6).stderr
    assert "does not support --sandbox" in host.get_agent("boxed")["error"]
    assert get_result_text(host.send("other", "Hi")) == "Hi"
    host.run_program("yakctl", "set", "boxed", "--no-sandbox")
    assert host.run_yakctl_json("restart", "boxed")["status"] == "ready"
    diagnostics = get_diagnostics(host, expect=1)
    assert [name for name, check in diagnostics.items() if not check["ok"]] == ["command of boxed"]
    assert "no-such-agent" in diagnostics["command of boxed"]["detail"]
    assert "its own list" in host.run_program("yakctl", "models", "-a", "boxed", expect=4).stderr


def test_first_question_names_the_installed_program_and_the_menu_selects_it(
    unstarted_host, model, copilot_runtime_path
):
    host = provide_backend(unstarted_host, "claude", model, copilot_runtime_path)
    model.default = TextReply("Forty-two.")
    host.start().register_agents(["app"])
    result = host.run_program("yakctl", "ask", "-a", "app", "What is it?", expect=1)
    assert "`yakctl set app --backend claude`" in result.stderr
    assert "--backend codex" not in result.stderr
    assert "No agent uses it" in get_diagnostics(host, expect=1)["claude"]["detail"]

    with spawn_on_terminal(host, "ask", "-a", "app", "What is it?") as (process, terminal):
        menu = terminal.read_until("Number [1]: ")
        assert "7. Claude Code" in menu
        assert "No model is set up." in menu
        assert "failed" not in menu
        terminal.send_keys("7\n")
        terminal.read_until("Forty-two.")
        assert process.wait() == 0
    assert list(get_diagnostics(host, expect=0)) == ["claude", "git", "port"]

    host.add_agent("lib", "--backend", "codex")
    assert "CODEX_PATH" in get_diagnostics(host, expect=1)["codex"]["detail"]


def test_backend_change_keeps_tasks_and_starts_a_new_conversation(unstarted_host, model, copilot_runtime_path):
    host = provide_backend(unstarted_host, "codex", model, copilot_runtime_path)
    host.env |= model.env
    host.start().register_agents(["app"])
    first_task = host.send("app", "Remember the walrus.")
    question = model.add_script("Paint the shed.", ToolCall("ask_user", question="Which colour?"))
    waiting_task = host.send("app", question)
    assert get_task_state(waiting_task) == "INPUT_REQUIRED"

    output = host.run_program("yakctl", "set", "app", "--backend", "codex").stdout
    assert "starts a new conversation with Codex" in output
    model.add_script(question, TextReply("Painted."))
    result = host.run_program("yakctl", "reply", "-a", "app", waiting_task["id"], "Turquoise")
    assert "backend changed from copilot to codex" in result.stderr
    request = model.get_last_request(question)
    assert "Turquoise" in request.prompt
    assert "walrus" not in request.text
    assert request.body["model"] != model.env["COPILOT_MODEL"]
    assert get_task_state(host.get_task("app", first_task["id"])) == "COMPLETED"

    assert "new conversation" not in host.run_program("yakctl", "run", "-a", "app", "And the fence?").stderr
    assert "Turquoise" in model.get_last_request("And the fence?").text

    host.run_program("yakctl", "set", "app", "--backend", "")
    assert "from codex to copilot" in host.run_program("yakctl", "run", "-a", "app", "And the gate?").stderr
    assert "walrus" not in model.get_last_request("And the gate?").text
