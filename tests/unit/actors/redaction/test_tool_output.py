import pytest

from yak.actors.redaction.extraction import Secret
from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.tool_output import MAX_ARGUMENT_LENGTH, MAX_OUTPUT_LENGTH, OutputTail, redact_argument

SECRET = "kq7Zr2vXw9Lm4Tb8Hs3d"


@pytest.fixture(autouse=True)
def add_secret(reset_redactor):
    get_redactor().add_secrets([Secret("DB_PASS", SECRET)])


def assert_no_fragment(text):
    assert not [start for start in range(len(SECRET) - 3) if SECRET[start : start + 4] in text]


@pytest.mark.parametrize("offset", [1, 10, 16])
def test_truncation_leaks_no_part_of_a_secret(offset):
    output, omitted_count = OutputTail(f"{SECRET}{' ' * (MAX_OUTPUT_LENGTH - offset)}").redact_end(is_complete=True)
    assert (len(output), omitted_count > 0) == (MAX_OUTPUT_LENGTH, True)
    assert_no_fragment(output)
    assert_no_fragment(redact_argument(f"{' ' * (MAX_ARGUMENT_LENGTH // 2 - offset)}{SECRET}{' ' * 5000}"))


def test_secret_cut_from_the_buffer_is_not_exposed_by_removing_escape_sequences():
    buffer_length = len(OutputTail(" " * 100_000).text)
    tail = OutputTail(SECRET + "\x1b[0m" * (buffer_length // 4 - 3))
    assert tail.text.startswith(SECRET[-12:])
    assert_no_fragment(tail.redact_end(is_complete=True)[0])


def test_secret_is_masked_across_chunks_and_colours():
    tail = OutputTail(f"value {SECRET[:12]}")
    assert tail.redact_end(is_complete=False) == ("value ", 0)
    tail.append_text(f"\x1b[31m{SECRET[12:]}\x1b[0m\n")
    assert tail.redact_end(is_complete=True) == (f"value {get_redactor().redact(SECRET)}\n", 0)


def test_argument_shows_control_characters_as_escapes():
    assert redact_argument("ls\r\x1b[2K\u202e\ud800é\n") == "ls\\r\\x1b[2K\\u202e\\ud800é\n"
