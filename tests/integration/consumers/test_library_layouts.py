"""A consumer's verdict describes the changed sources, whatever is built, generated or split into packages."""

import pytest
from msgspec import json
from msgspec.structs import replace

from tests.integration.consumers import test_node_libraries as node
from tests.integration.consumers import test_python_libraries as python
from tests.support.checks import require_program
from tests.support.host import read_tree, run_git, write_files
from tests.support.library_checks import HOST_ORIGIN, build_manifest, run_pair
from tests.support.python_checks import link_bytecode_caches
from yak.actors.checks.definitions.directories import resolve_package
from yak.actors.consumers.node import substitute_node
from yak.actors.consumers.substitution import SubstitutionContext
from yak.wire.models.dependencies import DependencyEdge
from yak.wire.models.receipts import ConsumerReport

pytestmark = pytest.mark.anyio


@pytest.fixture
async def python_pair(tmp_path, bytecode_directory):
    async with run_pair(tmp_path, "python") as pair:
        link_bytecode_caches(tmp_path / "state", bytecode_directory)
        yield pair


@pytest.fixture
async def node_pair(tmp_path):
    async with run_pair(tmp_path, "node") as pair:
        yield pair


@require_program("npm")
@pytest.mark.parametrize("is_consumer_faulty", [False, True])
async def test_consumer_is_built_before_its_tests_run_against_the_old_library(node_pair, is_consumer_faulty):
    scripts = {"build": "mkdir -p dist && cp app.js dist", "test": "node --test"}
    source = 'exports.make = require("slug").make;\n'
    files = build_manifest(scripts=scripts) | {"app.test.mjs": node.TEST.replace('"slug"', '"./dist/app.js"')}
    node_pair.commit_files(files | {"app.js": source}, node.LIBRARY)
    node.install_library(node_pair, "npm")
    if is_consumer_faulty:
        write_files(node_pair.workspace, {"dist/app.js": source, "app.js": 'require("slug");\n' + node.WRONG_SOURCE})
    report = await node_pair.check_change({} if is_consumer_faulty else {"index.js": node.WRONG_SOURCE})
    assert (report.verdict == "broken") is not is_consumer_faulty, report
    assert report.reason.count("`npm test`") == 1


@pytest.mark.parametrize("is_renamed", [False, True])
async def test_python_package_uses_the_changed_version_of_its_sibling(python_pair, is_renamed):
    python_pair.edges = [DependencyEdge("app", "lib", "manifest", "python", "slug", provider_directory="libs/slug")]
    source = "from slug_core import make\n"
    library = {
        "libs/slug/pyproject.toml": '[project]\nname = "slug"\ndependencies = ["slug-core"]\n',
        "libs/slug/slug/__init__.py": source,
        "libs/core/pyproject.toml": '[project]\nname = "slug-core"\n',
        "libs/core/slug_core/__init__.py": python.SOURCE,
    }
    python_pair.commit_files(python.build_tests(), library)
    python_pair.create_venv({"slug/__init__.py": source})
    write_files(next(python_pair.workspace.glob(".venv/lib/*/site-packages")), {"slug_core.py": python.SOURCE})
    changes = {"libs/core/slug_core/__init__.py": python.RENAMED_SOURCE if is_renamed else python.WRONG_SOURCE}
    if is_renamed:
        changes["libs/slug/slug/__init__.py"] = "from slug_core import create as make\n"
    report = await python_pair.check_change(changes)
    assert report.verdict == ("verified" if is_renamed else "broken"), report


