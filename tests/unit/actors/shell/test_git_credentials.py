import subprocess

import pytest

from yak.actors.shell.git_credentials import build_command_exports, build_git_functions

_STUB = """#!/bin/sh
case "$*" in *"config gpg.format") [ "$2" = signed ] && echo ssh;; *) echo "$SSH_AUTH_SOCK"; exit 7;; esac
"""


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git push", "it's  mine"),
        ("git --no-pager -C push -c a=b fetch", "it's  mine"),
        ("set -eu; A=1 timeout -k 1 9 git pull", "it's  mine"),
        ("git submodule update --init", "it's  mine"),
        ("git -C signed commit", "it's  mine"),
        ("gh pr create", "it's  mine"),
        ("SSH_AUTH_SOCK=other git push", "other"),
        ("git commit", ""),
        ("git -C push status", ""),
        ("set -u; git -C", ""),
        ("git bisect run npm test", ""),
        ("git submodule foreach npm test", ""),
        ("git fetch > /dev/null; npm test", ""),
        ("timeout 9 npm test git push", ""),
        ("bash -c 'git push'", ""),
    ],
)
def test_only_git_commands_that_connect_or_sign_get_the_variables(tmp_path, command, expected):
    for program in "git", "gh", "npm":
        (tmp_path / program).write_text(_STUB)
        (tmp_path / program).chmod(0o755)
    functions = build_git_functions({"SSH_AUTH_SOCK": "it's  mine"})
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    result = subprocess.run(["bash", "-c", f"{functions}\n{command}"], env=env, capture_output=True, text=True)
    assert (result.stdout, result.stderr, result.returncode) == (f"{expected}\n", "", 7)


@pytest.mark.parametrize(
    ("command", "expected"), [("printenv SSH_AUTH_SOCK # it's *", "mine\n"), ("printenv SSH_AUTH_SOCK # it's b", "")]
)
def test_only_the_listed_command_gets_the_variables_as_a_whole(command, expected):
    exports = build_command_exports({"SSH_AUTH_SOCK": "mine"}, ["a\nb", "printenv SSH_AUTH_SOCK # it's *"])
    env = {"PATH": "/usr/bin:/bin"}
    result = subprocess.run(["bash", "-c", f"{exports}\n{command}"], env=env, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (expected, "")
