"""The Go substitution, with the real toolchain and a file-based module proxy."""

import zipfile

import pytest

from tests.support.checks import require_program
from tests.support.compiled_consumers import CompiledConsumer
from tests.support.host import write_files
from yak.actors.checks.comparison.results import compare_results
from yak.actors.consumers.go import substitute_go
from yak.actors.consumers.substitution import SubstitutionError

pytestmark = [pytest.mark.anyio, require_program("go")]

LIBRARY = "example.test/greet"
OTHER_LIBRARY = "example.test/other"
GO_MOD = f"module app\ngo 1.21\nrequire (\n\t{LIBRARY} v1.0.0\n\t{OTHER_LIBRARY} v1.0.0\n)\n"
TEST_SOURCE = f"""package app
import ("testing"; "{LIBRARY}"; "{OTHER_LIBRARY}")
func TestValue(t *testing.T) {{ if greet.Value()+other.Value() != 3 {{ t.Error("wrong sum") }} }}
"""
"""Fails with the published versions, whose values are both 1."""


def build_module(module, value, *, function="Value", directives="go 1.21", imports=""):
    source = f"package {module.rpartition('/')[2]}\n{imports}\nfunc {function}() int {{ return {value} }}\n"
    return {"go.mod": f"module {module}\n{directives}\n", "value.go": source}


