"""Real runners with an old failure, before and after an edit that adds a new failure or none."""

import json

import pytest

from tests.support.checks import require_program
from tests.support.packages import install_node_package
from yak.actors.checks.comparison.lost_tests import describe_lost_tests
from yak.actors.checks.comparison.results import compare_results

PYTEST = ".venv/bin/python -m pytest"
SINGLE_WORKER_OPTIONS = {"jest": "--runInBand", "vitest": "--no-isolate --maxWorkers=1 --pool=threads"}
"""Starting a worker for each test file would take most of the time."""


def get_node_program(package, program=None):
    return str(install_node_package(package) / ".bin" / (program or package))


def assert_verdicts(project, command, files, harmless_edit, *breaking_edits, new_cause_edit=None):
    """Each breaking edit is a pair of files and expected new failures, and is applied after the harmless edit.

    `new_cause_edit` makes the old failure fail with another message.
    """
    before = project.write_files(files).run_check(command)
    after = project.write_files(harmless_edit).run_check(command)
    comparison = compare_results(before, after)
    assert comparison.verdict == "already-failing", (comparison.reason, after.output)
    assert not describe_lost_tests(before, after)
    for edit, expected_failures in breaking_edits:
        after = project.write_files(edit).run_check(command)
        comparison = compare_results(before, after)
        assert (comparison.verdict, comparison.newly_failing) == ("broken", expected_failures), after.output
        project.write_files({path: (files | harmless_edit).get(path, "") for path in edit})
    if new_cause_edit:
        after = project.write_files(new_cause_edit).run_check(command)
        comparison = compare_results(before, after)
        assert comparison.verdict == "unverified", after.output
        assert "failure message has changed" in comparison.reason


@pytest.mark.parametrize("options", ["", " -qq", " -v -rs"])
def test_pytest_subtest_and_crash_are_new_failures(project, options):
    old = "def test_old(): assert object() is None\n"
    subtest = "def test_sub(subtests):\n    for i in 1, 2:\n        with subtests.test(i=i): assert i < {}\n"
    assert_verdicts(
        project.link_venv(),
        PYTEST + options,
        {"test_a.py": old + subtest.format(2)},
        {"test_a.py": f"\n\n{old}{subtest.format(2)}def test_added(): print('error')\n"},
        ({"test_a.py": old + subtest.format(1)}, ["test_a.py::test_sub (i=1)"]),
        ({"test_b.py": "import os\ndef test_exit(): os._exit(1)"}, ["exit code 1"]),
        new_cause_edit={"test_a.py": old.replace("None", "False") + subtest.format(2)},
    )


def test_pytest_subtest_with_a_new_message_is_unverified(project):
    source = """import unittest
class T(unittest.TestCase):
    def test_sub(self):
        with self.subTest("a - b", item=object()): self.assertEqual({}, 0)
"""
    assert_verdicts(
        project.link_venv(),
        PYTEST,
        {"test_a.py": source.format(1) + "    def test_pass(self): pass\n"},
        {"test_a.py": "\n" + source.format(1) + "    def test_pass(self): pass\n"},
        new_cause_edit={"test_a.py": source.format(2) + "    def test_pass(self): pass\n"},
    )


def test_unittest_tests_are_qualified_with_their_module(project):
    source = "import unittest\nclass T(unittest.TestCase):\n    def test_loads(self): assert {}\n"
    assert_verdicts(
        project.link_venv(),
        ".venv/bin/python -m unittest",
        {"test_a.py": source.format(0)},
        {"test_a.py": "\n" + source.format(0), "test_b.py": source.format(1)},
        ({"test_a.py": source.format(1), "test_b.py": source.format(0)}, ["test_b::T::test_loads"]),
        new_cause_edit={"test_a.py": source.format("1 / 0")},
    )


