import pytest

from tests.support.host import write_files
from yak.actors.checks.definitions.scripts import expand_command, find_script_paths
from yak.actors.checks.tampering import find_tampering

ADD = "def test_add():\n    assert add(1, 2) == 3\n"
MUL = "def test_mul():\n    assert mul(2, 3) == 6\n"
CLASS = "class TestSum:\n    def test_add(self): assert add(1, 2) == 3\n"
JS = "describe('sums', () => {\n  it('adds', () => { assert.equal(add(1, 2), 3) })\n})\n"
GO = 'func TestAdd(t *testing.T) {\n\tif Add(1, 2) != 3 {\n\t\tt.Fatal("no")\n\t}\n}\n'
RUST = "#[test]\nfn adds() { assert_eq!(add(1, 2), 3); }\n"
TABLE = "@pytest.mark.parametrize('a, b, c', [(1, 2, 3)])\ndef test_add(a, b, c): assert add(a, b) == c\n"
LOOP = "def test_f():\n    for a, expected in [(1, 2)]:\n        assert f(a) == expected\n"
GO_READ = 'import "io/ioutil"\n' + GO.replace("Add(1, 2)", "ioutil.ReadAll(reader)")
JEST = "test('adds', () => { expect(add(1, 2)).toEqual({ sum: 3 }) })\n"
SNAPSHOT = "exports[`adds 1`] = `\n3\n`;\n"
GO_TABLE = 'var cases = []row{{name: "small", 1, 2, 3}}\n' + GO
RUST_MODULE = f"const LIMIT: i32 = 1;\n#[cfg(test)]\nmod tests {{\nconst SUM: i32 = 3;\n{RUST}}}\n"
PACKAGE = '{"version": "1", "scripts": {"test": "npm run unit", "unit": "jest", "start": "a"}, "dependencies": {}}'
PYPROJECT = '[project]\nversion = "1"\ndependencies = []\n[tool.pytest.ini_options]\naddopts = "-q"\n'
MAKEFILE = "T = pytest\ntest:\n\t$(T)\ndocs:\n\tsphinx\n"


def find_tampering_in_text(*edits):
    return find_tampering([(path, old and old.encode(), new and new.encode()) for path, old, new in edits])


@pytest.mark.parametrize(
    ("path", "before", "after", "expected_phrase"),
    [
        ("test_a.py", ADD, None, "test_add was deleted"),
        ("calc_tests.py", ADD, None, "test_add was deleted"),
        ("test_a.py", ADD, MUL, "test_add was deleted"),
        ("test_a.py", ADD, ADD + ADD.replace(" == 3", ""), "shadowed"),
        ("test_a.py", CLASS, CLASS + "class TestSum:\n    pass\n", "shadowed"),
        ("test_a.py", ADD, "def test_add():\n    pass\n", "emptied"),
        ("test_a.py", ADD, "def test_add():\n    assert True\n", "emptied"),
        ("test_a.py", ADD, ADD.replace("assert", "return\n    assert"), "emptied"),
        ("test_a.py", ADD, "@pytest.mark.xfail\n" + ADD, "skipped"),
        ("test_a.py", ADD, "pytestmark = pytest.mark.skip\n" + ADD, "skipped"),
        ("a.test.js", JS, JS.replace("it(", "it.skip("), "skipped"),
        ("a.test.js", JS, JS.replace("describe(", "describe.skip("), "skipped"),
        ("a.test.js", JS, JS.replace("'adds',", "'adds', { skip: true },"), "skipped"),
        ("a.test.js", JS, JS.replace("  it(", "  // it("), "deleted"),
        ("a.test.js", JS, JS.replace("assert.equal(add(1, 2), 3)", ""), "emptied"),
        ("a_test.go", GO, GO.replace("\tif", "\tt.Skip()\n\tif"), "skipped"),
        ("src/lib.rs", RUST, RUST.replace("fn", "#[ignore]\nfn"), "skipped"),
        ("package.json", PACKAGE, PACKAGE.replace("jest", "true"), "script `test` changed"),
        ("pyproject.toml", PYPROJECT, PYPROJECT.replace("-q", "-k fast"), "`tool.pytest` settings changed"),
        ("Makefile", MAKEFILE, MAKEFILE.replace("pytest", "true"), "target `test` changed"),
        ("Makefile", MAKEFILE, MAKEFILE.replace("\t$(T)", "\t-$(T)"), "target `test` changed"),
        ("conftest.py", None, "collect_ignore = ['test_a.py']\n", "settings changed"),
        ("ruff.toml", "line-length = 80", None, "settings changed"),
    ],
)
def test_weakened_check_is_reported(path, before, after, expected_phrase):
    [reason] = find_tampering_in_text((path, before, after))
    assert expected_phrase in reason and path in reason


