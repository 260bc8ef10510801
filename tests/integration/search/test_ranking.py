import asyncio

import pytest

from tests.support.host import create_repository
from tests.support.search import find_paths
from yak.actors.search.fields import extract_definitions, extract_prose
from yak.actors.search.file_kinds import FileKind, classify_file
from yak.actors.search.service import SearchService

FILES = {
    "src/client.py": "def retry_request(request):\n    wait(backoff)\n",
    "src/toc.py": "def build(): ...\n",
    "src/url.py": "def parse(querystring): ...\n",
    "src/runner.py": "def run(): ...\n",
    "tests/test_client.py": "def test_retry_request():\n    run(retry_request(request, backoff))\n" * 60,
    "docs/client.md": "Pass a backoff to retry a request.\n",
    "CHANGELOG.md": "## 1.2\nRetry a request with a backoff.\n",
    **{f"src/module{number}.py": "value = 1\n" for number in range(20)},
}


def create_service(tmp_path, files):
    workspace = create_repository(tmp_path / "repository", FILES | files)
    return workspace, SearchService(workspace, tmp_path)


def test_wording_selects_the_kind_of_file(tmp_path):
    _, service = create_service(tmp_path, {"Makefile": "test:\n\tpytest\n"})
    expected = {
        "Where is a request retried?": "src/client.py",
        "retry_request": "src/client.py",
        "Fix the request retry and run the tests": "src/client.py",
        "Which tests cover retrying a request?": "tests/test_client.py",
        "Is the backoff documented?": "docs/client.md",
        "Which release added the backoff?": "CHANGELOG.md",
        "When was the backoff added?": "CHANGELOG.md",
        "Is there a test for the backoff?": "tests/test_client.py",
        "Where is the table of contents?": "src/toc.py",
        "query string": "src/url.py",
    }
    assert {text: find_paths(service, text)[0] for text in expected} == expected


def test_each_signal_decides_between_otherwise_similar_files(tmp_path):
    cases = {
        "ledger": ("def ledger(): pass", "use(ledger, ledger)"),
        "gadget": ("x = 1  # a gadget", "x = a.gadget + 1"),
        "no such walrus in the pool": ('fail("no such walrus in the pool")', 'fail("the pool walrus in such no")'),
        "Where is the parcel sent?": ("parcel.send()", "parcel.fold()"),
        "invoice request": ("invoice(req)", "invoice(fee)"),
        "coupon auth": ("coupon(authority)", "coupon(majority)"),
    }
    files = {}
    for number, (expected_text, other_text) in enumerate(cases.values()):
        files |= {f"{directory}/other{number}.py": other_text for directory in ("a", "z")}
        files[f"m/expected{number}.py"] = expected_text
    service = SearchService(create_repository(tmp_path / "repository", files), tmp_path)
    assert [find_paths(service, text)[0] for text in cases] == [f"m/expected{index}.py" for index in range(len(cases))]


def test_identifier_finds_its_definition_and_message_finds_its_line(tmp_path):
    filler = "".join(f"step{number}(value)\n" for number in range(60))
    files = {
        "src/core.py": f"run(command, command)\n{filler}make_context()\ndef make_context(): ...\n{filler}"
        + 'command = 1\nfail("No such command")\nMAX_SIZE = 3\n',
        "src/context.py": "def get_context(command):\n    return make_context(make_context(command))\n",
        "src/check.js": "check(MAX_SIZE, MAX_SIZE)\n",
    }
    _, service = create_service(tmp_path, files)
    find_paths(service, "command")
    expected = {"make_context": 63, "Where is makeContext defined?": 63, "Error: No such command": 125, "MAX_SIZE": 126}
    hits = {text: asyncio.run(service.search(text)).hits[0] for text in expected}
    assert {text: (hit.path, hit.line) for text, hit in hits.items()} == {
        text: ("src/core.py", line) for text, line in expected.items()
    }


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("a.py", "class A:\n    async def b(self):\n        c()", "A b"),
        ("a.go", "func (s *Server) Listen(port int) error {\n\tif ready(port) {", "Listen"),
        ("a.js", "  async #send (a) {\n    while (a) {\nconst b = (c) => c\nA.prototype.d = function () {", "send b d"),
        ("A.java", "    public static List<String> read(Path path) throws IOException {\n    } else if (a) {", "read"),
        ("b.go", "type Server struct {\n\tport = 1", "Server"),
        ("a.md", "# One\nclass action\n\nTwo\n---\n", "# One Two"),
    ],
)
def test_extract_definitions_finds_names_and_headings(path, text, expected):
    assert extract_definitions(path, text) == expected


def test_extract_prose_finds_comments_and_sentences():
    text = 'a("key", "two words")  # note\n/* block\nend */ b\n"""Doc string."""'
    assert extract_prose("a.py", text) == '"two words" # note /* block\nend */ """Doc string."""'


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("Makefile", "check:\n\t./verify\n"),
        ("pyproject.toml", "[tool.pytest.ini_options]\n"),
        ("package.json", '{"scripts": {"test": "node --test"}}'),
        ("Cargo.toml", '[package]\nname = "a"\n'),
        ("go.mod", "module a\n"),
        ("CONTRIBUTING.md", "Run the tests with `just check`.\n"),
    ],
)
def test_question_about_running_tests_finds_the_project_file(tmp_path, path, content):
    workspace, service = create_service(tmp_path, {path: content})
    question = "How do I run the tests?"
    assert find_paths(service, question)[0] == path
    assert asyncio.run(service.search_for_context(workspace, question))[1].hits[0].path == path


def test_classify_file_follows_the_conventions_of_each_language():
    expected = {
        FileKind.SOURCE: ["src/latest.py", "pkg/testing.py", "src/main/java/com/example/App.java", "lib/history.js"],
        FileKind.TEST: ["a/test_b.py", "a/b_test.go", "a/b.spec.tsx", "src/test/java/A.java", "spec/a.rb", "ATest.cs"],
        FileKind.DOCUMENTATION: ["README.md", "docs/Makefile", "LICENSE"],
        FileKind.CHANGELOG: ["CHANGES.rst", "docs/releases/1.0.md"],
        FileKind.EXAMPLE: ["examples/app/package.json", "benches/a.rs"],
        FileKind.DECLARATION: ["index.d.ts", "a.pyi"],
        FileKind.PROJECT: ["Makefile", "web/package.json", "docs/contributing.rst", ".github/workflows/test.yml"],
        FileKind.GENERATED: ["a.egg-info/SOURCES.txt", "api.pb.go", "uv.lock"],
        FileKind.ASSET: ["static/site.css"],
    }
    kinds = {path: kind for kind, paths in expected.items() for path in paths}
    assert {path: classify_file(path) for path in kinds} == kinds
