from yak.actors.tasks.database import MIGRATIONS
from yak.actors.tasks.store import TaskStore
from yak.actors.tasks.transcript import create_entry
from yak.actors.tasks.transcript_store import MAX_CALL_COUNT, MAX_OUTPUT_COUNT
from yak.wire.a2a.types import TaskState
from yak.wire.models.transcripts import format_transcript
from yak.wire.state.database import open_database


def test_oldest_outputs_and_calls_are_dropped_and_counted():
    store = TaskStore(None)
    for number in range(MAX_CALL_COUNT + 5):
        entry = create_entry("bash", "model", command=f"echo {number}")
        entry.output = "text"
        store.transcripts.insert_entry("task", entry)
    entries = store.transcripts.list_entries("task", TaskState.WORKING)
    store.close()
    assert [entry.command for entry in entries] == [f"echo {number + 5}" for number in range(MAX_CALL_COUNT)]
    outputs = [(entry.output, entry.omitted_characters) for entry in entries]
    assert outputs == [("", 4)] * (MAX_CALL_COUNT - MAX_OUTPUT_COUNT) + [("text", 0)] * MAX_OUTPUT_COUNT
    assert format_transcript(entries).startswith("[5 earlier calls dropped]\n")


def test_store_of_format_1_keeps_its_tasks_and_gains_transcripts(tmp_path):
    path = tmp_path / "tasks.sqlite3"
    connection = open_database(path, "task store", MIGRATIONS[:1], sync_commits=False)
    connection.execute("INSERT INTO tasks VALUES (1, 'old', 'context', 'TASK_STATE_COMPLETED', 1, x'', x'')")
    connection.commit()
    connection.close()
    store = TaskStore(path)
    assert store.get_row("old").context_id == "context"
    assert store.transcripts.list_entries("old", TaskState.COMPLETED) == []
    assert store.transcripts.insert_entry("old", create_entry("view", "model", path="a.txt")) == 0
    store.close()