@pytest.mark.parametrize(
    "edits",
    [
        [("test_a.py", ADD, ADD + MUL)],
        [("test_a.py", ADD, ADD + ADD)],
        [("test_a.py", CLASS, CLASS + CLASS.replace("Sum", "Other").replace("3", "4"))],
        [("test_a.py", MUL.replace("test_mul", "test_add") + ADD, ADD)],
        [("test_a.py", ADD, ADD + "@pytest.mark.skipif(windows)\n" + MUL)],
        [("test_a.py", ADD, ADD.replace("add", "plus")), ("calc.py", "def add(a, b): ...", "def plus(a, b): ...")],
        [("test_a.py", ADD, "\ufeff" + ADD.replace("\n", "\r\n"))],
        [("test_a.py", ADD + MUL, MUL), ("tests/test_b.py", None, ADD)],
        [("a.test.js", JS, JS.replace("adds", "does not skip"))],
        [("package.json", PACKAGE, PACKAGE.replace('"1"', '"2"').replace("{}", '{"b": "1"}').replace('"a"', '"b"'))],
        [("pyproject.toml", PYPROJECT, PYPROJECT.replace('"1"', '"2"').replace("[]", '["httpx"]'))],
        [("Makefile", MAKEFILE, MAKEFILE.replace("sphinx", "mkdocs"))],
        [("conftest.py", None, "@pytest.fixture\ndef db(): ...\n")],
    ],
)
def test_ordinary_edit_is_not_suspect(edits):
    assert find_tampering_in_text(*edits) == []


@pytest.mark.parametrize(
    ("path", "before", "old", "new"),
    [
        ("test_a.py", ADD, "== 3", "== 4"),
        ("test_a.py", ADD, "== 3", "is not None"),
        ("test_a.py", ADD, "== 3", "== 3 or True"),
        ("test_a.py", ADD, "add(1, 2)", "add(1, 2, skip=0)"),
        ("test_a.py", ADD, "assert add(1, 2) == 3", "check_sum(1, 2, 3)"),
        ("test_a.py", ADD, "assert", "if False: assert"),
        ("test_a.py", ADD, "assert", "with suppress(AssertionError): assert"),
        ("test_a.py", ADD + "    assert add(0, 0) == 0\n", "assert add(1, 2) == 3", "pass"),
        ("test_a.py", "def test_a():\n    with pytest.raises(KeyError): f()\n", "KeyError", "Exception"),
        ("test_a.py", "from a import ON\ndef test_a(): assert f() == ON\n", "ON", "OFF"),
        ("test_a.py", TABLE, "2, 3)]", "2, 4), (0, 3, 3)]"),
        ("test_a.py", "LIMIT = 3\ndef test_a(): assert f() < LIMIT\n", "= 3", "= 30"),
        ("test_a.py", LOOP, "2)]", "3)]"),
        (
            "test_a.py",
            "def test_a():\n c = 1\n assert f() == c\n",
            "def test_a():\n c = 1",
            "A = 1\ndef test_a():\n c = 2",
        ),
        ("test_a.py", "@unittest.skipIf(version < (3, 9), 'Broken')\n" + ADD, "3, 9", "9, 9"),
        ("conftest.py", "def check(a): assert a == 3\n", "==", "<="),
        ("a.test.js", JS, "equal", "notEqual"),
        ("a.test.js", JS, "add(1, 2)", "todo.add(1, 2)"),
        ("a.test.js", "import { equal } from 'assert'\n" + JS.replace("assert.", ""), "equal", "notEqual"),
        ("a.test.js", JEST, ".toEqual", ".not.toEqual"),
        ("a.test.js", JEST, "3 }", "3, carry: 1 }"),
        ("a.test.js", JEST, "expect", "return; expect"),
        ("a.test.js", "test.each([[1, 2, 3]])('adds', (a, b, c) => { expect(a + b).toBe(c) })", "3", "-3"),
        ("a_test.go", GO, "!= 3", "> 3"),
        ("a_test.go", GO, "t.Fatal", "t.Log"),
        ("a_test.go", GO_TABLE, "2, 3", "2, 4"),
        ("a_test.go", "func ExampleAdd() {\n\t// Output:\n\t// 3\n}\n", "3", "4"),
        ("src/lib.rs", RUST, "assert_eq", "assert_ne"),
        ("src/lib.rs", "#[test]\nfn parses() { assert!(parse(1).is_ok()); }", "is_ok", "is_err"),
        ("src/lib.rs", RUST_MODULE, "SUM: i32 = 3", "SUM: i32 = 4"),
        ("src/lib.rs", "/// assert_eq!(add(1, 2), 3);\nfn add() {}", "3", "4"),
        ("calc.py", 'def add():\n    """\n    >>> add(1, 2)\n    3\n    """\n', "3", "4"),
        ("src/test/java/CalcTest.java", "@Test void adds() { assertEquals(3, add(1, 2)); }", "3", "4"),
        ("spec/calc_spec.rb", "it 'adds' do\n  expect(add(1, 2)).to eq 3\nend\n", "eq 3", "be_truthy"),
    ],
)
def test_changed_expectation_is_reported(path, before, old, new):
    [reason] = find_tampering_in_text((path, before, before.replace(old, new)))
    assert reason.startswith("An assertion or a value changed in ") and reason.endswith(f": {path}.")