def publish_module(proxy_directory, module):
    files = build_module(module, 1)
    directory = proxy_directory / module / "@v"
    write_files(directory, {"list": "v1.0.0\n", "v1.0.0.info": '{"Version":"v1.0.0"}', "v1.0.0.mod": files["go.mod"]})
    with zipfile.ZipFile(directory / "v1.0.0.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(f"{module}@v1.0.0/{name}", text)


@pytest.fixture
async def consumer(tmp_path):
    variables = {
        "GOPROXY": (tmp_path / "proxy").as_uri(),
        "GOMODCACHE": str(tmp_path / "modules"),
        "GOFLAGS": "-modcacherw",
        "GOSUMDB": "off",
        "GOTOOLCHAIN": "local",
        "CGO_ENABLED": "0",
    }
    consumer = CompiledConsumer(tmp_path, substitute_go, variables)
    for module in LIBRARY, OTHER_LIBRARY, "example.test/extra":
        publish_module(tmp_path / "proxy", module)
    write_files(consumer.directory, {"go.mod": GO_MOD, "app_test.go": TEST_SOURCE})
    await consumer.run_setup("go mod tidy")
    return consumer


@pytest.mark.parametrize(
    "setup_command",
    [
        "true",
        f"go mod edit -replace {LIBRARY}=../missing",
        f"go mod edit -replace {LIBRARY}@v1.0.0=$PWD/../greet",
        "go work init . ../greet",
        f"go mod edit -droprequire {LIBRARY} && go work init . $PWD/../greet",
        f"go work init . && go work edit -replace {LIBRARY}=../missing",
    ],
    ids=["proxy", "replace", "versioned-replace", "use", "use-without-require", "workspace-replace"],
)
async def test_substitute_is_used_and_no_file_changes(consumer, setup_command):
    write_files(consumer.root / "greet", build_module(LIBRARY, 1))
    await consumer.run_setup(setup_command)
    await consumer.assert_passes("go test ./...", {LIBRARY: build_module(LIBRARY, 2)}, is_disposable=False)


async def test_other_vendored_modules_need_no_proxy(consumer):
    await consumer.run_setup("go mod vendor && go clean -modcache")
    consumer.variables |= {"GOPROXY": "off", "GOFLAGS": "-mod=vendor"}
    await consumer.assert_passes("go test -mod=vendor ./...", {LIBRARY: build_module(LIBRARY, 2)}, is_disposable=False)


async def test_library_may_add_a_requirement_and_raise_its_go_version(consumer):
    library = build_module(
        LIBRARY,
        "extra.Value() + 1",
        directives="go 1.22.0\nrequire example.test/extra v1.0.0",
        imports='import "example.test/extra"',
    )
    await consumer.assert_passes("GOWORK=off go test ./...", {LIBRARY: library}, is_disposable=False)


@pytest.mark.parametrize(("is_proxy_enabled", "expected_cause"), [(True, "absent@v1.0.0"), (False, "GOPROXY=off")])
async def test_unavailable_requirement_is_explained(consumer, is_proxy_enabled, expected_cause):
    if not is_proxy_enabled:
        consumer.variables["GOPROXY"] = "off"
    library = build_module(
        LIBRARY, 2, directives="go 1.21\nrequire example.test/absent v1.0.0", imports='import _ "example.test/absent"'
    )
    result = await consumer.run_check("go test ./...", {LIBRARY: library})
    assert expected_cause in consumer.substitutions[0].explain_failure(result.output), result.output


async def test_removed_package_is_a_new_failure(consumer):
    consumer.variables["GOPROXY"] = "off"
    before = await consumer.assert_passes("go test ./...", {LIBRARY: build_module(LIBRARY, 2)})
    after = await consumer.run_check("go test ./...", {LIBRARY: {"go.mod": f"module {LIBRARY}"}})
    assert not consumer.substitutions[0].explain_failure(after.output)
    assert any(LIBRARY in failure for failure in compare_results(before, after).newly_failing), after.output


async def test_two_libraries_are_substituted_together(consumer):
    libraries = {LIBRARY: build_module(LIBRARY, 10), OTHER_LIBRARY: build_module(OTHER_LIBRARY, -7)}
    await consumer.assert_passes("go test ./...", libraries)


async def test_nested_module_is_substituted_and_an_unrelated_one_still_builds(consumer):
    await consumer.run_setup("mkdir service && mv go.* *.go service")
    write_files(consumer.directory / "service/tools", build_module("tools", 0))
    command = "go -C service test ./... && cd service/tools && go vet ./..."
    await consumer.assert_passes(command, {LIBRARY: build_module(LIBRARY, 2)}, consumer_directory="service")


async def test_new_failures_are_named(consumer):
    before = await consumer.assert_passes("go test ./...", {LIBRARY: build_module(LIBRARY, 2)})
    for library, expected_failure in [
        (build_module(LIBRARY, 5), "app::TestValue"),
        (build_module(LIBRARY, 2, function="Renamed"), "./app_test.go: undefined: greet.Value"),
    ]:
        after = await consumer.run_check("go test ./...", {LIBRARY: library})
        await consumer.substitutions[0].require_loaded()
        assert not consumer.substitutions[0].explain_failure(after.output)
        assert expected_failure in compare_results(before, after).newly_failing


@pytest.mark.parametrize(
    ("command", "expected_reason"), [("go test ./...", "imported no package"), ("true", "No check ran `go`")]
)
async def test_unused_substitute_is_reported(consumer, command, expected_reason):
    write_files(consumer.directory, {"app_test.go": 'package app\nimport "testing"\nfunc TestA(t *testing.T) {}'})
    result = await consumer.run_check(command, {LIBRARY: build_module(LIBRARY, 2)})
    assert result.state == "passed"
    with pytest.raises(SubstitutionError, match=expected_reason):
        await consumer.substitutions[0].require_loaded()


async def test_library_with_another_module_path_is_refused(consumer):
    with pytest.raises(SubstitutionError, match="does not declare the Go module"):
        await consumer.run_check("go test ./...", {LIBRARY: build_module(f"{LIBRARY}/v2", 2)})


async def test_sibling_module_of_the_library_is_substituted(consumer):
    sibling = "example.test/extra"
    directives = f"go 1.21\nrequire {sibling} v1.0.0\nreplace {sibling} => ./extra"
    files = build_module(LIBRARY, "extra.Value()", directives=directives, imports=f'import "{sibling}"')
    files |= {f"extra/{name}": text for name, text in build_module(sibling, 2).items()}
    await consumer.assert_passes("go test ./...", {LIBRARY: files})
