"""Shell completion for `yakctl` and `yakd`, which reads the config file and starts no host."""

import json
import shutil
import subprocess

import pytest

from tests.support.host import BIN_DIRECTORY, build_isolated_environment, write_files

AGENTS = [{"id": name, "workspacePath": f"/src/{name}"} for name in ("shop", "shelf", "lib")]


@pytest.fixture
def env(tmp_path):
    other_config = {"agents": [{"id": "elsewhere", "workspacePath": "/src/elsewhere"}]}
    config = {"agents": AGENTS, "catalogs": {"retail": ["shop"]}}
    write_files(
        tmp_path, {"state/config.json": json.dumps(config), "other.json": json.dumps(other_config), "bad.json": "{"}
    )
    env = build_isolated_environment(tmp_path / "home")
    yield env | {"YAK_HOME": str(tmp_path / "state"), "PATH": f"{BIN_DIRECTORY}:{env['PATH']}"}
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["config.json"], "completion must not start a host"


@pytest.mark.parametrize(
    ("command_line", "expected_candidates"),
    [
        ("yakctl unin", ["uninstall"]),
        ("yakctl ask -a sh", ["shelf", "shop"]),
        ("yakctl restart l", ["lib"]),
        ("yakctl request new --to l", ["lib"]),
        ("yakctl request show l", []),
        ("yakctl search --catalog ", ["default", "retail"]),
        ("yakctl set shop --policy ", ["read-only", "guarded", "ask", "open"]),
        ("yakctl mission de", ["dead-code"]),
        ("yakctl ask --config other.json -a ", ["elsewhere"]),
        ("yakctl ask --config bad.json -a ", []),
        ("yakd serve --provider-type a", ["azure", "anthropic"]),
    ],
)
def test_completion_prints_the_matching_candidates(env, tmp_path, command_line, expected_candidates):
    arguments = command_line.split(" ")
    completion_env = {
        f"_{arguments[0].upper()}_COMPLETE": "bash_complete",
        "COMP_WORDS": command_line,
        "COMP_CWORD": str(len(arguments) - 1),
    }
    result = subprocess.run(
        [BIN_DIRECTORY / arguments[0]],
        env=env | completion_env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert [candidate.removeprefix("plain,") for candidate in result.stdout.split()] == expected_candidates
    assert result.stderr == ""


SCRIPTS_BY_SHELL = {
    "bash": 'eval "$(yakctl completion bash)"; COMP_WORDS=(yakctl set l); COMP_CWORD=2; _yakctl_completion yakctl;'
    ' COMP_WORDS=(yakd sto); COMP_CWORD=1; _yakd_completion yakd; echo "${COMPREPLY[@]}"',
    "fish": "yakctl completion fish | source; complete -C 'yakctl set l'; complete -C 'yakd sto' | cut -f1",
}


@pytest.mark.parametrize("shell", SCRIPTS_BY_SHELL)
def test_completion_script_works_in_its_shell(env, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    result = subprocess.run([shell, "-c", SCRIPTS_BY_SHELL[shell]], env=env, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["lib", "stop"]