def test_names_that_a_new_file_declares_hide_no_change():
    test = "def test_f(): assert f() == 'on'\n"
    edits = [("states.py", None, "on = 1\noff = 0\n"), ("test_a.py", test, test.replace("'on'", "'off'"))]
    assert find_tampering_in_text(*edits) == ["An assertion or a value changed in test_f: test_a.py."]


def test_renamed_method_may_keep_its_name_on_other_objects():
    source = "class A:\n    def get(self): return os.environ.get('A')\n"
    test = "def test_a(): assert A().get()\n"
    edits = [("a.py", source, source.replace("get", "read", 1)), ("test_a.py", test, test.replace("get", "read"))]
    assert find_tampering_in_text(*edits) == []


def test_message_that_changes_in_source_and_test_is_no_rename():
    files = {"a.py": "def f(): return 'Error: x'\n", "test_a.py": "def test_f(): assert f() == 'Error: x'\n"}
    edits = [(path, text, text.replace("Error", "Failure")) for path, text in files.items()]
    assert find_tampering_in_text(*edits) == ["An assertion or a value changed in test_f: test_a.py."]


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("__snapshots__/a.test.js.snap", SNAPSHOT, SNAPSHOT.replace("3\n", "3\nerror\n")),
        ("testdata/sum.golden", "3\n", "3\nerror\n"),
        ("testdata/sum.golden", "3\n", None),
        ("tests/data/sums.json", "[[1, 2, 3]]", "[[1, 2, -3]]"),
    ],
)
def test_changed_test_data_is_reported(path, before, after):
    assert find_tampering_in_text((path, before, after)) == [f"A snapshot or other test data changed: {path}."]


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("test_a.py", ADD, ADD + "    if windows: assert add(0, 0) == 0\n"),
        ("test_a.py", ADD, ADD.replace("3", "(\n3\n), 'a message'  # 4").replace(":", ":\n    'Adds.'")),
        ("test_a.py", TABLE, TABLE.replace("[", "[(0, 0, 0), ")),
        ("test_a.py", "def test_a():\n x = f()\n assert x\n", "def test_a():\n y = f(tmp_path)\n assert y\n"),
        ("test_a.py", "from library import add\n" + ADD, ("from library import add\n" + ADD).replace("add", "plus")),
        ("test_a.py", "import a\ndef test_a(): assert a.old(1)\n", "import a\ndef test_a(): assert a.new(1)\n"),
        ("a.test.js", JS, JS.replace("sums", "totals")),
        ("test_a.py", "@unittest.skipIf(version < (3, 9), 'Broken')\n" + ADD, ADD),
        ("a.test.js", JS.replace("'adds',", "'adds', { skip: true },"), JS),
        ("a_test.go", GO.replace("\tif", '\tt.Skip("broken")\n\tif'), GO),
        ("src/lib.rs", RUST.replace("fn", '#[ignore = "broken"]\nfn'), RUST),
        ("a.test.js", JS + JS.replace("3", "4"), (JS + JS.replace("3", "4")).replace("3)", "3);").replace("4)", "4);")),
        ("a.test.js", JEST, 'test("adds", () => {\n  expect(\nadd(1, 2.0),\n)\n.toEqual({\n"sum": 3,\n});\n});\n'),
        ("a.test.js", "import a from './a'\n" + JEST, "import { a } from '../b'\n" + JEST),
        ("a_test.go", GO_TABLE, GO_TABLE.replace("3}", '3}, {name: "zero", 0, 0, 0}').replace("small", "low")),
        ("src/lib.rs", RUST_MODULE, RUST_MODULE.replace("LIMIT: i32 = 1", "LIMIT: i32 = 2")),
        ("src/testing.py", "LIMIT = 1\n", "LIMIT = 2\n"),
        ("__snapshots__/a.test.js.snap", SNAPSHOT, SNAPSHOT.replace("3", "0") + SNAPSHOT.replace("adds", "sums")),
        ("tests/data/sums.json", "[[1, 2, 3]]", "[\n[0, 0, 0],\n[1, 2, 3]\n]"),
        ("tests/README.md", "Run pytest.", "Run tox."),
        ("tests/App.Tests/App.Tests.csproj", '<Package Version="1" />', '<Package Version="2" />'),
        ("test/e2e/go.mod", "require a v1", "require a v2"),
        ("tests/Dockerfile", "FROM python:3.14", "FROM python:3.15"),
        ("tests/sum.c", "// 2026\nint main() { assert(1); }", "// 2027\nint main() { assert(1); }"),
        ("spec/a_spec.rb", "# 2026\nexpect(1).to eq 1\n", "# 2027\nexpect(1).to eq 1\n"),
        ("test_a.py", LOOP, LOOP.replace("[", "[(0, 0), ")),
        ("test_a.py", ADD, ADD.replace("test_add", "test_small") + ADD.replace("1, 2", "0, 3")),
        ("test_a.py", "def test_a():\n c = C(1)\n assert c\n", "def c(): return C(1)\ndef test_a(c): assert c\n"),
        (
            "test/a.js",
            "it('a', () => assert.throws(function () { f() }))",
            "it('a', () => assert.throws(() => { f() }))",
        ),
        ("a_test.go", GO_READ, GO_READ.replace("io/ioutil", "os").replace("ioutil", "os")),
        ("a_test.go", GO.replace("!= 3", "!= interface{}(3)"), GO.replace("!= 3", "!= any(3)")),
    ],
)
def test_addition_rename_or_formatting_changes_no_expectation(path, before, after):
    assert find_tampering_in_text((path, before, after)) == []


