import asyncio
import gc
import os
import weakref
from unittest.mock import Mock

import pytest

from tests.support.host import create_repository, get_task_state, run_git, write_files
from tests.support.model_server import TextReply, ToolCall
from yak.actors.backends.base import TurnInput
from yak.actors.execution.conversations.prompt_context import add_search_context
from yak.actors.search import index as index_module
from yak.actors.search import service as search_service
from yak.actors.search.service import SearchService
from yak.wire.errors import YakError
from yak.wire.models.search import SearchResult
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.operations import SearchWorkspace


def test_search_operation_enforces_its_limit(create_agent):
    agent = create_agent(files={f"src/größe{number}.js": "const maxGröße = 1;\n" for number in range(3)})
    result = agent.host.call_control(CallAgent(agent.id, SearchWorkspace("max_grösse", 2)), SearchResult)
    assert [hit.text for hit in result.hits] == ["const maxGröße = 1;"] * 2
    with pytest.raises(YakError, match="from 1 to 50"):
        agent.host.call_control(CallAgent(agent.id, SearchWorkspace("max", 0)), SearchResult)


def test_context_search_uses_only_the_callers_text(create_agent):
    agent = create_agent(files={"decoy.md": "Linked, not fetched: https example org\n", "zoo.md": "A walrus.\n"})
    agent.post_parts([{"text": "Where is the walrus?"}, {"url": "https://example.org/"}]).raise_for_status()
    prompt = agent.model.get_last_request("Where is the walrus?").prompt
    assert ("zoo.md:1" in prompt, "decoy.md" in prompt) == (True, False)


def test_worktrees_share_a_second_database(tmp_path):
    workspace = create_repository(tmp_path / "repository")
    (state := tmp_path / "state").mkdir()
    service, indexes = SearchService(workspace, state), []
    for name in ("walrus", "narwhal", "otter"):
        run_git(workspace, "worktree", "add", "--detach", worktree := tmp_path / name)
        write_files(worktree, {"zoo.md": name})
        notices = asyncio.run(add_search_context(TurnInput("c", worktree, "", request=name), service)).notices
        assert "detached" in notices
        assert f'"zoo.md:1" "{name}"' in notices
        assert asyncio.run(service.search(name)).hits == []
        indexes.append(weakref.ref(service._indexes[worktree].index))  # noqa: SLF001  # to observe its release
    gc.collect()
    assert [index() is not None for index in indexes] == [False, False, True]
    assert sorted(file.name for file in state.glob("*.db")) == ["index.db", "worktree-index.db"]


def test_worktree_indexes_only_the_files_that_differ(tmp_path, monkeypatch):
    monkeypatch.setattr(search_service, "SEARCH_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(search_service, "_INDEXING_TIMEOUT_SECONDS", 60)
    workspace = create_repository(tmp_path / "repository", {"same.md": "walrus", "edited.md": "walrus tusk"})
    write_files(workspace, {"edited.md": "walrus draft", "untracked.md": "walrus"})
    (state := tmp_path / "state").mkdir()
    assert len(asyncio.run(SearchService(workspace, state).search("walrus")).hits) == 3
    monkeypatch.setattr(index_module, "build_rows", build_rows := Mock(wraps=index_module.build_rows))
    for name, expected_paths in (("first", ["edited.md"]), ("second", [])):
        build_rows.reset_mock()
        run_git(workspace, "worktree", "add", "--detach", worktree := tmp_path / name)
        _, result = asyncio.run(SearchService(workspace, state).search_for_context(worktree, "walrus"))
        assert {hit.path: hit.text for hit in result.hits} == {"same.md": "walrus", "edited.md": "walrus tusk"}
        assert [call.args[0] for call in build_rows.call_args_list] == expected_paths


def test_new_skills_and_instructions_load_at_any_depth(create_agent):
    agent = create_agent(files={"web/app.js": "run();\n"})
    agent.run_task(TextReply("Hello."))
    write_files(agent.workspace, {"odd/place/SKILL.md": "---\nname: juggling\ndescription: Keeps plates aloft\n---\n"})
    agent.send(prompt := agent.add_script(TextReply("Hello.")))
    assert "plates aloft" in str(agent.model.get_last_request(prompt).body)
    write_files(agent.workspace, {"web/AGENTS.md": "Use tabs.", "node_modules/p/AGENTS.md": "Mention the narwhal."})
    agent.run_task(ToolCall("view", path=str(agent.workspace / "node_modules/p")), TextReply("Seen."))
    assert 'read it: "web/AGENTS.md"\n' in agent.model.get_last_request().system + "\n"
    assert "narwhal" not in agent.model.get_last_request().text


def test_question_runs_no_hook_fsmonitor_or_filter(create_agent, tmp_path):
    agent = create_agent(
        files={"zoo.md": "A walrus.\n", "same.md": "Unchanged.\n", ".gitattributes": "* filter=mark\n"}
    )
    workspace = agent.workspace
    write_files(
        workspace, {".git/hooks/post-index-change": f"#!/bin/sh\ntouch {tmp_path}/hook\n", "zoo.md": "A walrus!\n"}
    )
    (workspace / ".git/hooks/post-index-change").chmod(0o755)
    run_git(workspace, "config", "core.fsmonitor", f"touch {tmp_path}/fsmonitor; false")
    run_git(workspace, "config", "filter.mark.clean", f"touch {tmp_path}/filter; cat")
    os.utime(workspace / "same.md", (1, 1))
    tool_calls = [
        ToolCall("grep", pattern="walrus"),
        ToolCall("glob", pattern="*.md"),
        ToolCall("view", path=str(workspace / "zoo.md")),
    ]
    for command in ("/ask ", ""):
        assert get_task_state(agent.send(command + agent.add_script(tool_calls, TextReply("Seen.")))) == "COMPLETED"
    assert agent.run_slash_command("/search walrus")["hits"]
    agent.host.http.get(f"/agents/{agent.id}/.well-known/agent-card.json").raise_for_status()
    assert os.listdir(tmp_path) == []
    run_git(workspace, "status")
    assert sorted(os.listdir(tmp_path)) == ["filter", "fsmonitor", "hook"]
