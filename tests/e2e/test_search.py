"""The `/search` command, and the search results that are added to a prompt."""

from tests.support.host import get_result_text

FILES = {"billing.py": "import os\n\ndef refundInvoice():\n    return 'the-evidence'\n"}


def test_search_cites_passages_without_a_model(create_agent):
    agent = create_agent("--backend", "echo", files=FILES)
    text_part, data_part = agent.send("/search refund invoice")["parts"]
    assert text_part["text"].startswith("billing.py:3\n")
    assert [(hit["path"], hit["line"]) for hit in data_part["data"]["hits"]] == [("billing.py", 3)]
    assert data_part["data"]["partial"] is False
    assert get_result_text(agent.send("refund invoice")) == "refund invoice"


def test_prompt_includes_search_results_and_the_git_status(create_agent):
    agent = create_agent(files=FILES)
    agent.send("How do we refund an invoice?")
    prompt = agent.model.get_last_request("How do we refund").prompt
    assert '"billing.py:3"' in prompt
    assert "the-evidence" in prompt
    assert "Files with uncommitted changes: 0" in prompt
