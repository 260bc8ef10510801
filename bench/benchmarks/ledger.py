"""The latency that delegation between two agents adds to a turn, and the read times of a large ledger."""

import random
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from bench.hosts import open_scripted_host
from bench.results import Measurement, at_most
from tests.support.host import HostProcess, get_result_text
from tests.support.ledger import LedgerFixture
from tests.support.model_server import ModelRequest, TextReply, ToolCall
from yak.cli.client.connection import ControlClient
from yak.wire.protocol.control import ListInbox
from yak.wire.protocol.ledger_commands import ListRequests, SearchRequests

ROUNDS = 30
EVENT_COUNT = 100_000
OPEN_REQUEST_COUNT = 100
STEPS_PER_REQUEST = 10
"""Events in a request that has ended."""
SEARCHES = {"the": 20, "slug.py": 1, "slug()": 1, "zq": 0, "e": 20, "%": 0, "is it in the": 20, "nowhere to be had": 0}
SEARCHES["the and that with for not are this from which object class function value"] = 0  # common, but never together
"""With how many requests each must find."""
TARGET = at_most(50)


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    return [*_measure_delegation(scratch_directory / "hand-overs"), *_measure_reads(scratch_directory / "reads")]


def _measure_delegation(scratch_directory: Path) -> list[Measurement]:
    timestamps: list[float] = []

    def ask_question(request: ModelRequest) -> object:
        if request.step:
            return TextReply("Waiting.")
        timestamps.append(time.perf_counter())
        return ToolCall("yak_ask", agent="lib", question="How is it done?")

    def answer_question(_: ModelRequest) -> object:
        timestamps.append(time.perf_counter())
        time.sleep(0.2)  # the asking task starts to wait meanwhile
        timestamps.append(time.perf_counter())
        return TextReply("Like this.")

    def finish_task(_: ModelRequest) -> object:
        timestamps.append(time.perf_counter())
        return TextReply("Done.")

    with open_scripted_host(scratch_directory) as (host, model):
        host.start()
        for name in ("app", "lib"):
            host.add_agent(name, "--catalog", "shop")
        model.add_script("Find out", ask_question)
        model.add_script("How is it done?", answer_question)
        model.add_script("to lib is now: closed.", finish_task)
        rounds = []
        for _ in range(ROUNDS + 1):
            timestamps[:] = [time.perf_counter()]
            if get_result_text(task := host.send("app", "Find out")) != "Done.":
                raise RuntimeError(f"This is not the answer: {task}")
            sent, asked, heard, answered, resumed = timestamps
            rounds.append((asked - sent, heard - asked, resumed - answered))
    plain, there, back = (1000 * statistics.median(times) for times in zip(*rounds[1:], strict=True))
    return [
        Measurement("From a client's send to the model, ms", plain),
        Measurement("From one model's question to the other model, ms", there),
        Measurement("From its answer to the first model, ms", back),
        Measurement("The slower hand-over adds, ms", max(there, back) - plain, target=TARGET),
    ]


def _measure_reads(scratch_directory: Path) -> list[Measurement]:
    scratch_directory.mkdir()
    with closing(LedgerFixture(scratch_directory)) as ledger:
        ledger.store._database.execute("PRAGMA synchronous = OFF")  # noqa: SLF001 (the fill is not timed)
        _fill_ledger(ledger)
    with closing(HostProcess(scratch_directory)) as host:
        host.start()
        with ControlClient(ledger.paths) as client:
            timed = partial(_measure_command, lambda command: client.call(command, list))
            searches = [timed(SearchRequests(text), count) for text, count in SEARCHES.items()]
            return [
                Measurement(
                    f"Inbox of {OPEN_REQUEST_COUNT}, with {EVENT_COUNT:,} events, ms",
                    timed(ListInbox(), OPEN_REQUEST_COUNT),
                    target=TARGET,
                ),
                Measurement("List of 100 requests, ms", timed(ListRequests("app", ended=True), 100)),
                Measurement(f"The slowest of {len(SEARCHES)} searches, ms", max(searches), target=TARGET),
            ]


def _fill_ledger(ledger: LedgerFixture) -> None:
    """Add EVENT_COUNT events, whose text is random words from Python's documentation."""
    words = [word for word in " ".join(topics.values()).split() if word.isalpha()]
    generator = random.Random(0)

    def sentence(length: int = 30) -> str:
        return " ".join(generator.choices(words, k=length))

    for name in ("app", "lib"):
        ledger.add_agent(name, backend="echo", requests="person")
    for number in range((EVENT_COUNT - OPEN_REQUEST_COUNT) // STEPS_PER_REQUEST):
        id = ledger.open_request(title=sentence(5), goal=sentence() if number else "Add slug() to slug.py")
        for step in range(STEPS_PER_REQUEST - 2):
            ledger.apply_step(id, ("recipient", "initiator")[step % 2], "discuss", sentence())
        ledger.apply_step(id, "recipient", "decline", sentence())
    for _ in range(OPEN_REQUEST_COUNT):
        ledger.open_request(title=sentence(5), goal=sentence())


def _measure_command(ask: Callable[[object], list[object]], command: object, count: int) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        results = ask(command)
        times.append(1000 * (time.perf_counter() - start))
        if len(results) != count:
            raise RuntimeError(f"{command} found {len(results)}, not {count}.")
    return statistics.median(times)
