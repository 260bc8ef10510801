"""An A2A answer without `requestId` is accepted only where it can mean no other question."""

from tests.support.agent import get_input_request
from tests.support.approvals import script_commands
from tests.support.host import get_task_state


def start_two_approvals(create_agent):
    """Return an agent, and its task that asks to create `first` and then `second`."""
    agent = create_agent("--policy", "ask")
    return agent, agent.send(script_commands(agent, "first", "second"))


def test_single_client_answers_every_question(create_agent):
    agent, task = start_two_approvals(create_agent)
    agent.send("approve", taskId=task["id"])
    assert get_task_state(agent.send("approve", taskId=task["id"])) == "COMPLETED"


def test_answer_after_another_client_answered_is_refused(create_agent):
    agent, task = start_two_approvals(create_agent)
    first_request_id = get_input_request(task)["requestId"]
    task = agent.run_yakctl_json("reply", task["id"], "approve", "--request", first_request_id, expect=3)
    second_request = get_input_request(task)
    agent.run_yakctl_json("restart", agent.id)
    for part in ({"text": "approve"}, {"data": {"action": "accept"}}):
        message = agent.post_parts([part], taskId=task["id"]).json()["error"]["message"]
        assert "touch second" in message
        assert second_request["requestId"] in message
    assert not (agent.workspace / "second").exists()
    answer = {"data": {"action": "accept", "requestId": second_request["requestId"]}}
    assert get_task_state(agent.post_parts([answer], taskId=task["id"]).json()["task"]) == "COMPLETED"


def test_retried_message_does_not_answer_the_next_question(create_agent):
    agent, task = start_two_approvals(create_agent)
    responses = [agent.post_parts([{"text": "approve"}], taskId=task["id"], messageId="retried") for _ in range(2)]
    assert [response.status_code for response in responses] == [200, 400]
    assert not (agent.workspace / "second").exists()
    assert get_task_state(agent.send("approve", taskId=task["id"])) == "COMPLETED"
