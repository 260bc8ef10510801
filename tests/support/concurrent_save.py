"""Makes an uncertain change: the user saves `saved.txt` while one of a task's commands runs."""

import threading
from contextlib import contextmanager

from tests.support.host import wait_until
from tests.support.model_server import call_shell


@contextmanager
def save_during_command(agent):
    """Yield a step for the model's script. Its command runs until the user has saved the file."""
    flag_file = agent.workspace.with_name(f"{agent.id}.started")
    script = f"touch {flag_file}; while [ -e {flag_file} ]; do sleep 0.1; done; sleep 1.5"
    (agent.workspace / "slow.sh").write_text(script)
    agent.run_yakctl_json("policy", "allow", "sh slow.sh", "-a", agent.id)  # `flag_file` is outside the workspace

    def save_file():
        wait_until(flag_file.exists, 60)
        (agent.workspace / "saved.txt").write_text("the user's\n")
        flag_file.unlink()

    saving_thread = threading.Thread(target=save_file)
    saving_thread.start()
    try:
        yield call_shell("sh slow.sh")
    finally:
        saving_thread.join()
