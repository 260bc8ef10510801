"""What known programs write: formatters, package managers, and tools that only read their operands."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from yak.actors.policy.arguments import get_operands, get_option_values, has_option, parse_word_set

INTERPRETERS = parse_word_set("python node ruby perl php deno tsx ts-node lua rscript")
SHELLS = parse_word_set("sh bash zsh dash ksh source .")
SCRIPT_RUNNERS = parse_word_set("npm pnpm yarn bun")
FILE_UTILITIES = parse_word_set("rm unlink rmdir mkdir touch truncate chmod tee sed cp mv ln install export")
"""Programs that return at once, and write nothing but their operands."""
TIME_PRESERVING = parse_word_set("cp tar bsdtar unzip 7z rsync cpio touch npm pnpm yarn bun")
"""Programs that create files with an old modification time."""
OUTPUT_OPTIONS = "-o --out --output --outfile --outFile --outdir --outDir --out-dir --output-dir --output-file"
OPERAND_READERS = parse_word_set("""
    pytest py.test unittest tox nox coverage mypy pyright ty pylint flake8 ruff black isort py_compile compileall jest
    vitest mocha ava playwright cypress tsc eslint prettier biome stylelint rspec rubocop rake phpunit go gofmt cargo
    rustc rustfmt dotnet mvn mvnw gradle gradlew java javac gcc g++ cc clang clang++ clang-format shellcheck make just
    npm pnpm yarn bun pip uv poetry git
