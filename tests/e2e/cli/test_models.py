"""`yakctl models`, and the model setup of a first task on a terminal. Only scripted servers are contacted."""

import json
from contextlib import contextmanager

import pexpect
import pytest

from tests.support.host import BIN_DIRECTORY, find_free_port, get_result_text, get_status_text, get_task_state
from tests.support.model_server import TextReply, ToolCall, echo_tool_result

KEY = "plain-made-up-key"


@pytest.fixture
def new_host(unstarted_host, copilot_runtime_path):
    """Return a started host with no model, and with the agents `app` and `other`."""
    unstarted_host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), "TERM": "xterm"}
    unstarted_host.start().register_agents(["app", "other"])
    return unstarted_host


@contextmanager
def spawn_yakctl(host, *arguments, expect=0):
    """Yield `yakctl` on a terminal. On exit, assert its exit code, and that it never printed `KEY`."""
    output = []
    with pexpect.spawn(str(BIN_DIRECTORY / "yakctl"), list(arguments), env=host.env, encoding="utf-8") as process:
        process.timeout = 60
        process.logfile_read = type("Log", (), {"write": output.append, "flush": lambda _: None})()
        yield process
        process.expect(pexpect.EOF)
        assert process.wait() == expect, "".join(output)
    assert KEY not in "".join(output)


def answer_prompt(process, prompt, answer):
    process.expect_exact(prompt)
    process.sendline(answer)


def choose_source(process, label):
    process.expect(rf"(\d)\. {label}")
    answer_prompt(process, "Number [1]: ", process.match[1])


def enter_custom_server(process, url):
    choose_source(process, "Another server")
    answer_prompt(process, "goes back): ", url)
    answer_prompt(process, "Number [1]: ", "")


def find_files_with_key(directory):
    return [path for path in directory.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_first_question_saves_a_local_model_for_all_agents_and_is_answered(new_host, model):
    model.models = [{"id": "small"}, {"id": "large\x1b[5m", "max_model_len": 32768}, {"id": "large-2"}]
    model.default = TextReply("Forty-two.")
    new_host.env["YAK_LOCAL_MODEL_URLS"] = f"http://127.0.0.1:{find_free_port()}/v1;{model.url}"
    with spawn_yakctl(new_host, "ask", "-a", "app", "What is it?", expect=130) as process:
        answer_prompt(process, "Number [1]: ", "")
        process.expect_exact("Number or name [1]: ")
        process.sendintr()
    assert "defaultModel" not in (new_host.state_directory / "config.json").read_text()

    with spawn_yakctl(new_host, "ask", "-a", "app", "What is it?") as process:
        answer_prompt(process, "Number [1]: ", "99")
        answer_prompt(process, "Number [1]: ", "1")
        answer_prompt(process, "Number or name [1]: ", "absent")
        answer_prompt(process, "Number or name [1]: ", "LARGE")
        answer_prompt(process, "Number or name [1]: ", "2")
        process.expect_exact("Forty-two.")
    assert model.get_last_request("What is it?").body["model"] == "large-2"
    assert get_result_text(new_host.send("other", "And here?")) == "Forty-two."

    new_host.stop()
    assert new_host.run_yakctl_json("doctor")["ok"]
    new_host.start()
    assert new_host.run_program("yakctl", "models", "-a", "other").stdout.splitlines()[1:] == [
        "  small",
        "  large    32,768 tokens",
        "* large-2",
    ]
    listing = new_host.run_yakctl_json("models")
    assert listing["models"][2] == {"id": "large-2", "contextSize": None, "current": True}
    assert new_host.send("app", "/models")["parts"][1]["data"] == listing

    new_host.run_program("yakctl", "models", "--reset")
    assert get_status_text(new_host.send("app", "Again?")).startswith("No model is set up.")


def test_typed_key_is_private_masked_replaceable_and_removable(new_host, model):
    model.api_key = KEY
    with spawn_yakctl(new_host, "run", "-a", "app", "Do it") as process:
        choose_source(process, "Another server")
        answer_prompt(process, "goes back): ", "no url")
        enter_custom_server(process, model.url)
        for key in ("wrong-key", "two words", KEY):
            answer_prompt(process, "empty for none): ", key)
    assert model.get_last_request("Do it").headers["authorization"] == f"Bearer {KEY}"
    key_file = new_host.state_directory / "credentials.json"
    assert find_files_with_key(new_host.root) == [key_file]
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert new_host.run_yakctl_json("policy", "check", "-a", "app", f"cat {key_file}")["decision"] == "ask"

    (new_host.root / "repos/app/notes.txt").write_text(f"before {KEY} after\n")
    prompt = model.add_script(
        "Read", ToolCall("view", path=str(new_host.root / "repos/app/notes.txt")), echo_tool_result
    )
    assert "PROVIDER_KEY" in get_result_text(new_host.send("app", prompt))
    assert KEY not in json.dumps(model.get_last_request("Read").body)
    assert find_files_with_key(new_host.state_directory) == [key_file]

    model.api_key = f"{KEY}-2"
    assert "refuses the stored one" in new_host.run_program("yakctl", "models", expect=2).stderr
    with spawn_yakctl(new_host, "models", "--setup") as process:
        enter_custom_server(process, model.url)
        answer_prompt(process, "keeps the stored one): ", model.api_key)
    assert get_task_state(new_host.send("app", "With the new key")) == "COMPLETED"

    new_host.run_program("yakctl", "models", "--remove-key", model.url)
    assert KEY not in key_file.read_text()
    assert get_task_state(new_host.send("app", "With no key")) == "FAILED"


def test_chat_offers_the_sign_in_and_then_sends_the_first_message(new_host, model):
    model.default = TextReply("Forty-two.")
    new_host.env["YAK_LOCAL_MODEL_URLS"] = model.url
    with spawn_yakctl(new_host, "chat", "-a", "app") as process:
        answer_prompt(process, "app>", "What is it?")
        choose_source(process, "GitHub Copilot")
        process.expect_exact("The Copilot runtime reports: Not authenticated.")
        choose_source(process, "Enter a token")
        answer_prompt(process, "empty goes back): ", f"ghp_{KEY}")
        process.expect_exact("classic token.")
        answer_prompt(process, "empty goes back): ", f"github_pat_{KEY}")
        choose_source(process, "Go back")
        choose_source(process, "Local server")
        process.expect_exact("Forty-two.")
        answer_prompt(process, "app>", "/exit")
    assert not (new_host.state_directory / "credentials.json").exists()


def test_without_a_terminal_or_with_json_the_error_names_the_command(new_host):
    with spawn_yakctl(new_host, "run", "-a", "app", "--json", "Do it", expect=1) as process:
        process.expect_exact("yakctl models --setup")
    assert "Not authenticated" in new_host.run_program("yakctl", "models", expect=2).stderr
    assert "needs a terminal" in new_host.run_program("yakctl", "models", "--setup", expect=2).stderr


def test_models_and_doctor_use_the_environment_of_the_host(unstarted_host, model):
    model.api_key = KEY
    terminal_env = dict(unstarted_host.env)
    unstarted_host.env |= model.env | {"COPILOT_PROVIDER_API_KEY": KEY}
    unstarted_host.start()
    unstarted_host.env = terminal_env | {"COPILOT_CLI_PATH": "/no/runtime"}
    assert unstarted_host.run_yakctl_json("models")["models"][0]["current"]
    assert unstarted_host.run_yakctl_json("doctor")["ok"]
