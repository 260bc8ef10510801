"""The table of `yakctl top`."""

from rich.console import Console

from yak.cli.commands.monitoring import render_usage_table
from yak.wire.protocol.control import AgentResourceUsage, HostResourceUsage, ResourceUsage


def build_agent_usage(agent_id, **fields):
    """Return the usage of an agent that has no process. `fields` replace the defaults."""
    counters = dict.fromkeys(["processes", "memory_bytes", "cpu_percent", "queued", "running", "restarts"], 0)
    return AgentResourceUsage(**{"id": agent_id, "status": "ready", "pid": None} | counters | fields)


def test_usage_table_of_200_agents_lists_active_ones_first_and_counts_the_overflow():
    agents = [build_agent_usage(f"agent-{number:03}") for number in range(198)]
    agents += [
        build_agent_usage(
            "z" * 60, processes=3, memory_bytes=84_000_000, cpu_percent=150, pid=4321, queued=7, running=1
        ),
        build_agent_usage("zz-broken", status="failed", restarts=5),
    ]
    host_usage = ResourceUsage(processes=2, memory_bytes=50_000_000, cpu_percent=1)
    usage = HostResourceUsage(host=host_usage, runtimes=1, max_awake=8, agents=agents)
    console = Console(width=80)
    with console.capture() as captured:
        console.print(render_usage_table(usage, 24))
    lines = captured.get().splitlines()
    assert len(lines) == 24
    assert lines[:2] == [
        "Agents: 1 failed, 1 working, 198 asleep",
        "Memory 134 MB (host 50 MB), CPU 151% (host 1%), runtimes 1 of 8",
    ]
    assert lines[4].split()[:2] == ["zz-broken", "failed"]
    assert lines[5].split()[1:] == ["working", "1", "7", "84", "MB", "150%", "0", "4321"]
    assert lines[-1].startswith("and 181 asleep")