""")
"""A path among their operands is an input, unless `get_formatted_extensions` says otherwise."""
_TASK_RUNNERS = parse_word_set(
    "go cargo dotnet mvn mvnw gradle gradlew rake java make just npm pnpm yarn bun uv poetry git"
)
"""Those of `OPERAND_READERS` whose subcommand decides whether they may write source files."""
_TEST_RUNNERS = parse_word_set("pytest py.test unittest jest vitest mocha ava rspec phpunit")
_CHECK_VERBS = parse_word_set(
    "t build vet clippy verify compile typecheck bench doc install i ci add sync lock mod get fetch"
)
_CHECK_NAME = re.compile(r"(?<![a-z])(?:tests?|check|lint|spec)(?![a-z])")
_SNAPSHOT_UPDATE_OPTION = re.compile(
    r"-u|--?(?:update|bless|force-regen)(?:=true)?|--?update-?(?:[sS]napshots?|golden)(?:=\w+)?"
    r"|--snapshot-update|--test-update-snapshots|--inline-snapshot=.*"
)
_INLINE_CODE_OPTIONS = "-c -e --eval"
_SED_SUBSTITUTIONS = re.compile(r"(?:\s*+s([^\w\s\\])(?:(?:\\.|(?!\1)[^\\\n])*+\1){2}[gIi\d]*+\s*+;?)++")
_SED_PLAIN_OPTION = re.compile(r"-[Er]*[ei]?|--in-place|--regexp-extended")


class _Formatter(NamedTuple):
    extensions: str
    required_arguments: str = ""
    """The program writes only with one of these arguments. Empty if it writes by default."""


_JAVASCRIPT = ".js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte"
_WEB = f"{_JAVASCRIPT} .json .css .scss .less .html .md .yaml .yml"
_FORMATTERS = {
    "black": _Formatter(".py .pyi"),
    "isort": _Formatter(".py .pyi"),
    "pyupgrade": _Formatter(".py"),
    "ruff": _Formatter(".py .pyi .ipynb", "format --fix --fix-only"),
    "autopep8": _Formatter(".py", "-i --in-place"),
    "autoflake": _Formatter(".py", "-i --in-place"),
    "yapf": _Formatter(".py", "-i --in-place"),
    "prettier": _Formatter(_WEB, "-w --write"),
    "biome": _Formatter(_WEB, "--write --fix --apply"),
    "dprint": _Formatter(_WEB, "fmt"),
    "deno": _Formatter(_WEB, "fmt"),
    "eslint": _Formatter(_JAVASCRIPT, "--fix"),
    "stylelint": _Formatter(".css .scss .less", "--fix"),
    "gofmt": _Formatter(".go", "-w"),
    "gofumpt": _Formatter(".go", "-w"),
    "goimports": _Formatter(".go", "-w"),
    "go": _Formatter(".go", "fmt fix"),
    "rustfmt": _Formatter(".rs"),
    "cargo": _Formatter(".rs", "fmt fix --fix"),
    "clang-format": _Formatter(".c .h .cc .cpp .hpp", "-i"),
    "rubocop": _Formatter(".rb", "-a -A --autocorrect --autocorrect-all"),
    "dotnet": _Formatter(".cs", "format"),
    "shfmt": _Formatter(".sh", "-w"),
    "terraform": _Formatter(".tf", "fmt"),
    "mix": _Formatter(".ex .exs", "format"),
    "pre-commit": _Formatter(f"{_WEB} .py .pyi .toml .txt .go .rs .sh", "run"),
}
_FIXERS = parse_word_set("pyupgrade autopep8 autoflake biome goimports rubocop dotnet pre-commit")
_FIX_ARGUMENTS = parse_word_set("fix --fix --fix-only")
_DRY_RUN_OPTIONS = parse_word_set("--check -check --check-only --diff --dry-run --verify-no-changes --check-formatted")


class _PackageManager(NamedTuple):
    lock_files: str
    manifests: str
    installing_verbs: str
    """Subcommands that write the lock files, and the manifests too if they name a package. `*` stands for any."""


_NODE_VERBS = "install i add remove rm uninstall update up upgrade dedupe version init pkg audit"
_PACKAGE_MANAGERS = {
    "npm": _PackageManager("package-lock.json npm-shrinkwrap.json", "package.json", _NODE_VERBS),
    "pnpm": _PackageManager("pnpm-lock.yaml", "package.json", _NODE_VERBS),
    "yarn": _PackageManager("yarn.lock .pnp.cjs", "package.json", _NODE_VERBS),
    "bun": _PackageManager("bun.lock bun.lockb", "package.json", _NODE_VERBS),
    "uv": _PackageManager("uv.lock", "pyproject.toml", "*"),
    "poetry": _PackageManager("poetry.lock", "pyproject.toml", "add remove install lock update sync version"),
    "pdm": _PackageManager("pdm.lock", "pyproject.toml", "add remove install lock update"),
    "pipenv": _PackageManager("Pipfile.lock", "Pipfile", "install uninstall lock update"),
    "cargo": _PackageManager("Cargo.lock", "Cargo.toml", "*"),
    "go": _PackageManager("go.sum go.work.sum", "go.mod go.work", "get mod work"),
    "bundle": _PackageManager("Gemfile.lock", "Gemfile", "add remove install lock update"),
    "composer": _PackageManager("composer.lock", "composer.json", "require remove install update"),
    "dotnet": _PackageManager("packages.lock.json", "", "add restore build test"),
    "terraform": _PackageManager(".terraform.lock.hcl", "", "init"),
}
_MANIFEST_VERBS = parse_word_set(
    "install i add remove rm uninstall update up upgrade version init pkg get mod work require"
)


def get_inline_code(arguments: Sequence[str]) -> list[str]:
    """Return the code that `arguments` pass to an interpreter, as with `python -c`."""
    return get_option_values(arguments, _INLINE_CODE_OPTIONS)


def has_check_name(program: str, arguments: Sequence[str]) -> bool:
    """Return whether `program` or its first operand is named like a test or a linter, as `sh run_tests.sh` is."""
    if get_inline_code(arguments):
        return False
    return any(_CHECK_NAME.search(os.path.basename(word)) for word in (program, *get_operands(arguments)[:1]))


def is_check_command(program: str, arguments: Sequence[str]) -> bool:
    """Return whether this call tests, lints, compiles or installs, and so writes no source file."""
    if program in _TASK_RUNNERS:
        return any(word in _CHECK_VERBS or _CHECK_NAME.search(word) for word in get_operands(arguments)[:2])
    if program in INTERPRETERS and has_option(arguments, "--test --check"):
        return True
    return program in OPERAND_READERS or has_check_name(program, arguments)


def is_test_runner(program: str, arguments: Sequence[str]) -> bool:
    """Return whether this call only runs tests, and so deletes no source line, unlike a linter or a build."""
    if program in ("go", "cargo"):
        return get_operands(arguments)[:1] == ["test"]
    return program in _TEST_RUNNERS or (program == "node" and has_option(arguments, "--test"))


def is_snapshot_update(program: str, arguments: Sequence[str]) -> bool:
    """Return whether this call rewrites the snapshots of tests."""
    if program == "cargo" and get_operands(arguments)[:1] == ["insta"]:
        return True
    if program in INTERPRETERS:
        arguments = [argument for argument in arguments if argument != "-u"]  # unbuffered output
    runs_tests = is_test_runner(program, arguments) or any(map(_CHECK_NAME.search, get_operands(arguments)[:2]))
    return runs_tests and any(map(_SNAPSHOT_UPDATE_OPTION.fullmatch, arguments))


def get_formatted_extensions(program: str, arguments: Sequence[str]) -> list[str]:
    """Return the extensions of the files that this call rewrites; empty if it is not a formatter that writes."""
    formatter = _FORMATTERS.get(program)
    if formatter is None or not _DRY_RUN_OPTIONS.isdisjoint(arguments):
        return []
    if formatter.required_arguments and parse_word_set(formatter.required_arguments).isdisjoint(arguments):
        return []
    return formatter.extensions.split()


def is_fixer(program: str, arguments: Sequence[str]) -> bool:
    """Return whether this call of a formatter changes more than layout and letter case."""
    return program in _FIXERS or not _FIX_ARGUMENTS.isdisjoint(arguments)


def is_plain_substitution(program: str, arguments: Sequence[str]) -> bool:
    """Return whether this is a call of `sed` with only `s` commands, which never reduces a file's line count."""
    options = [argument for argument in arguments if argument.startswith("-")]
    if program != "sed" or not all(map(_SED_PLAIN_OPTION.fullmatch, options)):
        return False
    scripts = [script for option, script in pairwise(arguments) if re.fullmatch(r"-[Er]*e", option)]
    return all(map(_SED_SUBSTITUTIONS.fullmatch, scripts or get_operands(arguments)[:1]))


def get_package_file_names(program: str, arguments: Sequence[str]) -> list[str]:
    """Return the names of the lock files and manifests that this call of a package manager writes."""
    manager = _PACKAGE_MANAGERS.get(program)
    if manager is None:
        return []
    words = get_operands(arguments) or ["install"]
    verb_index = next(
        (index for index, word in enumerate(words[:2]) if word in parse_word_set(manager.installing_verbs)), None
    )
    if verb_index is None and manager.installing_verbs != "*":
        return []
    verb, *packages = words[verb_index or 0 :]
    file_names = manager.lock_files.split()
    if verb in _MANIFEST_VERBS and (packages or verb == "init"):
        file_names += manager.manifests.split()
    return file_names