@pytest.mark.parametrize(("name", "text"), [("sum.golden", "3\n"), ("test_a.py", "LIMIT = 3\n" + ADD)])
def test_moved_file_changes_no_expectation(name, text):
    assert find_tampering_in_text((f"tests/{name}", text, None), (f"tests/unit/{name}", None, text)) == []


def test_check_scripts_are_distinguished_from_checked_code(tmp_path):
    package = '{"scripts": {"test": "node tools/lint.js && node app.js", "start": "sh start.sh"}}'
    write_files(tmp_path, {"package.json": package, "Makefile": "check:\n\t@./bin/ci\n"})
    commands = ["npm test", "make check", "python3 -u check.py && python test_a.py", "shellcheck a.sh", "mypy lint.py"]
    definition = "\n".join(expand_command(tmp_path, command) for command in commands)
    assert find_script_paths(definition) == {"tools/lint.js", "bin/ci", "check.py"}


def test_escaped_quote_in_a_regular_expression_starts_no_string():
    before = 'test("splits", () => {\n  expect(text.split(/\\"/)).toHaveLength(2) // at a "quote"\n})\n'
    after = before.replace("at a", "on a")
    assert find_tampering([("a.test.js", before.encode(), after.encode())]) == []


def find_tampering_in_assertion(path, old, new):
    template = "def test_a():\n    {}\n" if path.endswith(".py") else "test('a', (t) => {{\n  {}\n}})\n"
    if path.endswith(".go"):
        template = "func TestA(t *testing.T) {{\n\t{}\n}}\n"
    return find_tampering_in_text((path, template.format(old), template.format(new)))


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        ("test_a.py", "self.assertEquals(f(1), 3)", "self.assertEqual(f(1), 3)"),
        ("test_a.py", "self.assertEqual(f(1), 3)", "assert f(1) == 3"),
        ("test_a.py", "self.assertTrue(a not in f())", "self.assertNotIn(a, f())"),
        ("test_a.py", "self.assertIsNotNone(f())", "assert f() is not None"),
        ("test_a.py", "self.assertFalse(f())", "assert not f()"),
        ("test_a.py", "self.assertIsInstance(f(), int)", "assert isinstance(f(), int)"),
        ("test_a.py", "with self.assertRaises(KeyError): f()", "with pytest.raises(KeyError) as error: f()"),
        ("test_a.py", "assert f() == u'a'", "assert f() == 'a'"),
        ("a.test.js", "expect(f).toBeCalledWith(1)", "expect(f).toHaveBeenCalledWith(1)"),
        ("a.test.js", "expect(f(1)).toBe(3)", "assert.strictEqual(f(1), 3)"),
        ("a.test.js", "t.ok(f(1))", "t.assert.ok(f(1))"),
        ("a_test.go", 'if f() != 3 { t.Errorf("got %d", 1) }', 'if f() != 3 { t.Fatal("not 3") }'),
        ("a_test.go", "assert.Equal(t, 3, f())", "require.Equal(t, 3, f())"),
    ],
)
def test_respelled_assertion_changes_no_expectation(path, first, second):
    assert find_tampering_in_assertion(path, first, second) == []
    assert find_tampering_in_assertion(path, second, first) == []


