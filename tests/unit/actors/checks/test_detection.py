import pytest

from tests.support.checks import add_bom_and_crlf, build_package_json
from tests.support.host import write_files
from yak.actors.checks.discovery.detection import detect_checks

PYTEST_FILES = {"tests/test_a.py": "def test_a(): ..."}
UNITTEST_SOURCE = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): ..."
BARE_VENV = {".venv/bin/python": ""}
VENV = BARE_VENV | {".venv/bin/pytest": "", ".venv/bin/ruff": "", ".venv/bin/mypy": ""}


@pytest.mark.parametrize("encode", [str, add_bom_and_crlf])
@pytest.mark.parametrize(
    ("files", "expected_commands"),
    [
        ({"README.md": "", "a.py": "", "node_modules/x/test_x.py": ""}, []),
        (PYTEST_FILES | VENV, [".venv/bin/python -m pytest"]),
        (
            PYTEST_FILES | VENV | {"pyproject.toml": "[tool.ruff]\nfix = true\n[tool.mypy]\nfiles = 'src'\n"},
            [".venv/bin/python -m pytest", ".venv/bin/mypy", ".venv/bin/ruff check --no-fix ."],
        ),
        (BARE_VENV | {"test_a.py": UNITTEST_SOURCE}, [".venv/bin/python -m unittest"]),
        (BARE_VENV | {"tests/test_a.py": UNITTEST_SOURCE}, [".venv/bin/python -m unittest discover -s tests"]),
        (BARE_VENV | {"tests/test_a.py": UNITTEST_SOURCE, "tests/__init__.py": ""}, [".venv/bin/python -m unittest"]),
        (VENV | {"test.py": UNITTEST_SOURCE}, [".venv/bin/python -m unittest"]),
        (VENV | {"nav_tests.py": UNITTEST_SOURCE}, [".venv/bin/python -m unittest discover -p '*_tests.py'"]),
        (VENV | {"test.py": "print(1)", "run_tests.py": "import unittest"}, []),
        (build_package_json(test='echo "Error: no test specified" && exit 1'), []),
        (build_package_json(test="echo 'No tests yet' && exit 0", lint="true"), []),
        (build_package_json(test="echo Testing && jest"), ["npm test"]),
        ({"Makefile": "test:\n\t@echo none\n"}, []),
        ({"Makefile": "test: a.run\n\t@echo passed\n%.run:\n\t./$*\n"}, ["make test"]),
        ({"Makefile": "include unit.mk\ntest: unit\n\t@echo passed\n"}, ["make test"]),
        ({"package.json": "{"}, []),
        (build_package_json(test="jest", lint="npm run generate && git diff --exit-code"), ["npm test"]),
        (build_package_json(test="git diff --quiet || echo dirty; jest"), ["npm test"]),
        (build_package_json(lint='test -z "$(git status --porcelain)"'), []),
        (build_package_json(test="./a > b && git diff --no-index --exit-code b c"), ["npm test"]),
        (build_package_json(test="jest", lint="eslint .", build="tsc"), ["npm test", "npm run lint", "npm run build"]),
        (build_package_json(test="npm run lint && jest", lint="eslint ."), ["npm test"]),
        (build_package_json(test="jest --watch", lint="npm run fix", fix="eslint --fix .", build="tsc -w"), []),
        (build_package_json(test="jest --watchAll", **{"test:ci": "jest --watchAll=false"}), ["npm run test:ci"]),
        (build_package_json(test="tsc && jest --onlyChanged --ci"), ["npm test -- --all"]),
        (build_package_json(test="vitest run --changed main") | {"pnpm-lock.yaml": ""}, ["pnpm test --no-changed"]),
        (build_package_json(test="jest && esbuild -o out.js"), ["npm test"]),
        ({"Makefile": "compile:\n\tpip-compile requirements.in\n"}, []),
        ({"Makefile": "compile:\n\tuv pip compile requirements.in -o requirements.txt\n"}, []),
        (build_package_json(test="vitest") | {"pnpm-lock.yaml": ""}, ["pnpm test"]),
        (build_package_json(test="vitest") | {"yarn.lock": ""}, ["yarn test"]),
        (build_package_json(test="vitest") | {"bun.lock": ""}, ["bun run test"]),
        ({"Cargo.toml": "[workspace]\n"}, ["cargo test --workspace"]),
        ({"go.mod": "module a\n"}, ["go test ./...", "go vet ./..."]),
        ({"A.sln": "A.Tests.csproj"}, ["dotnet build", "dotnet test"]),
        (PYTEST_FILES | VENV | {"Makefile": "T = pytest\ntest:\n\t$(T) -q\nlint:\n\tblack .\n"}, ["make test"]),
        ({"Makefile": "test: build\n\t./a\n\nbuild:\n\tcc a.c\nlint:\n\tlint a.c\n"}, ["make test", "make lint"]),
        (
            PYTEST_FILES | VENV | {"Makefile": "test: deps\n\tpytest\ndeps:\n\tpip install .\n"},
            [".venv/bin/python -m pytest"],
        ),
    ],
)
def test_checks_are_detected_with_any_line_ending(tmp_path, files, expected_commands, encode):
    write_files(tmp_path, {name: encode(text) for name, text in files.items()})
    assert detect_checks(tmp_path) == expected_commands
