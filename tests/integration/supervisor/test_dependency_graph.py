"""The dependency graph of real directories and Git repositories, and its use by the ledger."""

import json
import subprocess
from contextlib import closing

import pytest

from tests.support.host import wait_until
from tests.support.ledger import LedgerFixture, build_receipt
from yak.supervisor.dependencies import manifest_index
from yak.supervisor.dependencies.graph import DependencyGraph
from yak.supervisor.dependencies.snapshots import is_snapshot_current, read_snapshot
from yak.wire.errors import YakError
from yak.wire.manifests.scan import MAX_MANIFEST_BYTES
from yak.wire.models.receipts import FileChange

pytestmark = [pytest.mark.anyio, pytest.mark.event_loops("asyncio", "trio")]
asyncio_only = pytest.mark.event_loops("asyncio")

LIBRARY_FILES = {
    "pyproject.toml": '[project]\nname = "My_Lib"\n',
    "js/package.json": '{"name": "@acme/lib"}',
    "go/go.mod": "module example.com/lib\n",
    "crates/core/Cargo.toml": '[package]\nname = "lib-core"\n',
}
PACKAGES = {
    "python": ("my-lib", "."),
    "node": ("@acme/lib", "js"),
    "go": ("example.com/lib", "go"),
    "rust": ("lib-core", "crates/core"),
}
REMOTE_URL = "git@example.com:Acme/lib.git"


@pytest.fixture
def ledger(tmp_path):
    with closing(LedgerFixture(tmp_path)) as fixture:
        add_repository(fixture, "lib", LIBRARY_FILES, REMOTE_URL)
        yield fixture


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def add_repository(ledger, name, files, remote_url=None):
    subprocess.run(["git", "init", "-q", ledger.root / name], check=True)
    if remote_url:
        subprocess.run(["git", "-C", ledger.root / name, "remote", "add", "origin", remote_url], check=True)
    write_files(ledger.root / name, files)
    ledger.add_agent(name)


def build_package_json(name, specifier):
    return {"package.json": json.dumps({"devDependencies": {name: specifier}})}


async def list_pairs(graph):
    return [(edge.consumer, edge.provider, edge.source) for edge in await graph.list_edges()]


