"""Locates, loads and saves the journal's msgpack files, so that a kill or a power failure leaves each one intact."""

from pathlib import Path
from urllib.parse import quote

from msgspec import DecodeError, msgpack

from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.files import create_directory, write_file_atomically


class JournalFiles:
    """The files in one journal's `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._records_directory = directory / "records"
        self._intervals_directory = directory / "windows"
        self._initial_trees_directory = directory / "initial"
        self._rounds_directory = directory / "rounds"

    def get_record_path(self, record_id: str) -> Path:
        """Return the file of the `JournalRecord` with `record_id`."""
        return self._records_directory / _get_file_name(record_id)

    def get_interval_path(self, task_id: str) -> Path:
        """Return the file of the task's open `WriteInterval`."""
        return self._intervals_directory / _get_file_name(task_id)

    def get_initial_tree_path(self, task_id: str) -> Path:
        """Return the file of the task's `InitialTree`."""
        return self._initial_trees_directory / _get_file_name(task_id)

    def get_round_tree_path(self, task_id: str) -> Path:
        """Return the file of the `InitialTree` of an ended round of a work request. It retains no file content."""
        return self._rounds_directory / _get_file_name(task_id)

    def delete_record(self, record_id: str) -> None:
        """Delete the files of the checkpoint `record_id`."""
        self.get_round_tree_path(record_id).unlink(missing_ok=True)
        self.get_record_path(record_id).unlink()

    def load_records[T](self, record_type: type[T]) -> list[T]:
        """Return every record, in no order."""
        return _load_directory(self._records_directory, record_type)

    def load_initial_trees[T](self, tree_type: type[T]) -> list[T]:
        """Return the initial tree of every task that has not ended, in no order."""
        return _load_directory(self._initial_trees_directory, tree_type)

    def load_intervals[T](self, interval_type: type[T]) -> list[T]:
        """Return every open write interval, in no order."""
        return _load_directory(self._intervals_directory, interval_type)


def save_msgpack(path: Path, value: object) -> None:
    """Write `value` to `path`, atomically and durably."""
    create_directory(path.parent)
    write_file_atomically(path, msgpack.encode(value))


def load_msgpack[T](path: Path, value_type: type[T]) -> T | None:
    """Return the value in `path`, or None if there is no such file. Raise `YakError` if it is not a `value_type`."""
    try:
        return msgpack.decode(path.read_bytes(), type=value_type)
    except FileNotFoundError:
        return None
    except DecodeError as error:
        raise YakError(ErrorCode.WORK_FAILED, f"{path} is damaged ({error}). Delete it.") from error


def _load_directory[T](directory: Path, value_type: type[T]) -> list[T]:
    return [value for path in directory.glob("*.msgpack") if (value := load_msgpack(path, value_type))]


def _get_file_name(record_id: str) -> str:
    return f"{quote(record_id, safe='')}.msgpack"
