import pytest

from yak.actors.checks.goals import find_named_tests, has_test_goal

PYTEST = "tests/test_calc.py::test_add"
JEST = "calc.test.js > sums > add"


@pytest.mark.parametrize(
    ("request_text", "name"),
    [
        ("Make test_add pass", PYTEST),
        ("MAKE TEST_ADD PASS.", PYTEST),
        ("`test_add` fails. Please fix it.", PYTEST),
        ("Why does test_add fail? Fix it.", PYTEST),
        ("Can you make test_add pass?", PYTEST),
        ("Make test_add pass without changing the test", PYTEST),
        ("Remove the cache so that test_add passes", PYTEST),
        ("Fix tests/test_calc.py::test_add", PYTEST + "[1-2]"),
        ("Fix test_add and leave test_old alone", PYTEST),
        ("Make tests/test_calc.py pass", PYTEST),
        ("Make test_add pass", "test_calc.Sums.test_add"),
        ("Make TestAdd pass", "example.com/calc::TestAdd/negative"),
        ("Fix CalcTest.testAdd", "com.example.CalcTest::testAdd"),
        ("Make tests::adds_numbers pass", "tests::adds_numbers"),
        ("Fix the add test", JEST),
        ("Make 'add' pass", JEST),
        ('The test "adds two numbers" fails', "calc.test.js > adds two numbers"),
    ],
)
def test_named_test_is_found(request_text, name):
    assert find_named_tests(request_text, [name]) == [name]


@pytest.mark.parametrize(
    ("request_text", "name"),
    [
        ("Add a test for subtract", JEST),
        ("Document `add`, and test add with negative numbers", JEST),
        ("Fix the bug in add", JEST),
        ("Make test_add_many pass", PYTEST),
        ("Make test_sub in test_calc.py pass", PYTEST),
        ("Add a case to tests/test_calc.py", PYTEST),
        ("Fix the typo in test_calc.py", PYTEST),
        ("Add a docstring to test_add.py", "test_add.py::test_add"),
        ("Make test_add[1] pass", PYTEST + "[2]"),
        ("Fix other/test_b.py::test_add", PYTEST),
        ("Rename the module. Ignore test_add.", PYTEST),
        ("Rename the module; test_add is known to fail", PYTEST),
        ("Fix test_sub but don't touch test_add", PYTEST),
        ("Why does test_add fail?", PYTEST),
    ],
)
def test_coincidence_or_exemption_names_no_test(request_text, name):
    assert find_named_tests(request_text, [name]) == []


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [
        ("Make test_add pass", True),
        ("test_add fails. Fix it.", True),
        ("Fix the typo in the latest README", False),
        ("Explain test_add", False),
    ],
)
def test_goal_is_distinguished_from_a_mention(request_text, expected):
    assert has_test_goal(request_text) is expected
