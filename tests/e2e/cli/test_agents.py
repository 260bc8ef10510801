"""Registering, configuring and listing agents with `yakctl`."""

import json
import subprocess
import sys

import pytest

from tests.support.host import HostProcess, create_repository


def test_set_changes_only_the_named_settings_and_unsets_empty_ones(module_host):
    module_host.add_agent("tuned", "--trust", "--pull", "--persona", "margo", "--pass-env", "A", "--pass-env", "B")
    settings = module_host.run_yakctl_json("set", "tuned", "--model", "big", "--turn-timeout", "90")["settings"]
    assert settings == {
        "model": "big",
        "persona": "margo",
        "trust": True,
        "pull": True,
        "passEnv": ["A", "B"],
        "turnTimeout": 90,
    }
    agent = module_host.run_yakctl_json(
        "set", "tuned", "--no-trust", "--persona", "", "--pass-env", "", "--turn-timeout", ""
    )
    assert agent["settings"] == {"model": "big", "pull": True}


def test_add_with_several_paths_continues_after_a_missing_one(module_host):
    for name in ("one", "two"):
        create_repository(module_host.root / name)
    one, missing, two = module_host.run_yakctl_json("add", "one", "missing", "two", "--catalog", "pair", expect=5)
    assert (one["id"], missing["error"]["reason"], two["id"]) == ("one", "NOT_FOUND", "two")
    assert one["workspacePath"] == str(module_host.root / "one")
    module_host.run_program("yakctl", "add", "one", expect=4)

    module_host.run_yakctl_json("remove", "one", "--catalog", "pair")
    assert [agent["id"] for agent in module_host.run_yakctl_json("list", "--catalog", "pair")] == ["two"]
    assert module_host.run_yakctl_json("restart", "one")["id"] == "one"
    module_host.run_yakctl_json("remove", "one")
    module_host.run_yakctl_json("restart", "one", expect=5)


def test_list_prints_markup_literally_and_strips_control_sequences(module_host):
    module_host.add_agent("[bold]odd:smile:\x1b[31m", "--id", "odd")
    table = module_host.run_program("yakctl", "list").stdout
    assert f"{module_host.root}/repos/[bold]odd:smile:" in table
    assert "\x1b" not in table


def test_token_prints_the_saved_token(module_host):
    saved_token = (module_host.state_directory / "token").read_text().strip()
    assert module_host.run_program("yakctl", "token").stdout.strip() == saved_token


def test_list_warns_if_the_model_settings_differ_from_the_hosts(module_host, monkeypatch):
    assert module_host.run_program("yakctl", "list").stderr == ""
    monkeypatch.setitem(module_host.env, "COPILOT_MODEL", "another")
    stderr = module_host.run_program("yakctl", "list").stderr
    assert "its model is not set" in stderr
    assert "yakd stop" in stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_list_imports_no_slow_module(module_host, flags):
    command = [sys.executable, "-P", "-X", "importtime", "-m", "yak.cli.yakctl", "list", *flags]
    import_report = subprocess.run(command, env=module_host.env, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.split("|")[-1].strip() for line in import_report.splitlines()}
    assert "zmq" in imported_modules
    slow_modules = {"anyio", "asyncio", "copilot", "psutil", "yak.supervisor"}
    if "--json" in flags:
        slow_modules.add("rich")
    assert not imported_modules & slow_modules


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["add", "a", "b", "--id", "x"], "--id"),
        (["add", ".", "--provider-url", "http://me:secret@127.0.0.1"], "--provider-url"),
        (["add", ".", "--provider-key-env", "sk-secret"], "--provider-key-env"),
        (["set", "x", "--turn-timeout", "nan"], "--turn-timeout"),
        (["set", "x"], "Name a setting"),
        (["list", "--port", "0"], "--port"),
        (["run", " "], "empty"),
        (["run", "caf\udce9"], "UTF-8"),
        (["lsit"], "lsit"),
    ],
)
def test_invalid_arguments_print_one_json_error_and_start_no_host(tmp_path, arguments, expected_message):
    host = HostProcess(tmp_path)
    with host.http:
        result = host.run_program("yakctl", *arguments, "--json", expect=2)
    assert expected_message in json.loads(result.stdout)["error"]["message"]
    assert "secret" not in result.stdout + result.stderr
    assert not host.state_directory.exists()


def test_add_reports_whether_the_agent_is_new_or_joined_a_catalog(module_host):
    workspace = create_repository(module_host.root / "joiner")
    outputs = [
        module_host.run_program("yakctl", "add", workspace, "--catalog", name).stdout
        for name in ("first", "next", "next")
    ]
    assert outputs[0].startswith("Added joiner")
    assert outputs[1:] == [f"joiner ({workspace}) joined the catalog next\n", f"Kept joiner ({workspace})\n"]
