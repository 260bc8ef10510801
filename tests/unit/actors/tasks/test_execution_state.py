import json

import msgspec

from tests.support.saved_state import FIXTURE_DIRECTORY
from yak.actors.tasks.execution_state import (
    STATE_GROUPS,
    ExecutionState,
    decode_execution_state,
    encode_execution_state,
)


def test_stored_keys_of_all_groups_are_distinct():
    stored_keys = []
    for field in msgspec.structs.fields(ExecutionState):
        stored_keys.append(field.encode_name)
        if field.name in STATE_GROUPS:
            stored_keys += field.type.__struct_encode_fields__
    assert len(stored_keys) == len(set(stored_keys))


def test_released_samples_round_trip_in_the_flat_format():
    samples = map(json.loads, (FIXTURE_DIRECTORY / "samples.jsonl").read_text().splitlines())
    stored_values = [sample["value"] for sample in samples if sample["kind"] == "work"]
    assert stored_values
    for stored in stored_values:
        execution = decode_execution_state(json.dumps(stored).encode())
        content = encode_execution_state(execution)
        encoded = json.loads(content)
        assert encoded.keys() <= {"usage", *stored}
        assert encoded.keys() >= {key for key, value in stored.items() if value and key != "stage"}
        assert decode_execution_state(content) == execution
