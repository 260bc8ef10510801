"""A short fault injection run, and a check that it detects each kind of violation."""

import subprocess
from contextlib import closing

import pytest

from tests.support.fault_injection import FAULT_COUNTS, FaultInjector
from tests.support.host import HostProcess, wait_until
from tests.support.load_generator import JobError, Violations
from tests.support.model_server import Barrier, HttpError


@pytest.fixture
def injector(tmp_path, copilot_runtime_path, model):
    host = HostProcess(tmp_path, COPILOT_CLI_PATH=str(copilot_runtime_path), YAK_LAUNCHER="zygote", **model.env)
    try:
        yield FaultInjector(host, model, seed=1, echoes=2, copilots=1)
    finally:
        host.close()


def test_faults_under_load_cause_no_violation(injector):
    injector.load_generator.run_job(
        "copilot-0"
    )  # the first turn starts a detached command, before any fault can interrupt it
    wait_until(lambda: any(process.name() == "sleep" for process in injector.host.list_processes()))
    injector.run_round([*FAULT_COUNTS, "kill_actor", "kill_actor", "kill_actor"])
    injector.stop()
    assert injector.violations == Violations()
    assert injector.fault_counts.keys() == FAULT_COUNTS.keys()
    assert injector.load_generator.turn_counts
    assert injector.expected_exit_counts["sleep"]


def test_faults_lose_and_repeat_no_approval_and_no_batch_commit(tmp_path, copilot_runtime_path, model):
    with closing(HostProcess(tmp_path, COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)) as host:
        injector = FaultInjector(host, model, seed=1, echoes=0, copilots=0, backends=["copilot"])
        load_generator = injector.load_generator
        injector.run_round(["kill_actor", "kill_runtime", "restart_agent"])
        assert injector.violations == Violations()
        assert load_generator.batch_load.commit_count

        runs_files = list(tmp_path.glob("repos/copilot-ask/job-*.txt"))
        runs_files[0].write_text(runs_files[0].read_text() * 2)
        injector.find_violations()
        assert injector.violations.run_twice
        for runs_file in runs_files:
            runs_file.unlink()
        injector.find_violations()
        assert injector.violations.lost


def test_each_kind_of_violation_is_detected(injector, model):
    host = injector.host
    load_generator = injector.load_generator
    agent_id = "copilot-untouched"
    load_generator.run_job("echo-0")
    host.run_yakctl_json("remove", "echo-0")
    next(host.state_directory.glob("agents/echo-0-*")).rename(host.root / "moved-state")
    host.run_yakctl_json("add", host.root / "repos" / "echo-0", "--backend", "echo")

    load_generator.run_job(agent_id, job="job-1000")
    load_generator.run_job(agent_id, job="job-1000")
    with pytest.raises(JobError):
        load_generator.run_job(agent_id, job=model.add_script("refuse", HttpError()))
    barrier = Barrier()
    load_generator.run_job(agent_id, "queue", job=model.add_script("never end", barrier))
    assert barrier.reached.wait(60)

    injector.timeout_seconds = 0.1
    injector.find_violations()
    with subprocess.Popen(["sleep", "30"], env=host.env):
        injector.stop()
    violation_counts = {name: len(descriptions) for name, descriptions in vars(injector.violations).items()}
    assert violation_counts == dict.fromkeys(vars(Violations()), 1)
