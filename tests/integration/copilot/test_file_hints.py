import pytest

from tests.support.host import write_files
from tests.support.model_server import TextReply, ToolCall
from yak.actors.policy.actions import ReadAction

pytestmark = pytest.mark.anyio


async def test_failed_file_tool_says_what_to_try_next(agent, model):
    files = {"src/calc.py": "import os\n\n\ndef add(a, b):\n    return a - b\n", "old/calc.py": "", "twice": "x\nx\n"}
    write_files(agent.workspace, files | {".env": "OPENING_HOURS=9\n"})
    write_files(agent.root, {"outside.txt": "OPENING_HOURS=9\n"})
    (agent.workspace / "link.txt").symlink_to(agent.root / "outside.txt")
    missing_directory = agent.root / "missing"
    closest = 'The closest existing file is "src/calc.py"'
    cases = [
        (ToolCall("view", path=f"{missing_directory}/src/calc.py"), closest),
        (ToolCall("edit", path=f"{missing_directory}/src/calc.py", old_str="-", new_str="+"), closest),
        (ToolCall("view", path="src/Calcs.py"), closest),
        (ToolCall("edit", path="src/calk.py", old_str="-", new_str="+"), closest),
        (ToolCall("view", path="unrelated.txt"), 'call view with the path "."'),
        (ToolCall("create", path=f"{missing_directory}/new.py", file_text=""), "relative to the repository's root"),
        (ToolCall("create", path="old/calc.py", file_text=""), "call edit"),
        (ToolCall("create", path="a/b/new.py", file_text=""), "mkdir -p -- a/b"),
        (ToolCall("edit", path="src/calc.py", old_str="return b - a", new_str=""), r"def add(a, b):\n    return a - b"),
        (ToolCall("edit", path="twice", old_str="x", new_str=""), "lines 1, 2"),
        (ToolCall("edit", path=".env", old_str="OPENING_HOURS=8", new_str=""), None),
        (ToolCall("edit", path="link.txt", old_str="OPENING_HOURS=8", new_str=""), None),
    ]
    listener = await agent.run_turn(model.add_script("try it", [call for call, _ in cases], TextReply("Done.")))
    for (_, expected), result in zip(cases, model.get_last_request().results, strict=True):
        if expected:
            assert expected in result
        else:
            assert "OPENING_HOURS" not in result
    assert [action for action in listener.actions if not isinstance(action, ReadAction)] == []
    assert str(missing_directory) not in repr(listener.actions)


async def test_relative_paths_and_missing_descriptions_are_accepted(agent, model):
    calls = [
        ToolCall("create", path="new.txt", file_text="one"),
        ToolCall("edit", path="./new.txt", old_str="one", new_str="two"),
        ToolCall("bash", command="cp new.txt copy.txt"),
        ToolCall("task", agent_type="explore", name="look", prompt="look around"),
    ]
    model.add_script("look around", TextReply("Nothing here."))
    await agent.run_turn(model.add_script("try it", *calls, TextReply("Done.")))
    assert (agent.workspace / "copy.txt").read_text() == "two"
    assert "Nothing here." in model.get_last_request("try it").results[-1]
