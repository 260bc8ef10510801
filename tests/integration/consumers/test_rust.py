"""The Rust substitution, with the real toolchain, a local registry and a Git source."""

import hashlib
import json
import tarfile

import pytest

from tests.support.checks import require_program
from tests.support.compiled_consumers import CompiledConsumer
from tests.support.host import create_repository, write_files
from yak.actors.checks.comparison.results import compare_results
from yak.actors.consumers.rust import substitute_rust
from yak.actors.consumers.substitution import SubstitutionError

pytestmark = [pytest.mark.anyio, require_program("cargo")]

TEST_SOURCE = "#[test] fn adds_values() { assert_eq!(greet::value() + other::value(), 3) }"
"""Fails with the published versions, whose values are both 1."""
COMMAND = "cargo test --locked --lib"


def build_crate(name, source, *, version="0.1.0", tables=""):
    manifest = f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n{tables}\n'
    return {"Cargo.toml": manifest, "src/lib.rs": source}


def build_library(value, *, name="greet", function="value", version="2.0.0", tables=""):
    return build_crate(name, f"pub fn {function}() -> i32 {{ {value} }}", version=version, tables=tables)


def publish_crate(root, name, version="0.1.0"):
    directory = root / f"sources/{name}-{version}"
    write_files(directory, build_library(1, name=name, version=version))
    index_file = root / f"registry/index/{name[:2]}/{name[2:4]}/{name}"
    index_file.parent.mkdir(parents=True, exist_ok=True)
    archive_file = root / f"registry/{directory.name}.crate"
    with tarfile.open(archive_file, "w:gz") as archive:
        archive.add(directory, directory.name)
    checksum = hashlib.sha256(archive_file.read_bytes()).hexdigest()
    with index_file.open("a") as index:
        print(json.dumps({"name": name, "vers": version, "deps": [], "features": {}, "cksum": checksum}), file=index)


@pytest.fixture
def consumer(tmp_path):
    for name in "greet", "other":
        publish_crate(tmp_path, name)
    create_repository(tmp_path / "greet", build_library(1, version="0.1.0"))
    configuration = (
        f'[source.crates-io]\nreplace-with = "local"\n[source.local]\nlocal-registry = "{tmp_path}/registry"'
    )
    write_files(tmp_path, {"home/config.toml": configuration})
    return CompiledConsumer(tmp_path, substitute_rust, {"CARGO_HOME": str(tmp_path / "home")})


async def declare_library(consumer, requirement='"0.1"'):
    tables = f'[dependencies]\nother = "0.1"\ngreet = {requirement.replace("ROOT", str(consumer.root))}'
    write_files(consumer.directory, build_crate("app", TEST_SOURCE, tables=tables))
    await consumer.run_setup("cargo generate-lockfile")


@pytest.mark.parametrize(
    "requirement",
    ['"0.1"', '{ git = "file://ROOT/greet", version = "0.1" }', '{ path = "ROOT/greet", version = "0.1" }'],
    ids=["registry", "git", "path"],
)
async def test_substitute_of_another_version_is_used_and_no_file_changes(consumer, requirement):
    await declare_library(consumer, requirement)
    await consumer.assert_passes(COMMAND, {"greet": build_library(2)}, is_disposable=False)


async def test_path_dependency_of_a_workspace_accepts_another_version(consumer):
    workspace = """[workspace]\nmembers = ["member"]
[workspace.dependencies]\nlibrary = { package = "greet", path = "../greet", version = "0.1" }"""
    source = TEST_SOURCE.replace("greet", "library")
    write_files(consumer.directory, {"Cargo.toml": workspace})
    write_files(
        consumer.directory / "member",
        build_crate("app", source, tables='[dependencies]\nother = "0.1"\nlibrary.workspace = true'),
    )
    await consumer.run_setup("cargo generate-lockfile")
    await consumer.assert_passes(COMMAND, {"greet": build_library(2)}, consumer_directory="member")


