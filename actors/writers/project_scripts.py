"""Reads the package script, Make recipe or shell script that a command runs."""

import re
from pathlib import Path

from yak.actors.checks.definitions.manifests import read_script
from yak.actors.checks.definitions.recipes import MAKEFILES, get_make_recipe
from yak.actors.checks.definitions.scripts import get_npm_script
from yak.actors.policy.arguments import get_operands, get_option_values
from yak.actors.policy.shell_steps import SimpleCommand
from yak.actors.writers import programs

_SHELL_SHEBANG = re.compile(r"#!.*\b(?:ba|z|da)?sh\b")


def find_project_scripts(call: SimpleCommand, directory: Path) -> tuple[list[str], Path]:
    """Return the shell text of each script that `call` runs from `directory`, and the scripts' working directory."""
    targets = [word for word in get_operands(call.arguments) if word not in ("run", "run-script")]
    scripts: list[str] = []
    if call.program in programs.SCRIPT_RUNNERS or call.program == "make":
        subdirectories = get_option_values(call.arguments, "-C --directory --prefix --dir --cwd")
        directory = directory.joinpath(*subdirectories)
        targets = [target for target in targets if target not in subdirectories]
        scripts = _find_recipes(call.program, targets, directory)
    elif call.program in programs.SHELLS and targets:
        scripts = [read_script(directory / targets[0])]
    elif "/" in call.path and _SHELL_SHEBANG.match(text := read_script(directory / call.path)):
        scripts = [text]
    return scripts, directory


def _find_recipes(program: str, targets: list[str], directory: Path) -> list[str]:
    """Return the shell text of the Make `targets`, or of the package script that the first target names."""
    if program != "make":
        return [get_npm_script(read_script(directory / "package.json"), name) for name in targets[:1]]
    makefile = "".join(read_script(directory / name) for name in MAKEFILES)
    recipes = [get_make_recipe(makefile, target).replace("$@", target) for target in targets]
    lines = [line.lstrip("@+-").replace("$$", "$") for recipe in recipes for line in recipe.splitlines()]
    return ["\n".join(f"({line}\n)" for line in lines if line)]  # each line runs in its own shell
