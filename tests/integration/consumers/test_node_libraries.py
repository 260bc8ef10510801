"""A Node.js consumer's checks run against the changed library, however it is installed and built."""

import pytest
from msgspec.structs import replace

from tests.support.checks import require_program
from tests.support.host import read_tree, write_files
from tests.support.library_checks import build_manifest, run_pair
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.operations import SendMessage

pytestmark = [pytest.mark.anyio, require_program("npm")]

SOURCE = "exports.make = (text) => text.toLowerCase();\n"
WRONG_SOURCE = "exports.make = (text) => text;\n"
LIBRARY = build_manifest(name="slug") | {"index.js": SOURCE}
TEST = """import test from "node:test";
import assert from "node:assert";
import { make } from "slug";
test("lowers", () => assert.equal(make("A"), "a"));
"""
CONSUMER = build_manifest(scripts={"test": "node --test"}) | {"app.test.mjs": TEST}


@pytest.fixture
async def pair(tmp_path):
    async with run_pair(tmp_path, "node", check_consumers=False) as library_pair:
        yield library_pair


def install_library(pair, layout):
    link = pair.workspace / "node_modules/slug"
    directories = {
        "npm": link,
        "pnpm": pair.workspace / "node_modules/.pnpm/slug@1.0.0/node_modules/slug",
        "path": pair.library_path,
        "shared": pair.directory / "shared/slug",
    }
    write_files(directories[layout], LIBRARY)
    if layout == "shared":
        link.parent.symlink_to(pair.directory / "shared")
    elif layout != "npm":
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(directories[layout])


@pytest.mark.parametrize("layout", ["npm", "pnpm", "path", "shared"])
async def test_removed_export_breaks_the_consumer_and_nothing_is_written(pair, layout):
    pair.commit_files(CONSUMER, LIBRARY)
    install_library(pair, layout)
    directories = pair.workspace, pair.library_path, pair.directory / "shared"
    trees = list(map(read_tree, directories))
    report = await pair.check_change({"index.js": "export const create = 1;\n"})
    assert report.verdict == "broken"
    assert list(map(read_tree, directories)) == trees


@pytest.mark.parametrize("directory", ["lib/node_modules", "workspace/node_modules/.pnpm/slug@1.0.0/node_modules"])
async def test_library_finds_its_own_dependency(pair, directory):
    pair.commit_files(CONSUMER, LIBRARY)
    install_library(pair, "pnpm")
    write_files(pair.directory / directory, {"lower/index.js": SOURCE})
    changes = build_manifest(name="slug", dependencies={"lower": "1"})
    report = await pair.check_change(changes | {"index.js": 'exports.make = require("lower").make;\n'})
    assert report.verdict == "verified", report


async def test_stale_build_output_is_replaced(pair):
    build = "mkdir -p dist && cp -n source.js dist/index.js"
    manifest = build_manifest(name="slug", main="dist/index.js", scripts={"build": build})
    pair.commit_files(CONSUMER, manifest | {"source.js": SOURCE})
    write_files(pair.library_path, {"dist/index.js": SOURCE})
    report = await pair.check_change({"source.js": WRONG_SOURCE})
    assert report.verdict == "broken", report
    assert "lowers" in report.newly_failing[0]


@pytest.mark.parametrize(
    ("consumer_files", "changes", "reason"),
    [
        ({".pnp.cjs": ""}, {}, "Plug'n'Play"),
        (
            {"app.test.mjs": TEST.replace('import { make } from "slug"', 'const make = () => "a"')},
            {},
            "No check loaded",
        ),
        ({}, build_manifest(name="slug", dependencies={"absent": "1"}), "depends on absent"),
        ({}, build_manifest(name="slug", main="dist/a.js", scripts={"build": "exit 2"}), "exited with 2"),
    ],
)
async def test_consumer_without_evidence_is_not_checked(pair, consumer_files, changes, reason):
    pair.commit_files(CONSUMER | consumer_files, LIBRARY)
    install_library(pair, "npm")
    report = await pair.check_change(changes)
    assert report.verdict == "unverified"
    assert reason in report.reason


async def test_task_uses_a_library_version_without_its_credentials(pair):
    pair.commit_files(CONSUMER, LIBRARY)
    write_files(pair.library_path, {".env": "TOKEN=made-up-value\n"})
    library = pair.export_version("after", {"index.js": SOURCE.replace("make", "create")})
    script = (
        "test ! -e ../lib/.env && test -e ../lib/index.js && sed -i.bak 's/{ make }/{ create as make }/' app.test.mjs"
    )
    operation = SendMessage.from_text("Adapt", base="HEAD", script=f"{script} && rm app.test.mjs.bak")
    task = await pair.actor.send(replace(operation, libraries=[library]))
    receipt = Receipt.from_artifacts(task.artifacts)
    assert (receipt.verdict, [file.path for file in receipt.files]) == ("verified", ["app.test.mjs"]), receipt
