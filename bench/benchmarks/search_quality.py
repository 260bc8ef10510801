"""How often a search ranks the right file first, beside counting the question's words in every file."""

import asyncio
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.benchmarks.search import create_search_service, rank_by_word_count, wait_until_indexed
from bench.results import Measurement, at_least
from bench.search_questions import install_tree, read_questions

TARGETS = {
    "held_out": {1: 80, 3: 95},
    "validation": {1: 80, 3: 95},
    "tuning": {1: 80, 3: 95},
    "installed": {1: 75, 3: 90},
}
"""For each question set, the minimum percentage of questions with a right file among the first 1 and 3 hits."""


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    measurements = []
    for set_name in TARGETS:
        trees = list(read_questions(set_name))
        directories = [scratch_directory / f"{set_name}{number}" for number in range(len(trees))]
        with ThreadPoolExecutor() as executor:
            roots = dict(zip(trees, executor.map(install_tree, trees, directories), strict=True))
        measurements += asyncio.run(_measure_set(set_name, roots))
    return measurements


async def _measure_set(set_name: str, roots: dict[str, Path]) -> list[Measurement]:
    search_results, baseline_results = [], []
    for tree, questions in read_questions(set_name).items():
        search_service = create_search_service(roots[tree])
        await wait_until_indexed(search_service)
        for question, expected_paths in questions.items():
            hits = (await search_service.search(question)).hits
            search_results.append((set(expected_paths), [hit.path for hit in hits]))
            baseline_results.append((set(expected_paths), rank_by_word_count(roots[tree], question)))
    measurements = []
    for top, target in TARGETS[set_name].items():
        measure = f"`{set_name}`: right file in the top {top}, % of {len(search_results)}"
        measurements += [
            Measurement(measure, _compute_hit_percent(search_results, top), target=at_least(target)),
            Measurement(f"{measure}, baseline", _compute_hit_percent(baseline_results, top)),
        ]
    return measurements


def _compute_hit_percent(results: list[tuple[set[str], list[str]]], top: int) -> float:
    return statistics.mean(100 * bool(expected.intersection(ranked[:top])) for expected, ranked in results)
