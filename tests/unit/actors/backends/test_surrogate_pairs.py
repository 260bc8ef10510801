import gzip
import json

import httpx
import pytest

from yak.actors.backends.copilot.provider.surrogate_pairs import repair_surrogates


@pytest.mark.anyio
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize(
    ("deltas", "expected_deltas"),
    [
        (["a \ud83d", "\ude00 b"], ["a ", "😀 b"]),
        (["\ud83d a \ude00", "\ude00"], ["\ufffd a \ufffd", "\ufffd"]),
        (["😀 \\ud83d", 'é"'], ["😀 \\ud83d", 'é"']),
    ],
    ids=["split", "lone", "valid"],
)
async def test_events_have_only_complete_pairs_wherever_a_chunk_ends(deltas, expected_deltas, encoding):
    body = "\n\n".join(f"data: {json.dumps(delta)}" for delta in deltas).encode()

    async def iter_single_bytes():
        for byte in gzip.compress(body) if encoding == "gzip" else body:
            yield bytes([byte])

    headers = {"content-type": "text/event-stream", "content-encoding": encoding}
    response = repair_surrogates(httpx.Response(200, headers=headers, content=iter_single_bytes()))
    events = (await response.aread()).split(b"\n\n")
    assert [json.loads(event.removeprefix(b"data: ")) for event in events] == expected_deltas
