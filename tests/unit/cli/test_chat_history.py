"""The chat's history file."""

from yak.cli.chat.history import PromptHistory


def test_history_keeps_the_newest_messages_complete_and_private(tmp_path):
    path = tmp_path / "history"
    messages = [f"{number}\n# {'é' * 5000}" for number in range(300)]
    for message in [*messages, "x" * 2**20]:
        PromptHistory(path).store_string(message)
        assert path.stat().st_size <= 2**20
    loaded_messages = PromptHistory(path).load_history_strings()
    assert len(loaded_messages) >= 50
    assert loaded_messages == messages[::-1][: len(loaded_messages)]
    assert path.stat().st_mode & 0o777 == 0o600
    assert PromptHistory(tmp_path).load_history_strings() == []