@require_program("npm")
@pytest.mark.parametrize("table", ["dependencies", "peerDependencies"])
async def test_node_package_uses_the_rebuilt_version_of_its_sibling(node_pair, table):
    node_pair.edges = [DependencyEdge("app", "lib", "manifest", "node", "slug", provider_directory="packages/slug")]
    scripts = {"build": "mkdir -p dist && cp source.js dist/index.js"}
    packages = {
        "slug": build_manifest(name="slug", **{table: {"core": "1"}})
        | {"index.js": 'exports.make = require("core").make;\n'},
        "core": build_manifest(name="core", main="dist/index.js", scripts=scripts) | {"source.js": node.SOURCE},
    }
    library = {f"packages/{name}/{path}": text for name, files in packages.items() for path, text in files.items()}
    node_pair.commit_files(node.CONSUMER, library)
    write_files(node_pair.library_path, {"packages/core/dist/index.js": node.SOURCE})
    write_files(node_pair.workspace, {"node_modules/core/index.js": node.SOURCE})
    report = await node_pair.check_change({"packages/core/source.js": node.WRONG_SOURCE})
    assert (report.verdict, "lowers" in report.reason) == ("broken", True), report


@pytest.mark.parametrize(("module", "verdict"), [("_generated", "unverified"), ("_version", "verified")])
async def test_ignored_module_is_not_evidence_for_its_changed_source(python_pair, module, verdict):
    library = {".gitignore": f"{module}.py\n", "src/slug/__init__.py": f"from .{module} import make\n"}
    python_pair.commit_files(python.build_tests(), python.LIBRARY | library | {"schema.txt": "old"})
    write_files(python_pair.library_path, {f"src/slug/{module}.py": python.SOURCE})
    report = await python_pair.check_change({"schema.txt": "new"})
    assert (report.verdict, f"src/slug/{module}.py" in report.reason) == (verdict, verdict == "unverified"), report


@require_program("npm")
async def test_build_output_behind_a_tracked_entry_point_is_not_evidence(node_pair):
    library = {".gitignore": "cjs\n", "index.js": 'exports.make = require("./cjs/slug").make;\n'}
    node_pair.commit_files(node.CONSUMER, node.LIBRARY | library | {"src/slug.js": node.SOURCE})
    write_files(node_pair.library_path, {"cjs/slug.js": node.SOURCE})
    report = await node_pair.check_change({"src/slug.js": node.WRONG_SOURCE})
    assert (report.verdict, "cjs/slug.js" in report.reason) == ("unverified", True), report


async def test_data_of_a_namespace_package_comes_from_the_changed_library(python_pair):
    source = "from importlib.resources import files\nmake = lambda text: (files('slug') / 'data/a').read_text()\n"
    package = {"slug/api.py": source, "slug/data/a": "a"}
    python_pair.commit_files(
        python.build_tests("from slug.api import make"), {f"src/{path}": text for path, text in package.items()}
    )
    python_pair.create_venv(package)
    assert (await python_pair.check_change({"src/slug/data/a": "b"})).verdict == "broken"


async def test_new_script_of_the_library_does_not_shadow_a_test_module(python_pair):
    tests = python.build_tests("import sys\nsys.path.insert(0, 'support')\nfrom helpers import make")
    python_pair.commit_files(tests | {"support/helpers.py": "from slug import make\n"}, {"slug.py": python.SOURCE})
    report = await python_pair.check_change({"helpers.py": ""})
    assert report.verdict == "verified", report


@require_program("npm")
@pytest.mark.parametrize(
    ("consumer_table", "table", "layout", "verdict"),
    [
        ("devDependencies", "peerDependencies", "npm", "broken"),
        ("dependencies", "dependencies", "path", "broken"),
        ("dependencies", "dependencies", "npm", "verified"),
    ],
)
async def test_installed_package_shares_the_changed_library_unless_it_may_keep_its_own(
    node_pair, consumer_table, table, layout, verdict
):
    manifest = build_manifest(scripts={"test": "node --test"}, **{consumer_table: {"slug": "1", "plugin": "1"}})
    test = 'import "slug";\n' + node.TEST.replace('"slug"', '"plugin"')
    node_pair.commit_files(manifest | {"app.test.mjs": test}, node.LIBRARY)
    node.install_library(node_pair, layout)
    plugin = build_manifest(name="plugin", **{table: {"slug": "1"}})
    write_files(
        node_pair.workspace / "node_modules/plugin", plugin | {"index.js": 'exports.make = require("slug").make;\n'}
    )
    trees = read_tree(node_pair.workspace)
    report = await node_pair.check_change({"index.js": node.WRONG_SOURCE})
    assert (report.verdict, read_tree(node_pair.workspace)) == (verdict, trees), report


