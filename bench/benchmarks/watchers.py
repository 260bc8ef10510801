"""A thousand streams that watch one task, in each binding, beside the stock a2a-sdk server."""

import resource
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import httpx

from bench.bindings import BINDINGS, RestBinding
from bench.hosts import open_scripted_host
from bench.load import Connection
from bench.reference_server import run_reference_server
from bench.results import Measurement
from bench.timing import get_elapsed_ms
from tests.support.host import build_message
from tests.support.model_server import Barrier, TextReply

STREAMS, CHUNKS = 1000, 20
TOKEN = "token\n"


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 16_384), hard_limit))
    measurements = []
    with open_scripted_host(scratch_directory) as (host, model), run_reference_server(["watched"]) as port:
        host.start().register_agents(["watched"])

        def send_to_reference(text: str) -> str:
            body = {"message": build_message(text), "configuration": {"returnImmediately": True}}
            url = f"http://127.0.0.1:{port}/agents/watched/message:send"
            return httpx.post(url, json=body, headers=host.http.headers, trust_env=False).json()["task"]["id"]

        for binding in BINDINGS:
            barrier = Barrier()
            task = host.send(
                "watched", model.add_script(f"For {binding.name}", [barrier, TextReply(*[TOKEN] * CHUNKS)]), wait=False
            )
            barrier.reached.wait(60)
            yakd_value = _time_watchers(binding(host.port), task["id"], barrier.release.set)
            peer_value = _time_watchers(
                binding(port), send_to_reference(f"HOLD {TOKEN * CHUNKS}"), lambda: send_to_reference("GO")
            )
            measures = (f"Open {STREAMS:,} streams", f"Stream {CHUNKS} chunks to all of them")
            measurements += [
                Measurement(*item, via=binding.name) for item in zip(measures, yakd_value, peer_value, strict=True)
            ]
    return measurements


def _time_watchers(binding: RestBinding, task: str, release: Callable[[], object]) -> tuple[float, float]:
    """Return the times until all streams have their first event, and from `release` until all have ended."""
    request = binding.build_subscribe("watched", task)
    with ExitStack() as exit_stack:
        exit_stack.enter_context(closing(Connection(binding.port))).call(
            binding.build_get_task("watched", task)
        )  # warms up
        start = time.perf_counter()
        streams = [exit_stack.enter_context(closing(Connection(binding.port))) for _ in range(STREAMS)]
        for stream in streams:
            stream.socket.sendall(request)
        for stream in streams:
            while b"data:" not in stream.body:
                stream.read()
        opened, start = get_elapsed_ms(start), time.perf_counter()
        release()
        for stream in streams:
            while not stream.is_complete:
                stream.read()
        ended = get_elapsed_ms(start)
    for stream in streams:
        if stream.body.count(b"token") < CHUNKS or binding.completed.encode() not in stream.body:
            raise RuntimeError(f"A stream is not whole: {stream.body[-300:]!r}")
    return opened, ended
