"""Which checks a change gets, and which changed files they leave uncovered."""

import json

import pytest

from tests.support.checks import add_bom_and_crlf
from yak.actors.checks.baselines.prerequisites import add_prerequisites
from yak.actors.checks.discovery.coverage import find_uncovered_paths
from yak.actors.checks.discovery.importers import find_importers
from yak.actors.checks.discovery.subprojects import (
    ROOT_DIRECTORY,
    ProjectTree,
    find_check_scripts,
    join_command,
    split_command,
)

VENV = {".venv/bin/python": "", ".venv/bin/pytest": ""}
PYTHON = VENV | {"test_a.py": "def test_a(): ..."}
PYTEST = ".venv/bin/python -m pytest"
TEST_CASE = "from django.test import TestCase"
UV = {"uv.lock": '[[package]]\nname = "pytest"\n', "tests/test_a.py": ""}
CRATE = "[package]\nname = 'a'\n"


def build_package(directory, **fields):
    return {f"{directory}/package.json": json.dumps({"name": directory.rpartition("/")[2]} | fields)}


def nest_files(directory, files):
    return {f"{directory}/{name}": text for name, text in files.items()}


JEST = {"scripts": {"test": "jest"}}
WEB = build_package("web", **JEST)
WORKSPACE = (
    build_package(".", workspaces=["packages/*"])
    | build_package("packages/lib")
    | build_package("packages/app", dependencies={"lib": "*"}, **JEST)
    | build_package("packages/other", **JEST)
)


def find_checks(project, paths):
    tree = ProjectTree(project.directory)
    return tree.find_checks({ROOT_DIRECTORY, *tree.find_affected_subprojects(paths)})


@pytest.mark.parametrize("encode", [str, add_bom_and_crlf])
@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        (PYTHON | WEB, "web/src/a.js", [PYTEST, "cd web && npm test"]),
        (PYTHON | WEB, "a.py", [PYTEST]),
        (build_package("my web", **JEST), "my web/a.js", ["cd 'my web' && npm test"]),
        (build_package("tests/fixtures/a", **JEST), "tests/fixtures/a/a.js", []),
        (WORKSPACE, "packages/lib/a.js", ["cd packages/app && npm test"]),
        (WORKSPACE, "package-lock.json", ["cd packages/app && npm test", "cd packages/other && npm test"]),
        (WORKSPACE, "README.md", []),
        (WEB | {"web/tsconfig.json": '{"include": ["../shared/**"]}'}, "shared/a.ts", ["cd web && npm test"]),
        (
            build_package("app", dependencies={"lib": "*"}, scripts={"build": "tsc", "test": "jest"})
            | build_package("lib", scripts={"build": "tsc"}),
            "lib/a.ts",
            ["cd lib && npm run build", "cd app && npm run build", "cd app && npm test"],
        ),
        (WORKSPACE | {"pnpm-lock.yaml": ""}, "packages/other/a.js", ["cd packages/other && pnpm test"]),
        (WORKSPACE | {"yarn.lock": ""}, "packages/other/a.js", ["cd packages/other && yarn test"]),
        (
            PYTHON | nest_files("api", PYTHON | {"pyproject.toml": ""}),
            "api/a.py",
            [f"{PYTEST} --ignore=api", f"cd api && {PYTEST}"],
        ),
        (VENV | {"api/pyproject.toml": "[tool.pytest]"}, "api/a.py", [f"cd api && ../{PYTEST}"]),
        (nest_files("api", PYTHON), "api/a.py", [f"cd api && {PYTEST}"]),
        (VENV | {"manage.py": "import django", "app/tests.py": TEST_CASE}, "a", [".venv/bin/python manage.py test"]),
        (UV, "a.py", ["uv run --frozen python -m pytest"]),
        (
            UV | {"pyproject.toml": "[project.optional-dependencies]\ntest = ['pytest>=9']"},
            "a.py",
            ["uv run --frozen --extra test python -m pytest"],
        ),
        ({"core/Cargo.toml": CRATE}, "core/src/lib.rs", ["cd core && cargo test"]),
        (
            {"Cargo.toml": "[workspace]\nmembers = ['crates/*']", "crates/a/Cargo.toml": CRATE},
            "crates/a/src/lib.rs",
            ["cargo test --workspace"],
        ),
        (
            {"go.work": "use (\n\t./a // first\n\t../outside\n)\nuse ./b\n", "a/go.mod": "", "b/go.mod": ""},
            "a/a.go",
            ["go test ./a/... ./b/...", "go vet ./a/... ./b/..."],
        ),
        ({"pom.xml": "<module>a</module>", "a/pom.xml": "<project/>"}, "a/A.java", ["mvn -B -fae test"]),
        (
            {"settings.gradle": "include 'a'", "gradlew": "", "a/build.gradle": ""},
            "a/A.java",
            ["./gradlew test --continue --console=plain"],
        ),
        ({"spec/a_spec.rb": ""}, "a.rb", ["rspec"]),
        ({"Rakefile": "Rake::TestTask.new", "test/a_test.rb": ""}, "a.rb", ["rake test"]),
        (
            PYTHON
            | {"justfile": "tool := 'pytest'\n\n[no-cd]\ntest *args:\n  {{ tool }} {{args}}\n\nlint:\n  black .\n"},
            "a.py",
            ["just test"],
        ),
        ({"justfile": "test name:\n  ./run {{name}}\n"}, "a.py", []),
    ],
)
def test_change_selects_the_checks_of_its_subprojects(project, files, path, expected, encode, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name, path: name)
    project.write_files({name: encode(text) for name, text in files.items()})
    assert [check.removeprefix("bundle exec ") for check in find_checks(project, [path])] == expected