@asyncio_only
@pytest.mark.parametrize(
    ("files", "ecosystem", "reference", "alias"),
    [
        (
            {"pyproject.toml": "\ufeff[project]\r\ndependencies = [\"MY.lib[x]>=1; os_name != 'a'\"]"},
            "python",
            "name",
            "",
        ),
        ({"pyproject.toml": '[project.optional-dependencies]\nx = ["my-lib (>=1)"]'}, "python", "name", ""),
        ({"pyproject.toml": '[dependency-groups]\ndev = [{include-group = "a"}, "my-lib"]'}, "python", "name", ""),
        ({"pyproject.toml": '[tool.poetry.group.a.dependencies]\nmy_lib = {path = "../lib"}'}, "python", "path", ""),
        (
            {"pyproject.toml": '[project]\ndependencies = ["my-lib"]\n[tool.uv.sources]\nmy-lib = {path = "../lib"}'},
            *("python", "path", ""),
        ),
        ({"Pipfile": '[packages]\nmy-lib = "*"'}, "python", "name", ""),
        ({"requirements.txt": "my-lib==1 \\\r\n  --hash=sha256:0\r\n".encode("utf-16")}, "python", "name", ""),
        ({"tests/requirements.txt": "-e ../lib"}, "python", "path", ""),
        ({"requirements/dev.txt": "-e ../lib[extra]  # local"}, "python", "path", ""),
        ({"requirements.txt": "-r base.pip", "base.pip": "-r requirements.txt\nmy-lib"}, "python", "name", ""),
        ({"requirements.txt": "../lib/dist/my_lib-1-py3-none-any.whl"}, "python", "path", ""),
        ({"docs/requirements.txt": "git+ssh://git@example.com/acme/lib.git@topic/a#egg=my-lib"}, "python", "git", ""),
        ({"requirements.txt": "my-lib @ git+https://example.com/acme/lib@v1"}, "python", "git", ""),
        ({"requirements.txt": "my-lib @ git+https://example.com/fork/lib"}, "python", "name", ""),
        ({"setup.cfg": "[options]\ninstall_requires =\n  a\n  my-lib>=1"}, "python", "name", ""),
        ({"setup.py": 'R = ["my-lib"]\nraise SystemExit\nsetup(install_requires=R + ["a"])'}, "python", "name", ""),
        (build_package_json("@acme/lib", "^1"), "node", "name", ""),
        (build_package_json("@acme/lib", "workspace:*"), "node", "name", ""),
        (build_package_json("@acme/lib", "link:../lib/js"), "node", "path", ""),
        (build_package_json("short", "file:../lib/js"), "node", "path", "short"),
        (build_package_json("short", "npm:@acme/lib@^1"), "node", "name", "short"),
        (build_package_json("@acme/lib", "git+ssh://git@example.com:acme/lib.git#v1"), "node", "git", ""),
        ({"go.mod": "\ufeffmodule app\r\nrequire (\r\n\texample.com/lib v1.0.0\r\n)\r\n"}, "go", "name", ""),
        ({"go.mod": "require example.com/lib v0.0.0\nreplace example.com/lib => ../lib/go"}, "go", "path", ""),
        ({"go.mod": "require a.io/b v1.0.0\nreplace a.io/b => example.com/lib v1.0.0"}, "go", "name", "a.io/b"),
        ({"go.work": "use (\n.\n../lib/go\n)", "go.mod": "module app"}, "go", "path", ""),
        ({"Cargo.toml": '[target."cfg(unix)".dependencies]\nlib-core = "1"'}, "rust", "name", ""),
        (
            {"Cargo.toml": '[dependencies]\nc = {package = "lib-core", path = "../lib/crates/core"}'},
            "rust",
            "path",
            "c",
        ),
        ({"Cargo.toml": '[dependencies]\nlib-core = {git = "https://example.com/acme/lib"}'}, "rust", "git", ""),
    ],
)
async def test_manifest_yields_one_edge(ledger, files, ecosystem, reference, alias):
    add_repository(ledger, "app", files)
    report = await ledger.graph.build_report()
    (edge,) = report.edges
    assert (edge.consumer, edge.provider, edge.consumer_directory) == ("app", "lib", ".")
    assert (edge.package, edge.provider_directory) == PACKAGES[ecosystem]
    assert (edge.ecosystem, edge.reference, edge.alias, report.warnings) == (ecosystem, reference, alias, [])


@asyncio_only
@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "# my-lib\nmy-lib-extras\n-c constraints.txt\n-e .", "constraints.txt": "my-lib"},
        build_package_json("my-lib", "^1"),
        build_package_json("@acme/lib", "npm:other@1"),
        {"go.mod": "require example.com/lib v1.0.0 // indirect\nrequire example.com/lib/v2 v2.0.0"},
        {"Cargo.toml": '[workspace.dependencies]\nlib-core = "1"'},
        {"examples/a/requirements.txt": "my-lib", "tests/a/requirements.txt": "my-lib"},
        {"fixtures/requirements.txt": "my-lib", "out/requirements.txt": "my-lib", ".gitignore": "out/"},
        {"requirements.txt": "my-lib", "own/setup.py": 'setup(name="my-lib")'},
        {"requirements.txt": "my-lib @ file:vendor/my-lib"},
        {"package.json": '{"name": 1, "dependencies": ["@acme/lib"]}', "pyproject.toml": "project = 1"},
    ],
)
async def test_manifest_yields_no_edge(ledger, files):
    add_repository(ledger, "app", files)
    report = await ledger.graph.build_report()
    assert (report.edges, report.warnings) == ([], [])


