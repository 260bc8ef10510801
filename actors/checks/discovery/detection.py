"""Finds the test, type, lint and build commands of one directory from its files, without running any of its code."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from yak.actors.checks.definitions.manifests import (
    GRADLE_BUILD_FILES,
    GRADLE_SETTINGS_FILES,
    read_first_file,
    read_table,
    read_text,
)
from yak.actors.checks.definitions.recipes import RECIPE_FILES, get_recipe_texts, has_prerequisites
from yak.actors.checks.definitions.scripts import (
    CHECK_NAMES,
    SCRIPT_NAME_GROUPS,
    TARGET_NAME_GROUPS,
    get_npm_script,
    parse_package_scripts,
)
from yak.actors.checks.discovery.python import detect_python_checks
from yak.actors.shell.environment import get_user_path
from yak.actors.shell.patterns import build_call_pattern

MANAGERS_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "pnpm-workspace.yaml": "pnpm",
}
_UNSUITABLE_COMMAND = re.compile(
    r"--(?:fix|write|apply|watch|watchAll|updateSnapshot)(?![\w-]|=false)|\bnodemon\b|\bvitest (?:watch|dev)\b"
    rf"|{build_call_pattern(r'(?:tsc|mocha|prettier|gofmt|rollup|webpack)\b')}[^&|;\n]* -w\b"
    rf"|{build_call_pattern(r'(?:jest|vitest)\b')}[^&|;\n]* -u\b|\bgo fmt\b"
    rf"|{build_call_pattern(r'(?:ruff format|black|isort|cargo fmt|dotnet format)\b')}"
    r"(?![^&|;\n]*--(?:check|diff|verify))"
    r"|\b(?:pip3?|npm|pnpm|yarn|bun|poetry|go|cargo) (?:install|ci|add|get)\b|\buv sync\b|\bpre-commit run\b"
    r"|\bbundle install\b|\bpip[ -]compile\b|-[zn] [\"$(`]+git status\b"
    rf"|{build_call_pattern(r'git diff\b')}"
    r"(?![^&|;\n]*(?:--no-index|[&|]{2} *echo))[^&|;\n]*--(?:exit-code|quiet)"
)
"""Matches a command that never exits, rewrites source files, installs packages or fails on any uncommitted change."""
_CHANGE_SELECTIONS_BY_OVERRIDE = {
    "--all": build_call_pattern(r"jest\b") + r"(?>[^&|;\n]*? (?:-o|--onlyChanged|--lastCommit|--changedSince)\b)",
    "--no-changed": build_call_pattern(r"vitest\b") + r"(?>[^&|;\n]*? --changed\b)",
}
"""Calls that run only the tests which import a file that Git reports as changed, and so miss data files and commits."""
_PLACEHOLDER_COMMAND = re.compile(r"(?:[\s;&@]*+(?:echo\b[^;&|>`$\n]*+|true\b|exit 0\b))++\s*")
"""Matches a script that only prints, such as `echo no tests yet`."""
_TOOLS_BY_PATTERN = {
    "pytest|unittest|manage.py test": "python tests",
    "ruff": "ruff",
    "mypy": "mypy",
    "rspec|rake test|rails test": "ruby tests",
    "mvnw?": "maven",
    "gradlew?": "gradle",
    **{f"{tool} {verb}": f"{tool} {verb}" for tool in ("cargo", "go", "dotnet") for verb in ("test", "build", "vet")},
    **{f"(?:npm|pnpm|yarn|bun) (?:run )?{name}": name for names in SCRIPT_NAME_GROUPS for name in names},
}


def detect_checks(directory: Path, root: Path | None = None, search_path: str | None = None) -> list[str]:
    """Return the checks to run in `directory`, which is `root` or a subproject of it. Blocks.

    A member of a Cargo, Go, Maven or Gradle workspace below `root` gets no check that the workspace's own includes.
    `search_path` is the `PATH` with which the checks will run, by default the host's.
    """
    search_path = search_path or get_user_path()
    ancestors = [parent for parent in directory.parents if parent.is_relative_to(root or directory)]
    commands = [
        *detect_python_checks(directory, ancestors, search_path),
        *_detect_node(directory, ancestors),
        *_detect_cargo(directory, ancestors),
        *_detect_go(directory, ancestors),
        *_detect_jvm(directory, ancestors),
        *_detect_ruby(directory, search_path),
        *_detect_dotnet(directory, ancestors),
    ]
    return _merge_targets(directory, commands)


def _merge_targets(directory: Path, commands: list[str]) -> list[str]:
    """Return `commands` and the Make and `just` targets of `directory`, without the commands that those replace."""
    bodies = [*commands]
    targets = []
    for program, file_names in RECIPE_FILES.items():
        source = read_first_file(directory, file_names)
        recipes = get_recipe_texts(program, source, CHECK_NAMES)
        for names in TARGET_NAME_GROUPS:
            target = next((name for name in names if recipes[name]), names[0])
            body = recipes[target]
            if not _is_suitable(body) or any(body in other for other in bodies):
                continue
            if _PLACEHOLDER_COMMAND.fullmatch(body) and not has_prerequisites(program, source, target):
                continue
            # The target has the project's options, so it replaces the bare commands that it runs.
            commands = [command for command in commands if not _find_tools(command) & _find_tools(body)]
            targets.append(f"{program} {target}")
            bodies.append(body)
    return commands + targets


def _is_suitable(body: str) -> bool:
    """Return whether the script or recipe `body` can serve as a check."""
    return bool(body) and not _UNSUITABLE_COMMAND.search(body)


def _find_tools(commands: str) -> set[str]:
    return {tool for pattern, tool in _TOOLS_BY_PATTERN.items() if re.search(rf"\b(?:{pattern})\b", commands)}


def get_package_manager(directories: list[Path]) -> str:
    """Return the JavaScript package manager of the first of `directories` that has one, or else `npm`. Blocks."""
    for directory in directories:
        declared_manager = str(read_table(directory / "package.json").get("packageManager")).partition("@")[0]
        for lock_file, manager in MANAGERS_BY_LOCK_FILE.items():
            if (directory / lock_file).exists():
                return manager
        if declared_manager in MANAGERS_BY_LOCK_FILE.values():
            return declared_manager
    return "npm"


def _detect_node(directory: Path, ancestors: list[Path]) -> Iterator[str]:
    package_json = read_text(directory / "package.json")
    manager = get_package_manager([directory, *ancestors])
    bodies: list[str] = []
    for names in SCRIPT_NAME_GROUPS:
        for name in (*names, *(f"{names[0]}:{variant}" for variant in ("ci", "check", "run"))):
            body = get_npm_script(package_json, name)
            if not _is_suitable(body) or _PLACEHOLDER_COMMAND.fullmatch(body):
                continue
            if not any(body in other for other in bodies):
                yield _build_script_command(manager, name, parse_package_scripts(package_json)[name])
            bodies.append(body)
            break


def _build_script_command(manager: str, name: str, script: str) -> str:
    """Return the command that runs the package script `name`, whose text is `script`, on all of its tests."""
    # `bun test` starts Bun's own runner, not the script.
    command = f"{manager} test" if name == "test" and manager != "bun" else f"{manager} run {name}"
    for option, pattern in _CHANGE_SELECTIONS_BY_OVERRIDE.items():
        if re.search(rf"{pattern}[^&|;\n]*+$", script):
            return f"{command} -- {option}" if manager == "npm" else f"{command} {option}"
    return command


def _detect_cargo(directory: Path, ancestors: list[Path]) -> Iterator[str]:
    if not (directory / "Cargo.toml").is_file():
        return
    if "workspace" in read_table(directory / "Cargo.toml"):
        yield "cargo test --workspace"
    elif not any(_is_cargo_member(directory, ancestor) for ancestor in ancestors):
        yield "cargo test"


def _is_cargo_member(directory: Path, ancestor: Path) -> bool:
    workspace = read_table(ancestor / "Cargo.toml", "workspace")
    members = workspace.get("members")
    path = str(directory.relative_to(ancestor))
    is_excluded = any(directory.is_relative_to(ancestor / str(entry)) for entry in workspace.get("exclude") or ())
    return not is_excluded and any(fnmatchcase(path, posixpath.normpath(str(pattern))) for pattern in members or ())


def _list_go_modules(directory: Path) -> list[str]:
    """Return the `use` paths of the go.work in `directory` that do not lead out of it."""
    text = re.sub(r"//.*", "", read_text(directory / "go.work"))
    lines = "\n".join(block or line for block, line in re.findall(r"(?m)^[ \t]*use\s*+(?:\(([^()]*)\)|(\S.*))", text))
    paths = (posixpath.normpath(line.strip().strip('"')) for line in lines.split("\n") if line.strip())
    return [path for path in paths if not path.startswith(("..", "/"))]


def _detect_go(directory: Path, ancestors: list[Path]) -> Iterator[str]:
    modules = _list_go_modules(directory)
    prefix = ""
    if not modules and (directory / "go.mod").is_file():
        workspace = next((ancestor for ancestor in ancestors if (ancestor / "go.work").is_file()), None)
        if workspace and str(directory.relative_to(workspace)) in _list_go_modules(workspace):
            return
        modules = ["."]
        prefix = "GOWORK=off " if workspace else ""
    if modules:
        packages = shlex.join("./..." if module == "." else f"./{module}/..." for module in modules)
        yield f"{prefix}go test -v {packages}" if prefix else f"go test {packages}"
        yield f"{prefix}go vet {packages}"


def _detect_jvm(directory: Path, ancestors: list[Path]) -> Iterator[str]:
    is_module = any(
        (ancestor / module.strip().removesuffix("pom.xml")) == directory
        for ancestor in ancestors
        for module in re.findall(r"<module>([^<]*)</module>", read_text(ancestor / "pom.xml"))
    )
    if (directory / "pom.xml").is_file() and not is_module:
        yield "./mvnw -B -fae test" if (directory / "mvnw").is_file() else "mvn -B -fae test"
    is_gradle_root = any((directory / name).is_file() for name in GRADLE_SETTINGS_FILES)
    has_build = any((directory / name).is_file() for name in GRADLE_BUILD_FILES)
    if is_gradle_root or (
        has_build and not any(read_first_file(ancestor, GRADLE_SETTINGS_FILES) for ancestor in ancestors)
    ):
        program = "./gradlew" if (directory / "gradlew").is_file() else "gradle"
        yield f"{program} test --continue --console=plain"


def _detect_ruby(directory: Path, search_path: str) -> Iterator[str]:
    has_bundler = (directory / "Gemfile").is_file() and shutil.which("bundle", path=search_path)
    prefix = "bundle exec " if has_bundler else ""
    if any(directory.glob("spec/**/*_spec.rb")):
        yield f"{prefix}rspec"
    has_tests = any(directory.glob("test/**/*_test.rb")) or any(directory.glob("test/**/test_*.rb"))
    rakefile = read_first_file(directory, ("Rakefile", "rakefile", "Rakefile.rb"))
    if has_tests and (directory / "bin/rails").is_file():
        yield "bin/rails test"
    elif re.search(r"\bTestTask\b|\btask[ (]+(?::test\b|test:|[\"']test[\"'])", rakefile):
        yield f"{prefix}rake test"
    elif has_tests:
        yield f"""{prefix}ruby -Ilib -Itest -e 'Dir["./test/**/{{*_test,test_*}}.rb"].each {{ |file| require file }}'"""


def _detect_dotnet(directory: Path, ancestors: list[Path]) -> Iterator[str]:
    solutions = sorted([*directory.glob("*.sln"), *directory.glob("*.slnx")])
    projects = sorted(directory.glob("*.[cfv][sb]proj"))
    outer_solutions = "".join(read_text(file) for ancestor in ancestors for file in ancestor.glob("*.sln*"))
    build_files = solutions[:1] or [project for project in projects if project.name not in outer_solutions]
    for file in build_files:
        file_argument = f" {shlex.quote(f'./{file.name}')}" if len(solutions + projects) > 1 else ""
        yield f"dotnet build{file_argument}"
        if "test" in read_text(file).lower():
            yield f"dotnet test{file_argument}"