async def test_outdated_ignored_module_is_not_blamed_on_the_change(python_pair):
    library = {".gitignore": "_conversions.py\n", "src/slug/__init__.py": "from ._conversions import make\n"}
    python_pair.commit_files(python.build_tests(), python.LIBRARY | library)
    write_files(python_pair.library_path, {"src/slug/_conversions.py": python.SOURCE})
    report = await python_pair.check_change({"src/slug/__init__.py": "from ._conversions import make, new_field\n"})
    assert (report.verdict, "not regenerated" in report.reason) == ("unverified", True), report


async def test_sibling_with_an_unknown_layout_stays_as_it_is_installed(python_pair):
    manifests = {
        "pyproject.toml": '[project]\nname = "slug"\ndependencies = ["core"]\n',
        "core/pyproject.toml": '[project]\nname = "core"\n',
    }
    python_pair.commit_files(python.build_tests(), manifests | {"src/slug/__init__.py": "from core import make\n"})
    python_pair.create_venv({})
    installed = {"core.py": python.SOURCE, "core-1.dist-info/RECORD": "core.py,,\n"}
    write_files(next(python_pair.workspace.glob(".venv/lib/*/site-packages")), installed)
    assert (await python_pair.check_change({"src/slug/__init__.py": python.WRONG_SOURCE})).verdict == "broken"


async def test_peer_of_a_package_in_a_worktree_is_relinked_in_place(tmp_path):
    tree, library = tmp_path / "tree", tmp_path / "lib"
    store = tree / "node_modules/.pnpm/plugin@1/node_modules"
    write_files(tree, build_manifest(dependencies={"plugin": "1", "slug": "1"}))
    write_files(store / "plugin", build_manifest(peerDependencies={"slug": "1"}))
    for directory in store / "slug", library:
        write_files(directory, node.LIBRARY)
    (tree / "node_modules/plugin").symlink_to(store / "plugin")
    (tmp_path / "scratch").mkdir()
    context = SubstitutionContext(
        edges=[DependencyEdge("app", "lib", "manifest", "node", "slug")],
        consumer_root=tree,
        consumer_path=tmp_path / "workspace",
        is_disposable=False,
        library_root=library,
        library_path=tmp_path / "original",
        scratch_directory=tmp_path / "scratch",
        variables={},
        run_command=None,
    )
    await substitute_node(context)
    assert resolve_package(tree, "plugin") == store / "plugin"
    assert resolve_package(store / "plugin", "slug") == library


@require_program("npm")
async def test_changed_library_uses_the_packages_of_its_worktree(node_pair):
    library = build_manifest(name="slug", dependencies={"lower": "1"})
    node_pair.commit_files(node.CONSUMER, library | {"index.js": 'exports.make = require("lower").make;\n'})
    worktree = node_pair.directory / "worktree"
    run_git(node_pair.library_path, "worktree", "add", "-q", str(worktree))
    write_files(node_pair.library_path, {"node_modules/lower/index.js": node.SOURCE})
    write_files(worktree, {"node_modules/lower/index.js": node.WRONG_SOURCE})
    trees = read_tree(node_pair.library_path), read_tree(worktree)
    operation = node_pair.build_operation(build_manifest(name="slug", dependencies={"lower": "2"}))
    body = await node_pair.actor.call(replace(operation, worktree_path=str(worktree)), HOST_ORIGIN)
    assert json.decode(body, type=ConsumerReport).verdict == "broken", body
    assert (read_tree(node_pair.library_path), read_tree(worktree)) == trees