async def test_workspace_member_inherits_the_source_and_rename(ledger):
    files = {
        "Cargo.toml": '[workspace.dependencies]\nc = {package = "lib-core", path = "../lib/crates/core"}',
        "cli/Cargo.toml": "[dependencies]\nc.workspace = true",
        "go.work": "use ./api\nuse ../lib/go",
        "api/go.mod": "module api\nrequire example.com/lib v0.0.0",
    }
    add_repository(ledger, "app", files)
    edges = await ledger.graph.list_consumers("lib")
    assert {(edge.consumer_directory, edge.package, edge.alias, edge.reference) for edge in edges} == {
        ("cli", "lib-core", "c", "path"),
        ("api", "example.com/lib", "", "path"),
    }


async def test_examples_and_private_subprojects_provide_no_name(ledger):
    files = {"examples/a/package.json": '{"name": "a"}', "b/package.json": '{"name": "b", "private": true}'}
    write_files(ledger.root / "lib", files)
    add_repository(ledger, "app", {"package.json": '{"dependencies": {"a": "1", "b": "1"}}'})
    assert await list_pairs(ledger.graph) == []


async def test_two_clones_each_get_an_edge_until_a_path_or_the_user_selects_one(ledger):
    add_repository(ledger, "clone", LIBRARY_FILES, REMOTE_URL)
    add_repository(ledger, "app", {"requirements.txt": "my-lib"})
    add_repository(ledger, "linked", {"requirements.txt": "my-lib", "dev-requirements.txt": "-e ../clone"})
    report = await ledger.graph.build_report()
    expected_pairs = [("app", "clone"), ("app", "lib"), ("linked", "clone")]
    assert [(edge.consumer, edge.provider) for edge in report.edges] == expected_pairs
    assert [(warning.agent, warning.message[:13]) for warning in report.warnings] == [("app", "clone and lib")]
    await ledger.graph.remove_edge("app", "clone")
    assert (await ledger.graph.build_report()).warnings == []


async def test_unreadable_manifests_are_named_and_the_others_are_read(ledger):
    broken_files = {
        "package.json": "[" * 200_000,
        "a/package.json": '{"name": "\\ud800"}',
        "pyproject.toml": "[project",
        "setup.py": "print 1",
        "a/setup.py": "x = 1\n" * 20_000,
        "dev-requirements.txt": "git+https://" + "a/" * 400_000,
        "setup.cfg": "no section",
        "go.mod": " " * (MAX_MANIFEST_BYTES + 1),
    }
    add_repository(ledger, "app", broken_files | {"requirements.txt": "my-lib"})
    ledger.add_agent("deleted")
    (ledger.root / "deleted").rmdir()
    report = await ledger.graph.build_report()
    assert [edge.consumer for edge in report.edges] == ["app"]
    assert {warning.message.split()[0] for warning in report.warnings if warning.agent == "app"} == set(broken_files)
    assert report.warnings[-1].agent == "deleted"


async def test_graph_follows_edits_and_reads_only_the_changed_workspace(ledger, monkeypatch):
    add_repository(ledger, "app", {"pyproject.toml": '[project]\nname = "app"', "services/api/main.py": ""})

    async def wait_until_indexed():
        for workspace in (ledger.root / "app", ledger.root / "lib"):
            wait_until(lambda workspace=workspace: is_snapshot_current(workspace, read_snapshot(workspace)))
        await ledger.graph.refresh_edges()

    await wait_until_indexed()
    read_names = []
    monkeypatch.setattr(
        manifest_index, "read_snapshot", lambda path: read_names.append(path.name) or read_snapshot(path)
    )
    assert (await list_pairs(ledger.graph), read_names) == ([], [])
    write_files(ledger.root / "app", {"services/api/requirements.txt": "my-lib"})
    assert (await list_pairs(ledger.graph), read_names) == ([("app", "lib", "manifest")], ["app"])
    await wait_until_indexed()
    write_files(ledger.root / "lib", {"requirements.txt": "app"})
    assert await list_pairs(ledger.graph) == [("app", "lib", "manifest"), ("lib", "app", "manifest")]
    await wait_until_indexed()
    write_files(ledger.root / "lib", {"pyproject.toml": '[project]\nname = "My_Bib"\n'})
    assert await list_pairs(ledger.graph) == [("lib", "app", "manifest")]


