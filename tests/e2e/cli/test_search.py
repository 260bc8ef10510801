"""`yakctl search`, and the search fallback of `yakctl ask`."""

import shutil

from tests.support.host import create_repository, get_task_state

FILES = {"kettle.py": "def boil_water():\n    return 100\n", "README.md": "# Kitchen\n"}


def test_search_covers_one_or_many_agents_and_tolerates_a_failing_one(unstarted_host):
    workspace = create_repository(unstarted_host.root / "kitchen", FILES)
    assert unstarted_host.run_yakctl_json("search", "boil", "water", cwd=workspace)["hits"][0]["path"] == "kettle.py"
    deleted_workspace = unstarted_host.add_agent("gone", "--catalog", "other", files=FILES)
    shutil.rmtree(deleted_workspace)
    search_result = unstarted_host.run_yakctl_json("search", "boil water", "--all", expect=None)
    assert [(hit["agent"], hit["path"]) for hit in search_result["hits"]] == [("kitchen", "kettle.py")]
    assert [error["agent"] for error in search_result["errors"]] == ["gone"]
    output = unstarted_host.run_program("yakctl", "search", "boil water", "--catalog", "default").stdout
    assert "kitchen: kettle.py:1" in output


def test_ask_without_a_model_fails_and_prints_search_results(unstarted_host, copilot_runtime_path):
    unstarted_host.env["COPILOT_CLI_PATH"] = str(copilot_runtime_path)
    workspace = create_repository(unstarted_host.root / "kitchen", FILES)
    result = unstarted_host.run_program("yakctl", "ask", "How is water boiled?", cwd=workspace, expect=1)
    assert "No model is set up" in result.stderr
    assert "No model answered" in result.stdout
    assert "kettle.py:1" in result.stdout
    task = unstarted_host.run_yakctl_json("ask", "How is water boiled?", cwd=workspace, expect=1)
    assert (get_task_state(task), task["status"]["message"]["parts"][1]["data"]) == ("FAILED", {"reason": "NO_MODEL"})