@pytest.mark.parametrize(
    ("files", "paths", "expected"),
    [
        (PYTHON, ["a.py", "README.md", "docs/site.js", "data.json"], []),
        (PYTHON, ["web/a.JS", "main.go", "deploy.sh"], ["web/a.JS", "main.go", "deploy.sh"]),
        (PYTHON | {"bin/deploy": "#!/bin/sh\n", "LICENSE": "MIT"}, ["bin/deploy", "LICENSE"], ["bin/deploy"]),
        (PYTHON | WEB, ["web/a.ts", "tools/a.ts"], ["tools/a.ts"]),
        (build_package(".", **JEST) | build_package("site"), ["a.js", "site/a.js"], ["site/a.js"]),
        (WORKSPACE, ["packages/lib/a.js"], []),
        (WORKSPACE | build_package(".", workspaces=["*"], **JEST) | build_package("new"), ["new/a.js"], []),
        (
            build_package(".", workspaces=["*"], scripts={"test": "npm test --workspaces --if-present"})
            | build_package("new"),
            ["new/a.js"],
            ["new/a.js"],
        ),
        ({"Makefile": "test:\n\tpytest\n"}, ["a.py", "a.js"], ["a.js"]),
        ({"Makefile": "test:\n\t./run.sh\n"}, ["a.py", "a.c"], []),
    ],
)
def test_uncovered_source_files_are_found(project, files, paths, expected):
    project.write_files(files)
    assert find_uncovered_paths(ProjectTree(project.directory), find_checks(project, paths), paths) == expected


@pytest.mark.parametrize("directory", [".", "web", "a b/it's", "-x", "$(touch x) && y"])
def test_split_command_inverts_join_command(directory):
    assert split_command(join_command(directory, "npm test && a")) == (directory, "npm test && a")


def test_check_script_of_a_subproject_is_found(project):
    project.write_files(build_package("web", scripts={"test": "sh ./ci.sh"}))
    assert find_check_scripts(project.directory, ["cd web && npm test"]) == {"web/ci.sh"}


@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        ({"app/test/a.js": "require('../../lib')"}, "lib/src/a.js", {"app"}),
        ({"app/a.ts": "import { a } from 'lib/a'", "web/a.js": "import '../app/a'"}, "lib/a.js", {"app", "web"}),
        ({"app/a.js": "import '../shared/a'"}, "shared/b.js", {"app"}),
        ({"app/Makefile": "test:\n\tPYTHONPATH=../lib pytest\n"}, "lib/a.py", {"app"}),
        ({"app/a.py": "from calc.sums import add", "lib/src/calc/__init__.py": ""}, "lib/src/calc/sums.py", {"app"}),
        ({"app/a.py": "import calc", "app/calc.py": "", "lib/calc.py": ""}, "lib/calc.py", set()),
        ({"app/src/a.js": "import '../../app/lib'; import 'library'", "web/README.md": "../lib"}, "lib/a.js", set()),
        ({"app/a.py": '"""\nimport calc\n"""', "lib/calc.py": ""}, "lib/calc.py", set()),
        ({"lib/a/Makefile": "", "app/a.js": "import '../lib/b'"}, "lib/a/a.js", set()),
        ({"app/a.js": "import '../lib'"}, "lib/README.md", set()),
        ({"app/test/a.js": "read('../lib/a.json')"}, "lib/a.json", {"app"}),
        ({"app/test/a.js": "read('../lib/a.json')", "app/lib/b.json": ""}, "lib/a.json", set()),
        ({"app/tests/test_a.py": "import calc", "app/tests/calc.py": "", "lib/calc.py": ""}, "lib/calc.py", set()),
        ({"app/a.py": "try:\n    import calc", "lib/calc.py": ""}, "lib/calc.py", set()),
        ({"app/test_a.py": "def test_a():\n    import calc", "lib/calc.py": ""}, "lib/calc.py", {"app"}),
    ],
)
def test_undeclared_import_affects_a_subproject(project, files, path, expected):
    project.write_files(files | WEB | build_package("app") | build_package("lib"))
    tree = ProjectTree(project.directory)
    assert find_importers(tree, [path], tree.directories) == expected


def test_check_covers_the_files_that_its_subproject_imports(project):
    tree = ProjectTree(project.write_files(WEB | {"web/a.js": "import '../shared/a.js'"}).directory)
    assert find_uncovered_paths(tree, ["cd web && npm test"], ["shared/a.js", "tools/a.js"]) == ["tools/a.js"]


@pytest.mark.parametrize(
    ("first_check", "is_prerequisite"),
    [("npm run build", True), ("npm run bundle", True), ("npm test", True), ("npm run lint", False), ("pytest", False)],
)
def test_only_an_earlier_check_that_may_build_precedes_a_baseline(project, first_check, is_prerequisite):
    scripts = {"bundle": "rollup -c", "pretest": "tsc", "test": "jest", "lint": "eslint ."}
    project.write_files(build_package(".", scripts=scripts))
    sequence = add_prerequisites(project.directory, ["mocha"], [first_check, "mocha", "make docs"])
    assert sequence == [first_check] * is_prerequisite + ["mocha"]