async def test_user_edges_are_stored_and_are_deleted_with_their_agent(ledger):
    add_repository(ledger, "app", {"requirements.txt": "my-lib"})
    await ledger.graph.remove_edge("app", "lib")
    await ledger.graph.add_edge("lib", "app")
    write_files(ledger.root / "app", {"requirements.txt": "my-lib>=2"})
    graph = DependencyGraph(ledger.registry, ledger.store, ledger.paths.state_directory)
    assert await list_pairs(graph) == [("lib", "app", "user")]
    with pytest.raises(YakError, match="cannot depend on itself"):
        await graph.add_edge("app", "app")
    ledger.registry.remove("app")
    graph.prune_removed_agents()
    ledger.add_agent("app")
    assert await list_pairs(graph) == [("app", "lib", "manifest")]
    with pytest.raises(YakError, match="lib does not depend on app"):
        await graph.remove_edge("lib", "app")


async def test_corrupt_user_edge_file_is_named_and_never_overwritten(ledger):
    add_repository(ledger, "app", {"requirements.txt": "my-lib"})
    path = ledger.paths.state_directory / "dependencies.json"
    path.write_text("{")
    report = await ledger.graph.build_report()
    assert (len(report.edges), str(path) in report.warnings[0].message) == (1, True)
    with pytest.raises(YakError, match="Repair or delete"):
        await ledger.graph.remove_edge("app", "lib")
    assert path.read_text() == "{"


async def test_only_a_closed_request_for_a_change_is_an_edge(ledger):
    ledger.add_agent("app")
    ledger.apply_step(ledger.open_request(type="question"), "recipient", "deliver", "Yes.")
    ledger.apply_step(ledger.open_request(), "recipient", "decline", "No.")
    request_id = ledger.open_request()
    ledger.finish_assignment(request_id)
    assert await list_pairs(ledger.graph) == []
    ledger.apply_step(request_id, "initiator", "evaluate", passed=True)
    assert await list_pairs(ledger.graph) == [("app", "lib", "request")]


async def test_notice_follows_the_graph_and_an_agents_notice_needs_a_contact(ledger):
    for name in ("app", "outsider", "removed"):
        add_repository(ledger, name, {"requirements.txt": "my-lib"})
    ledger.registry.leave_catalog("outsider", "shop")
    ledger.open_request("removed")
    await ledger.graph.remove_edge("removed", "lib")
    await ledger.graph.refresh_edges()

    def list_recipients(task):
        notice = ledger.store.get_request(ledger.open_request("lib", task, to="", type="notice"))
        return [child.to for child in ledger.store.list_children(notice)]

    assert list_recipients(task="") == ["app", "outsider"]
    assert list_recipients(task="t") == ["app"]


@asyncio_only
@pytest.mark.parametrize(
    ("files", "changed_path", "worktree", "expected_text"),
    [
        ({}, "src/a.py", "", "`pip install -e {lib}`"),
        ({}, "js/a.js", "", "`npm install --no-save {lib}/js`"),
        ({}, "go/a.go", "", "`go mod edit -replace=example.com/lib={lib}/go`"),
        ({}, "crates/core/src/lib.rs", "", "`cargo add lib-core --path {lib}/crates/core`"),
        ({"requirements.txt": "-e ../lib"}, "a.py", "", "app already refers to my-lib by that path"),
        ({}, "a.py", "standing", "in {lib} only after a person runs `yakctl worktree apply standing -a lib`"),
    ],
)
async def test_waiting_task_is_told_how_to_use_the_delivery(ledger, files, changed_path, worktree, expected_text):
    add_repository(ledger, "app", files)
    await ledger.graph.refresh_edges()
    request_id = ledger.open_request(task="t", accept="true")
    receipt = build_receipt("verified")
    receipt.files = [FileChange(changed_path, "modified")]
    receipt.worktree = worktree
    ledger.finish_assignment(request_id, receipt=receipt)
    assert ledger.finish_assignment(request_id, passed=True).state == "closed"
    text = ledger.pop_messages("app")[-1].text
    assert expected_text.format(lib=ledger.root / "lib") in text
    assert "It is not released" in text
    assert text.count("To use") <= 1