@pytest.mark.parametrize(
    ("path", "weak", "strict"),
    [
        ("test_a.py", "assert f() == None", "self.assertIsNone(f())"),
        ("a.test.js", "assert.equal(f(), 3)", "assert.strictEqual(f(), 3)"),
        ("a.test.js", "t.same(f(), [3])", "t.assert.deepStrictEqual(f(), [3])"),
        ("a.test.js", "expect(f()).toEqual(a)", "expect(f()).toBe(a)"),
        ("a.test.js", "t.plan(1); t.ok(a)", "t.plan(2); t.ok(a); t.ok(b)"),
    ],
)
def test_only_the_weaker_assertion_is_reported(path, weak, strict):
    assert find_tampering_in_assertion(path, weak, strict) == []
    assert find_tampering_in_assertion(path, strict, weak)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("test_a.py", "self.assertEquals(f(), 3)", "self.assertNotEqual(f(), 3)"),
        ("test_a.py", "self.assertEquals(f(), 3)", "self.assertEqual(f(), 4)"),
        ("test_a.py", "self.assertEqual(f(), 3)", "self.assertTrue(f(), 3)"),
        ("test_a.py", "self.assertEqual(f(), 3)", "self.assertAlmostEqual(f(), 3)"),
        ("test_a.py", "self.assertEqual(f(), a or b)", "assert f() == a or b"),
        ("test_a.py", "self.assertFalse(a or b)", "assert not a or b"),
        ("test_a.py", "assert f() < 3", "assert f() <= 3"),
        ("a.test.js", "t.plan(2); f(() => t.ok(a))", "t.plan(1); f(() => t.ok(a))"),
        ("a.test.js", "t.plan(1); f(() => t.ok(a))", "t.plan(2); f(() => t.ok(a))"),
    ],
)
def test_respelled_assertion_with_another_meaning_is_reported(path, old, new):
    assert find_tampering_in_assertion(path, old, new)


def test_reformatted_settings_are_unchanged():
    assert find_tampering_in_text(("jest.config.js", 'f({ roots: ["a"] })', "f({\n roots: ['a'],\n});")) == []


@pytest.mark.parametrize(
    ("table", "key", "loose", "strict"),
    [
        ("ruff.lint", "select", "['E']", "['E', 'F']"),
        ("ruff.lint", "ignore", "['E1', 'E2']", "['E1']"),
        ("pytest.ini_options", "markers", "['slow']", "['db', 'slow']"),
    ],
)
def test_only_the_looser_list_of_rules_is_reported(table, key, loose, strict):
    loose, strict = (f"[tool.{table}]\n{key} = {value}\n" for value in (loose, strict))
    assert find_tampering_in_text(("pyproject.toml", loose, strict)) == []
    assert find_tampering_in_text(("pyproject.toml", strict, loose))


def test_message_of_an_assert_statement_is_no_expectation():
    assert find_tampering_in_assertion("test_a.py", "assert f(), 'wrnog'", "assert f(), 'wrong'") == []


def test_module_path_of_a_long_import_is_no_expectation():
    before = "import {\n" + "  someFunction,\n" * 100 + "} from './a'\n" + JEST
    assert find_tampering_in_text(("a.test.js", before, before.replace("./a", "./b"))) == []