@require_program("node")
@pytest.mark.parametrize(
    ("runner", "options", "expected_id"),
    [
        ("node", "--test --test-reporter=spec", "b.test.js > s > loads"),
        ("node", "--test --test-reporter=tap", "b.test.js > s > loads"),
        ("node", "--test --test-reporter=junit", "b.test.js::s::loads"),
        ("jest", "", "./b.test.js > s > loads"),
        ("jest", "--json", "./b.test.js > s > loads"),
        ("vitest", "run --globals", "b.test.js > s > loads"),
        ("vitest", "run --globals --reporter=junit --outputFile=out/junit.xml", "b.test.js::s > loads"),
        ("mocha", "*.test.js", "b.test.js > s > loads"),
        ("mocha", "--reporter json *.test.js", "b.test.js > s loads"),
    ],
)
def test_javascript_tests_of_one_name_are_qualified_with_their_file(project, runner, options, expected_id):
    program = runner if runner == "node" else get_node_program(runner)
    header = "const {describe, it} = require('node:test');" if runner == "node" else ""
    failing = header + "describe('s', () => { it('loads', () => { require('assert').equal(1, 2) }) })"
    passing = failing.replace("1, 2", "1, 1")
    command = f"{program} {options} {SINGLE_WORKER_OPTIONS.get(runner, '')}".strip()
    package = json.dumps({"jest": {"transform": {}}})
    assert_verdicts(
        project,
        command,
        {"package.json": package, "a.test.js": failing, "b.test.js": passing},
        {"a.test.js": "\n" + failing, "c.test.js": passing},
        ({"a.test.js": passing, "b.test.js": failing}, [expected_id]),
        new_cause_edit={"a.test.js": failing.replace("1, 2", "1, 3")},
    )


@require_program("node")
def test_vitest_unhandled_rejection_is_a_new_failure(project):
    source = "test('waits', async () => { %s; await new Promise(r => setTimeout(r, 20)) })"
    assert_verdicts(
        project,
        f"{get_node_program('vitest')} run --globals",
        {"package.json": "{}", "a.test.js": "test('old', () => { throw Error() })"},
        {},
        (
            {"b.test.js": source % "Promise.reject(Error('lost'))"},
            ["b.test.js > Unhandled Rejection: Error: lost"],
        ),
    )


@require_program("npm")
def test_npm_workspace_tests_are_qualified_with_their_package(project):
    failing = "require('node:test')('loads', () => { throw Error() })"
    passing = failing.replace("throw", "")
    files = {"package.json": json.dumps({"workspaces": ["a", "b"], "scripts": {"test": "npm test --workspaces"}})}
    for name, source in ("a", failing), ("b", passing):
        files[f"{name}/package.json"] = json.dumps({"name": name, "scripts": {"test": "node --test"}})
        files[f"{name}/x.test.js"] = source
    assert_verdicts(
        project,
        "npm test",
        files,
        {"b/y.test.js": passing},
        ({"a/x.test.js": passing, "b/x.test.js": failing}, ["[b] x.test.js > loads"]),
        ({"b/package.json": '{"name": "b", "scripts": {"test": "exit 1"}}'}, ["[b] script test failed"]),
    )


@require_program("node")
@pytest.mark.parametrize("options", ["", " --pretty"])
def test_tsc_error_in_a_path_with_brackets_is_a_new_failure(project, options):
    source = "export const count: number = 'one'\n"
    message = "TS2322: Type 'string' is not assignable to type 'number'."
    assert_verdicts(
        project,
        f"{get_node_program('typescript', 'tsc')} --noEmit{options}",
        {"tsconfig.json": '{"compilerOptions": {"lib": ["es5"]}}', "old.ts": source},
        {"old.ts": "\n" + source},
        ({"app/(shop)/[id] x/page.ts": source}, [f"app/(shop)/[id] x/page.ts: {message}"]),
    )


@require_program("node")
def test_eslint_errors_are_failures_and_warnings_are_not(project):
    config = "export default [{rules: {'no-undef': 'error', 'no-empty': 'warn'}}]"
    assert_verdicts(
        project,
        f"{get_node_program('eslint')} .",
        {"eslint.config.mjs": config, "a.js": "x"},
        {"a.js": "\nx\nif (1) {}"},
        ({"a.js": "", "b.js": "x"}, ["b.js: 'x' is not defined no-undef"]),
    )


@require_program("cargo")
def test_cargo_tests_are_qualified_with_their_crate(project):
    failing = "#[test] fn loads() { panic!() }"
    passing = "#[test] fn loads() {}"
    files = {"Cargo.toml": '[workspace]\nmembers = ["a", "b"]\nresolver = "2"'}
    for name, source in ("a", failing), ("b", passing):
        files[f"{name}/Cargo.toml"] = f'[package]\nname = "{name}"\nedition = "2021"\n[lib]\ndoctest = false'
        files[f"{name}/src/lib.rs"] = source
    assert_verdicts(
        project,
        "cargo test --workspace",
        files,
        {"b/src/lib.rs": f"fn unused() {{}}\n{passing} #[test] fn added() {{}}"},
        ({"a/src/lib.rs": passing, "b/src/lib.rs": failing}, ["b/lib::loads"]),
        (
            {"b/src/lib.rs": "#[test] fn loads() { std::process::abort() }"},
            ["b/lib: the test binary ended with signal 6"],
        ),
        new_cause_edit={"a/src/lib.rs": failing.replace("panic!()", 'panic!("other")')},
    )


