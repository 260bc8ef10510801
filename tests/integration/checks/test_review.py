"""The verdicts of script tasks in an in-process actor, for changes that span directories."""

import pytest

from tests.support.checks import require_program
from tests.support.host import run_git, write_files
from tests.support.in_process_actor import run_actor
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.operations import SendMessage

pytestmark = [pytest.mark.anyio, require_program("make"), require_program("node")]

FILES = {
    "lib/index.js": "exports.add = (a, b) => a + b\n",
    "web/Makefile": ".PHONY: test\ntest:\n\tnode test/a.js\n",
    "web/test/a.js": "const { add } = require('../../lib')\n"
    "require('node:test')('adds', () => require('assert').equal(add(1, 2), 3))\n",
}
FAULTY_LIBRARY = {"lib/index.js": "exports.add = () => 0\n"}


@pytest.mark.parametrize(
    ("has_failure", "script", "verdict"),
    [
        (False, "mv web frontend", "verified"),
        (True, "mv web frontend", "already-failing"),
        (False, "mkdir apps && mv web apps", "broken"),
        (False, "mv web frontend && printf '\\t-true\\n' >> frontend/Makefile", "suspect"),
        (False, "echo 'exports.add = () => 0' > lib/index.js", "broken"),
    ],
    ids=["move", "move-with-old-failure", "move-breaks-import", "move-and-change", "undeclared-import"],
)
async def test_verdict_follows_a_subproject(tmp_path, has_failure, script, verdict):
    async with run_actor(tmp_path, check_consumers=False) as actor:
        workspace = tmp_path / "workspace"
        write_files(workspace, FILES | (FAULTY_LIBRARY if has_failure else {}))
        for arguments in ("init", "-q"), ("add", "-A"), ("commit", "-qm", "Start"):
            run_git(workspace, *arguments)
        task = await actor.send(SendMessage.from_text("Change it", base="HEAD", script=script))
    receipt = Receipt.from_artifacts(task.artifacts)
    assert receipt.verdict == verdict, receipt.reasons
