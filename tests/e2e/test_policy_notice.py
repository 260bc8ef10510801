"""The model is told the policy."""

from tests.support.host import get_result_text
from tests.support.model_server import echo_prompt


def test_policy_is_described_once_and_again_after_a_change(create_agent):
    agent = create_agent()
    assert "The tool policy is guarded." in get_result_text(agent.run_task(echo_prompt))
    assert "The tool policy" not in get_result_text(agent.run_task(echo_prompt))
    agent.run_yakctl_json("set", agent.id, "--policy", "ask")
    assert "The tool policy is ask." in get_result_text(agent.run_task(echo_prompt))
