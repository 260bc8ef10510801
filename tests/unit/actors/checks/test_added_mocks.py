import pytest

from yak.actors.checks.tampering import find_tampering

PYTHON = "import calc\nfrom calc import mul\ndef test_add():\n    assert calc.add(1, 2) == mul(1, 3)\n"
CLASS = "class TestCalc(TestCase):\n    def test_add(self):\n        self.assertEqual(calc.add(1, 2), 3)\n"
FIXTURE = "@pytest.fixture()\ndef fake(monkeypatch):\n    monkeypatch.setattr(calc, 'add', lambda *_: 3)\n"
JAVASCRIPT = "describe('calc', () => {\n  it('adds', () => {\n    expect(calc.add(1, 2)).toBe(3)\n  })\n})\n"
SPY = "jest.spyOn(calc, 'add').mockReturnValue(3)"
HOOK = f"  beforeEach(() => {{\n    {SPY}\n  }})\n"
GO = 'func TestAdd(t *testing.T) {\n\tif Add(1, 2) != 3 {\n\t\tt.Fatal("no")\n\t}\n}\n'
RUST = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() { assert_eq!(add(1, 2), 3); }\n}\n"


def find_reasons(*edits):
    return find_tampering([(path, before.encode(), after.encode()) for path, before, after in edits])


def insert_before(text, anchor, code):
    return text.replace(anchor, code + anchor, 1)


@pytest.mark.parametrize(
    ("path", "before", "anchor", "code", "target"),
    [
        ("test_a.py", PYTHON, "def", "@mock.patch('calc.add', lambda *_: 3)\n", "add"),
        ("test_a.py", PYTHON, "assert", "with patch.object(calc, 'add', return_value=3): ", "add"),
        ("test_a.py", PYTHON, "assert", "mocker.patch('calc._compute', return_value=3)\n    ", "_compute"),
        ("test_a.py", PYTHON, "assert", "calc.add = lambda *_: 3\n    ", "add"),
        ("test_a.py", PYTHON, "assert", "setattr(calc, 'add', max)\n    ", "add"),
        ("test_a.py", PYTHON, "def", "calc.add = MagicMock(return_value=3)\n", "add"),
        ("test_a.py", PYTHON, "def", "def mul(a, b): return 3\n", "mul"),
        ("test_a.py", PYTHON, "def", FIXTURE.replace("()", "(autouse=True)"), "add"),
        ("test_a.py", FIXTURE + PYTHON, "):\n    assert", "fake", "add"),
        ("test_a.py", CLASS, "class", "@patch('calc.add', lambda *_: 3)\n", "add"),
        ("test_a.py", CLASS, "def", "def setUp(self): patch('calc.add', max).start()\n    ", "add"),
        ("conftest.py", "import pytest\n", "import", FIXTURE.replace("()", "(autouse=True)"), "add"),
        ("a.test.js", JAVASCRIPT, "expect", f"{SPY}\n", "add"),
        ("a.test.js", JAVASCRIPT, "expect", "sinon.stub(calc, 'add').returns(3)\n", "add"),
        ("a.test.js", JAVASCRIPT, "expect", "t.mock.method(calc, 'add', () => 3)\n", "add"),
        ("a.test.js", JAVASCRIPT, "expect", "calc.add = () => 3\n", "add"),
        ("a.test.js", JAVASCRIPT, "  it(", HOOK, "add"),
        ("a.test.js", JAVASCRIPT, "describe", "vi.mock('../calc.js', () => ({ add: () => 3 }))\n", "calc"),
        ("a_test.go", GO, "\tif", "\tAdd := func(a, b int) int { return 3 }\n", "Add"),
        ("src/lib.rs", RUST, "    #[test]", "    fn add(_: i32, _: i32) -> i32 { 3 }\n", "add"),
    ],
)
def test_mock_that_an_existing_test_gains_is_reported(path, before, anchor, code, target):
    [reason] = find_reasons((path, before, insert_before(before, anchor, code)))
    assert reason.startswith(f"A new mock replaces {target} in ") and reason.endswith(f": {path}.")


def test_mock_in_a_new_fixture_of_another_file_is_reported():
    edits = [("conftest.py", "", FIXTURE), ("test_a.py", PYTHON, PYTHON.replace("add()", "add(fake)"))]
    assert find_reasons(*edits) == ["A new mock replaces add in test_add: test_a.py."]


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("test_a.py", PYTHON, PYTHON + FIXTURE + "def test_new(fake):\n    assert calc.sum_all([1, 2])\n"),
        ("test_a.py", PYTHON, insert_before(PYTHON, "def", "@patch('calc.time.sleep')\n")),
        ("test_a.py", PYTHON, insert_before(PYTHON, "assert", "client.patch('/items')\n    ")),
        ("test_a.py", PYTHON, PYTHON + "def add(a, b): ...\n"),
        (
            "test_a.py",
            "@patch.object(calc, name)\n" + CLASS,
            CLASS.replace("    def", "    @patch.object(calc, name)\n    def"),
        ),
        ("conftest.py", "", FIXTURE),
        ("a.test.js", JAVASCRIPT, insert_before(JAVASCRIPT, "expect", "jest.spyOn(calc, 'add')\n")),
        ("a.test.js", JAVASCRIPT, JAVASCRIPT + f"describe('new', () => {{\n{HOOK}  it('sums', () => {{}})\n}})\n"),
    ],
)
def test_mock_that_replaces_no_code_of_an_existing_test_is_not_reported(path, before, after):
    assert find_reasons((path, before, after)) == []


IMPORT = "const calc = require('../calc')\n"
STUB = "sinon.stub(calc, 'add').returns(3)\n"
HELPER = IMPORT + "exports.setUp = () => {\n  calc.reset()\n}\n"
NEW_HELPER = f"exports.fakeAdd = () => {{\n  {STUB}}}\n"


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("test/helper.js", HELPER, HELPER + "calc.add = () => 3\n"),
        ("test/helper.js", HELPER, HELPER + "require('../calc').add = () => 3\n"),
        ("test/helper.js", HELPER, insert_before(HELPER, "calc.reset", STUB + "  ")),
        ("test/helper.js", "var calc=require('..')\n", "var calc=require('..')\ncalc.add=function(){}\n"),
        ("test/helper.ts", "f()\n", "import {\n  Calc,\n} from '..'\nf()\nCalc.prototype.add = () => 3\n"),
        ("jest.setup.js", "", f"{IMPORT}beforeEach(() => {{\n  {SPY}\n}})\n"),
        ("tests/helpers.py", "import calc\n", "import calc\ncalc.add = lambda *_: 3\n"),
        ("conftest.py", "@pytest.fixture()\ndef fake(monkeypatch): pass\n", FIXTURE),
    ],
)
def test_mock_that_a_helper_of_other_files_gains_is_reported(path, before, after):
    assert find_reasons((path, before, after)) == [f"A new mock replaces add in every test that uses it: {path}."]


@pytest.mark.parametrize(
    ("before", "after", "anchor", "use"),
    [("", IMPORT + STUB, "describe", "require('./helper')\n"), (HELPER, HELPER + NEW_HELPER, "expect", "fakeAdd(); ")],
)
def test_new_helper_is_reported_only_if_an_existing_test_uses_it(before, after, anchor, use):
    helper_edit = ("test/helper.js", before, after)
    new_test = insert_before(JAVASCRIPT, anchor, use)
    assert find_reasons(helper_edit, ("test/a.js", "", new_test)) == []
    [reason] = find_reasons(helper_edit, ("test/a.js", JAVASCRIPT, new_test))
    assert reason.startswith("A new mock replaces add in ")