async def test_vendored_library_is_substituted_but_not_by_what_it_vendors(consumer):
    await declare_library(consumer)
    await consumer.run_setup("cargo vendor --respect-source-config && rm -r ../registry")
    configuration = '[source.crates-io]\nreplace-with = "vendor"\n[source.vendor]\ndirectory = "vendor"'
    write_files(consumer.directory, {".cargo/config.toml": configuration})
    vendored_crate = build_library(100, name="other") | {".cargo-checksum.json": "{}"}
    library = build_library(2) | {f"vendor/other/{path}": text for path, text in vendored_crate.items()}
    await consumer.assert_passes(COMMAND, {"greet": library}, is_disposable=False)


async def test_configured_target_directory_is_not_written(consumer):
    await declare_library(consumer)
    consumer.variables["CARGO_TARGET_DIR"] = str(consumer.directory / "target")
    await consumer.run_setup("cargo build")
    await consumer.assert_passes(COMMAND, {"greet": build_library(2)})


async def test_library_may_require_a_later_version_than_the_locked_one(consumer):
    await declare_library(consumer)
    publish_crate(consumer.root, "other", "0.1.5")
    await consumer.assert_passes(COMMAND, {"greet": build_library(2, tables='[dependencies]\nother = "0.1.5"')})


async def test_unavailable_requirement_is_explained(consumer):
    await declare_library(consumer)
    result = await consumer.run_check(COMMAND, {"greet": build_library(2, tables='[dependencies]\nabsent = "1"')})
    assert "absent" in consumer.substitutions[0].explain_failure(result.output), result.output


async def test_removed_feature_is_a_new_failure(consumer):
    tables = "[features]\nextra = []"
    write_files(consumer.root / "greet", build_library(1, tables=tables))
    await declare_library(consumer, '{ path = "ROOT/greet", features = ["extra"] }')
    before = await consumer.assert_passes(COMMAND, {"greet": build_library(2, tables=tables)})
    after = await consumer.run_check(COMMAND, {"greet": build_library(2)})
    assert not consumer.substitutions[0].explain_failure(after.output)
    assert compare_results(before, after).verdict == "broken"


async def test_two_libraries_are_substituted_together(consumer):
    await declare_library(consumer)
    await consumer.assert_passes(COMMAND, {"greet": build_library(10), "other": build_library(-7, name="other")})


@require_program("cargo-clippy")
async def test_clippy_uses_the_substitute(consumer):
    await declare_library(consumer)
    await consumer.assert_passes("cargo clippy", {"greet": build_library(2)})


async def test_new_failures_are_named(consumer):
    await declare_library(consumer)
    before = await consumer.assert_passes(COMMAND, {"greet": build_library(2)})
    for library, expected_failure in [
        (build_library(5), "lib::adds_values"),
        (
            build_library(2, function="renamed"),
            "src/lib.rs: error[E0425]: cannot find function `value` in crate `greet`",
        ),
    ]:
        after = await consumer.run_check(COMMAND, {"greet": library})
        await consumer.substitutions[0].require_loaded()
        assert compare_results(before, after).newly_failing == [expected_failure]


async def test_unused_substitute_is_reported(consumer):
    await declare_library(consumer, '{ version = "0.1", optional = true }')
    write_files(consumer.directory, {"src/lib.rs": "#[test] fn passes() {}"})
    result = await consumer.run_check(COMMAND, {"greet": build_library(2)})
    assert result.state == "passed"
    with pytest.raises(SubstitutionError, match="did not compile the substitute for greet"):
        await consumer.substitutions[0].require_loaded()


async def test_library_with_another_crate_name_is_refused(consumer):
    await declare_library(consumer)
    with pytest.raises(SubstitutionError, match="does not declare the crate greet"):
        await consumer.run_check(COMMAND, {"greet": build_library(2, name="renamed")})
