"""Creates toolchains, and runs `yakctl` as a terminal in which one is active."""

import json
import os
import subprocess

from tests.support.host import BIN_DIRECTORY


def create_toolchain(prefix):
    """Install a `node` that prints the name of `prefix` and its operands, and return the variables that select it."""
    program = prefix / "bin/node"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && shift\necho "node {prefix.name}" "$@"\n')
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{os.environ['PATH']}"}


def run_in_terminal(host, env, *arguments, cwd=None, expect=0):
    """Run `yakctl ARGUMENTS --json` with `env` added, assert the exit code `expect`, and return the parsed output."""
    command = [BIN_DIRECTORY / "yakctl", *arguments, "--json"]
    result = subprocess.run(command, env=host.env | env, cwd=cwd or host.root, capture_output=True, text=True, input="")
    assert expect in (result.returncode, None), result.stdout + result.stderr
    return json.loads(result.stdout)