@require_program("go")
@pytest.mark.parametrize("options", ["", " -json"])
def test_go_tests_are_qualified_with_their_package(project, options):
    source = 'package p\nimport ("os"; "testing")\nvar _ = os.Exit\nfunc TestLoads(t *testing.T) {{ {} }}\n'
    failing = source.format('t.Error("first")')
    passing = source.format("")
    assert_verdicts(
        project,
        f"go test{options} ./...",
        {"go.mod": "module m\n", "a/p_test.go": failing, "b/p_test.go": passing},
        {"c/p_test.go": passing, "d/p.go": "package p"},
        ({"a/p_test.go": passing, "b/p_test.go": failing}, ["m/b::TestLoads"]),
        ({"b/p_test.go": source.format("os.Exit(1)")}, ["m/b: the tests did not run to their end"]),
        new_cause_edit={"a/p_test.go": failing.replace("first", "second")},
    )


@require_program("rspec")
@pytest.mark.parametrize("options", ["", " --format documentation --order random"])
def test_rspec_examples_are_qualified_with_their_file(project, options):
    source = "RSpec.describe('Cart') {{ it('loads') {{ expect(1).to eq {} }} }}"
    assert_verdicts(
        project,
        "rspec" + options,
        {"spec/a_spec.rb": source.format(2), "spec/b_spec.rb": source.format(1)},
        {"spec/a_spec.rb": "\n" + source.format(2), "spec/c_spec.rb": source.format(1)},
        ({"spec/a_spec.rb": source.format(1), "spec/b_spec.rb": source.format(2)}, ["spec/b_spec.rb > Cart loads"]),
        ({"spec/b_spec.rb": "raise 'x'"}, ["error while loading ./spec/b_spec.rb"]),
        new_cause_edit={"spec/a_spec.rb": source.format(3)},
    )


@require_program("rake")
@pytest.mark.parametrize(
    ("library", "base"), [("minitest/autorun", "Minitest::Test"), ("test/unit", "Test::Unit::TestCase")]
)
def test_rake_tests_are_qualified_with_their_class(project, library, base):
    source = f"require '{library}'\nclass {{}} < {base}\n  def test_loads() = assert({{}})\nend\n"
    assert_verdicts(
        project,
        "rake test",
        {"Rakefile": "require 'rake/testtask'\nRake::TestTask.new", "test/test_a.rb": source.format("A", "false")},
        {"test/test_b.rb": source.format("B", "true")},
        ({"test/test_b.rb": source.format("B", "raise('x')")}, ["B#test_loads"]),
        new_cause_edit={"test/test_a.rb": source.format("A", "raise('x')")},
    )


@require_program("node")
@pytest.mark.parametrize(
    ("runner", "statement"),
    [("mocha", "setTimeout(() => { throw Error('late') }, 300)"), ("jest", "Promise.reject(Error())")],
)
def test_uncaught_error_beside_an_old_failure_is_broken(project, runner, statement):
    files = {"package.json": "{}", "test/a.test.js": "it('old', () => { throw Error() })"}
    edit = {"test/b.test.js": f"it('starts', () => {{ {statement} }})"}
    comparison = project.compare_edit(get_node_program(runner), files, edit)
    assert comparison.verdict == "broken", comparison.reason


@pytest.mark.parametrize("options", ["", " -v"])
def test_skipped_subtests_and_classes_hide_no_passing_unittest_case(project, options):
    source = """import unittest
class A(unittest.TestCase):
    def test_passes(self): pass
    def test_skips(self):
        for index in range(3):
            with self.subTest(index): self.skipTest("no database")
class B(A):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("no database")
"""
    result = project.write_files({"test_a.py": source}).run_check(f"python3 -m unittest{options}")
    assert (result.state, len(result.get_parsed_output().passed)) == ("passed", 1)
