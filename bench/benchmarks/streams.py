"""Answers of 1,000 and 10,000 chunks over SSE: how their cost grows, and their speed beside the stock server."""

from contextlib import closing
from functools import partial
from pathlib import Path

from bench.bindings import RestBinding
from bench.hosts import open_scripted_host
from bench.load import KeepAliveConnection
from bench.reference_server import run_reference_server
from bench.results import Measurement, at_least, at_most
from bench.timing import measure_alternately, time_operation
from tests.support.host import HostProcess
from tests.support.model_server import TextReply

SIZES = SMALL, LARGE = 1_000, 10_000
ROUNDS = 5
TOKEN = "token\n"


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    with open_scripted_host(scratch_directory) as (host, model), run_reference_server(["echo"]) as reference_port:
        host.start().register_agents(["echo"], backend="echo")
        host.register_agents(["model"])
        prompts = {size: model.add_script(f"say {size} chunks", TextReply(*[TOKEN] * size)) for size in SIZES}
        real = measure_alternately(
            ROUNDS, *(partial(_time_stream, host.port, "model", prompts[size], size) for size in SIZES)
        )
        small, large = (
            measure_alternately(
                ROUNDS,
                *(partial(_time_stream, port, "echo", TOKEN * size, size) for port in (host.port, reference_port)),
            )
            for size in SIZES
        )
        disk = [_measure_stored_bytes(host, size) for size in SIZES]
    measure, headline = (
        "Events per second, {:,} chunks, beside the stock server",
        "Streamed events per second (stock a2a-sdk)",
    )
    return [
        Measurement(measure.format(SMALL), *(1000 * SMALL / ms for ms in small), at_least(5), headline=headline),
        Measurement(measure.format(LARGE), *(1000 * LARGE / ms for ms in large), at_least(5)),
        Measurement("Time of 10,000 chunks over 1,000: echo", large[0] / small[0], target=at_most(11)),
        Measurement("The same through the runtime", real[1] / real[0], target=at_most(11)),
        Measurement("Disk of 10,000 chunks over 1,000", disk[1] / disk[0], target=at_most(11)),
    ]


def _time_stream(port: int, agent: str, text: str, chunks: int) -> float:
    with closing(KeepAliveConnection(port)) as connection:
        call = connection.prepare_call(RestBinding(port).build_send(agent, text, stream=True))
        return time_operation(
            lambda: body if (body := call()).count("artifactUpdate") >= chunks else "", "TASK_STATE_COMPLETED"
        )


def _measure_stored_bytes(host: HostProcess, size: int) -> int:
    """Return the bytes that ROUNDS answers of `size` chunks add to a closed store. One is only a few pages."""
    agent = f"disk-{size}"
    host.add_agent(agent, "--backend", "echo")
    sizes = []
    for texts in (["start"], [TOKEN * size] * ROUNDS):
        for text in texts:
            host.send(agent, text)
        host.run_yakctl_json("restart", agent)
        sizes.append(sum(file.stat().st_size for file in host.state_directory.glob(f"agents/{agent}-*/tasks.sqlite3*")))
    return sizes[1] - sizes[0]
