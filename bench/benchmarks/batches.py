"""A scripted change, to pushed branches, beside all-repos. `YAK_BENCH_REPOSITORIES` sets the number of repositories."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

from bench.results import Measurement, at_least
from bench.timing import measure_alternately
from tests.support.fleet import SCRIPT, SED_EXPRESSION, Fleet
from tests.support.host import HostProcess, run_git
from tests.support.packages import install_python_package, run_command

REPOSITORY_COUNT = int(os.environ.get("YAK_BENCH_REPOSITORIES", "100"))
ROUND_COUNT = 3
PEER_JOB_COUNTS = sorted({factor * (os.process_cpu_count() or 1) for factor in (1, 2, 4)})
_PEER_BRANCH_PREFIX = "all-repos_autofix_"
_FLOOR_SCRIPT = f"""set -e; cd "$1"; git ls-remote origin HEAD >/dev/null; {SCRIPT}
git -c maintenance.auto=false commit -qam Change; exec git push -q origin "HEAD:refs/heads/$0"
"""
"""The least that a tool runs in the clone `$1` to push the branch `$0`. It has no checkout, record or secret scan."""


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    fleet = Fleet(scratch_directory, REPOSITORY_COUNT)
    with closing(HostProcess(scratch_directory)) as host:
        fleet.register_agents(host.start())
        run_peer = _set_up_all_repos(scratch_directory, fleet, host.env)
        measure_rate = partial(_measure_rate, fleet, map("change-{}".format, count()))
        clones = _create_clones(scratch_directory / "floor", fleet)
        rate, default_rate, *other_rates = measure_alternately(
            ROUND_COUNT,
            partial(measure_rate, partial(_run_batch, host, "--no-checks")),
            partial(measure_rate, run_peer),
            *(partial(measure_rate, partial(run_peer, "--jobs", str(jobs))) for jobs in PEER_JOB_COUNTS),
            *(partial(_measure_floor_rate, measure_rate, clones, host.env, jobs) for jobs in PEER_JOB_COUNTS),
        )
        checked_rate = measure_rate(partial(_run_batch, host))
        verdicts = {
            entry["verdict"] for entry in host.run_yakctl_json("batch", "status", _get_latest_name(host))["agents"]
        }
        if verdicts != {"verified"}:
            raise RuntimeError(f"The batch with checks has the verdicts {verdicts}.")
    floor_rate = max(other_rates[len(PEER_JOB_COUNTS) :])
    best_rate, best_job_count = max(zip(other_rates[: len(PEER_JOB_COUNTS)], PEER_JOB_COUNTS, strict=True))
    measure = f"Repositories changed and pushed per second, of {REPOSITORY_COUNT}, beside all-repos"
    return [
        Measurement(measure, rate, default_rate, at_least(2)),
        Measurement(f"The same, beside its fastest setting, `--jobs {best_job_count}`", rate, best_rate, at_least(2)),
        Measurement("The same, beside the floor: only the script and three Git commands", rate, floor_rate),
        Measurement("The same with checks, before and after the change", checked_rate),
    ]


def _measure_rate(fleet: Fleet, names: Iterator[str], push_change: Callable[..., str]) -> float:
    """Return the repositories per second of `push_change`, which takes a new `name` and returns its branch."""
    start = time.perf_counter()
    branch = push_change(name=next(names))
    seconds = time.perf_counter() - start
    fleet.verify_branch(branch)
    fleet.delete_remote_branch(branch)  # or all-repos would fetch the branches of all earlier rounds
    return len(fleet.names) / seconds


def _create_clones(directory: Path, fleet: Fleet) -> list[Path]:
    directory.mkdir()
    for name, remote in fleet.remotes.items():
        run_git(directory, "clone", "-q", remote, name)
    return [directory / name for name in fleet.names]


def _measure_floor_rate(
    measure_rate: Callable[..., float], clones: list[Path], env: dict[str, str], job_count: int
) -> float:
    """Return the rate of `_FLOOR_SCRIPT` under `xargs`. Resetting `clones` afterwards is not timed."""

    def push_change(name: str) -> str:
        command = ["xargs", "-0", "-n1", f"-P{job_count}", "sh", "-c", _FLOOR_SCRIPT, name]
        subprocess.run(command, input=b"\0".join(map(bytes, clones)), env=env, check=True)
        return name

    rate = measure_rate(push_change)
    for clone in clones:
        run_git(clone, "reset", "-q", "--hard", "origin/main")
    return rate


def _run_batch(host: HostProcess, *flags: str, name: str) -> str:
    host.run_program("yakctl", "batch", "run", name, "--all", "--script", SCRIPT, *flags)
    host.run_program("yakctl", "batch", "publish", name, "--push-only", "--yes")
    return name


def _get_latest_name(host: HostProcess) -> str:
    return host.run_yakctl_json("batch", "list")[0]["name"]


def _set_up_all_repos(root: Path, fleet: Fleet, host_env: dict[str, str]) -> Callable[..., str]:
    """Install all-repos and let it clone `fleet`, which is not timed. Return a function that runs its change."""
    bin_directory = install_python_package("all-repos==1.33.0")
    directory = root / "all-repos"
    directory.mkdir()
    shutil.copy(Path(__file__).parent.parent / "all_repos_push.py", directory)
    (directory / "remotes.json").write_text(json.dumps({name: str(path) for name, path in fleet.remotes.items()}))
    config = {
        "output_dir": "clones",
        "source": "all_repos.source.json_file",
        "source_settings": {"filename": "remotes.json"},
        "push": "all_repos_push",
        "push_settings": {},
    }
    (directory / "all-repos.json").write_text(json.dumps(config))
    (directory / "all-repos.json").chmod(0o600)
    run_program = partial(run_command, cwd=directory, env=host_env | {"PYTHONPATH": str(directory)})
    run_program(bin_directory / "all-repos-clone")

    def run_change(*flags: str, name: str) -> str:
        run_program(bin_directory / "all-repos-sed", *flags, "--branch-name", name, SED_EXPRESSION, "*.py")
        return _PEER_BRANCH_PREFIX + name

    return run_change
