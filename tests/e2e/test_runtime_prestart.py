"""A prompt to a sleeping agent starts its runtime before the actor has read the prompt."""

import psutil

from tests.support.host import get_task_state, wait_until


def list_runtimes(host, agent_id):
    pid = host.get_agent(agent_id)["pid"]
    assert pid
    return [child for child in psutil.Process(pid).children() if "copilot" in child.name()]


def test_unused_prestarted_runtime_counts_toward_the_limit_and_is_evicted(unstarted_host, copilot_runtime_path, model):
    host = unstarted_host
    host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), **model.env}
    host.start("--max-awake", "1").register_agents(["commanded", "refusing", "working"])
    host.send("commanded", "/help")
    assert not list_runtimes(host, "commanded")

    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Only the actor refuses this."}]}
    request = {"message": message | {"metadata": {"checks": "invalid"}}}
    assert "metadata.checks must be" in host.http.post("/agents/refusing/message:send", json=request).text
    (runtime,) = list_runtimes(host, "refusing")
    assert "yakd_runtimes 1.0" in host.http.get("/metrics").text

    assert get_task_state(host.send("working", "A prompt.")) == "COMPLETED"
    wait_until(lambda: not runtime.is_running())
