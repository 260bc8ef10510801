"""A Python consumer's checks run against the changed library, and pass only with evidence that they loaded it."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.support.host import read_tree, write_files
from tests.support.library_checks import HOST_ORIGIN, run_pair
from tests.support.python_checks import link_bytecode_caches
from yak.actors.execution.verification import library_check
from yak.wire.a2a.types import TaskState
from yak.wire.errors import YakError
from yak.wire.models.libraries import AcceptanceCommand
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.frames import CancelCall
from yak.wire.protocol.operations import SendMessage

pytestmark = pytest.mark.anyio

SOURCE = "def make(text):\n    return text.lower()\n"
WRONG_SOURCE = "def make(text):\n    return text\n"
RENAMED_SOURCE = SOURCE.replace("make", "create")
LIBRARY = {"pyproject.toml": '[project]\nname = "slug"\n', "src/slug/__init__.py": SOURCE}
INSTALLED = {"slug/__init__.py": SOURCE}


def build_tests(imports="from slug import make", extra=""):
    body = f"    def test_lower(self):\n        self.assertEqual(make('A'), 'a')\n{extra}"
    return {"test_app.py": f"import unittest\n{imports}\nclass AppTest(unittest.TestCase):\n{body}"}


@pytest.fixture
async def pair(tmp_path, bytecode_directory):
    async with run_pair(tmp_path, "python") as library_pair:
        link_bytecode_caches(tmp_path / "state", bytecode_directory)
        yield library_pair


@pytest.mark.parametrize(
    ("source", "verdict"), [(SOURCE + "# new\n", "verified"), (WRONG_SOURCE, "broken"), (RENAMED_SOURCE, "broken")]
)
@pytest.mark.parametrize("path", ["src/slug/__init__.py", "slug/__init__.py", "slug.py"])
async def test_installed_library_is_substituted_and_nothing_is_written(pair, path, source, verdict):
    pair.commit_files({}, {path: SOURCE})
    write_files(pair.workspace, build_tests())  # uncommitted work
    pair.create_venv(INSTALLED)
    trees = read_tree(pair.workspace), read_tree(pair.library_path)
    report = await pair.check_change({path: source})
    assert (report.verdict, bool(report.newly_failing)) == (verdict, verdict == "broken"), report
    assert (read_tree(pair.workspace), read_tree(pair.library_path)) == trees


@pytest.mark.parametrize("is_editable", [False, True])
@pytest.mark.parametrize(("module", "path"), [("slug.old", "slug/old.py"), ("slug_old", "slug_old.py")])
async def test_deleted_module_does_not_fall_back_to_the_installed_copy(pair, module, path, is_editable):
    pair.commit_files(build_tests(f"from {module} import make"), LIBRARY | {f"src/{path}": SOURCE})
    pair.create_venv({"slug.pth": f"{pair.library_path}/src\n"} if is_editable else INSTALLED | {path: SOURCE})
    report = await pair.check_change({f"src/{path}": None})
    assert report.verdict == "broken"
    assert f"No module named '{module}'" in report.output


async def test_namespace_package_keeps_its_other_members(pair):
    pair.commit_files(
        build_tests("import acme.other\nfrom acme.slug import make"), {"src/acme/slug/__init__.py": SOURCE}
    )
    pair.create_venv({"acme/slug/__init__.py": SOURCE})
    write_files(next(pair.workspace.glob(".venv/lib/*/site-packages")), {"acme/other.py": ""})
    assert (await pair.check_change({"src/acme/slug/__init__.py": WRONG_SOURCE})).verdict == "broken"


async def test_new_hang_is_broken_before_the_check_timeout(pair, monkeypatch):
    monkeypatch.setattr(library_check, "FIRST_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(library_check, "MIN_RERUN_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(library_check, "MAX_SLOWDOWN_FACTOR", 0)
    pair.commit_files(build_tests(), LIBRARY)
    report = await pair.check_change({"src/slug/__init__.py": "import signal\nsignal.pause()\n"})
    assert (report.verdict, "newly times out" in report.reason) == ("broken", True)


async def test_slow_check_is_not_taken_for_a_hang(pair, monkeypatch):
    monkeypatch.setattr(library_check, "FIRST_TIMEOUT_SECONDS", 0.5)
    pair.commit_files(build_tests("import time\nfrom slug import make\ntime.sleep(0.6)"), LIBRARY)
    assert (await pair.check_change({"README.md": "new"})).verdict == "verified"


async def test_old_failure_is_not_blamed_on_the_change(pair):
    pair.commit_files(build_tests(extra="    def test_old(self):\n        self.fail()\n"), LIBRARY)
    pair.create_venv(INSTALLED)
    report = await pair.check_change({"README.md": "new"})
    assert (report.verdict, report.newly_failing) == ("already-failing", [])


@pytest.mark.parametrize(
    ("consumer_files", "changes", "reason"),
    [
        ({}, {}, "It has no checks."),
        (build_tests("make = str.lower"), {}, "No check imported the changed library."),
        (build_tests("from slug import absent"), {}, "before the change"),
        (build_tests(), {"src/slug/_speedups.c": ""}, "compiled extension"),
        (build_tests(), {"src/slug/__init__.py": "import unidecode\n" + SOURCE}, "imports unidecode"),
    ],
)
async def test_consumer_without_evidence_is_not_checked(pair, consumer_files, changes, reason):
    pair.commit_files(consumer_files, LIBRARY)
    pair.create_venv(INSTALLED)
    report = await pair.check_change(changes)
    assert report.verdict == "unverified"
    assert reason in report.reason


async def test_new_dependency_comes_from_the_environment_of_the_library(pair):
    pair.commit_files(build_tests(), LIBRARY)
    pair.create_venv(INSTALLED)
    write_files(pair.library_path, {".venv/bin/python": "", ".venv/lib/python3/site-packages/unidecode.py": ""})
    assert (await pair.check_change({"src/slug/__init__.py": "import unidecode\n" + SOURCE})).verdict == "verified"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"policy": "read-only"}, "read-only"),
        ({"checks": ["git push origin main"]}, "would need approval"),
        ({"checks": ["sleep 60"], "check_timeout": 1}, "timed out"),
        ({"checks": [".venv/bin/python -c 'import slug'; echo error; exit 3"], "policy": "open"}, "may hide"),
    ],
)
async def test_check_that_gives_no_result_is_reported(tmp_path, settings, reason):
    async with run_pair(tmp_path, "python", **settings) as pair:
        pair.commit_files(build_tests(), LIBRARY)
        pair.create_venv(INSTALLED)
        report = await pair.check_change({})
    assert report.verdict == "unverified"
    assert reason in report.reason


async def test_acceptance_command_runs_for_a_consumer_without_a_manifest(tmp_path):
    command = AcceptanceCommand("r-1", 'PYTHONPATH="$YAK_DELIVERY" python3 -c "from slug import make"', is_vetted=True)
    async with run_pair(tmp_path, None) as pair:
        pair.commit_files({}, {"slug.py": SOURCE})
        report = await pair.check_change({"slug.py": RENAMED_SOURCE}, [command])
    assert report.verdict == "broken"
    assert "r-1" in report.reason


async def test_only_the_host_may_request_a_check(pair):
    pair.commit_files({}, LIBRARY)
    with pytest.raises(YakError, match="Only the host"):
        await pair.actor.call(pair.build_operation({}))


async def test_check_does_not_wait_for_a_running_task(tmp_path):
    reports = []

    async def check_during_turn(listener):
        reports.append(await pair.check_change({"src/slug/__init__.py": WRONG_SOURCE}))

    async with run_pair(tmp_path, "python", check_during_turn) as pair:
        pair.commit_files(build_tests(), LIBRARY)
        pair.create_venv(INSTALLED)
        await pair.actor.send("Work")
    assert [report.verdict for report in reports] == ["broken"]


async def test_cancelled_call_stops_the_check_and_removes_its_copies(tmp_path):
    marker = tmp_path / "started"
    async with run_pair(tmp_path, "python", policy="open", checks=[f"pwd > {marker}; sleep 600"]) as pair:
        pair.commit_files({}, LIBRARY)
        call = asyncio.create_task(pair.actor.call(pair.build_operation({}), HOST_ORIGIN))
        async with asyncio.timeout(30):
            while not (marker.exists() and marker.read_text()):
                await asyncio.sleep(0.02)
            assert pair.actor.context.get_status().is_busy
            pair.actor.actor.handle_frame(CancelCall(0))
            await pair.actor.context.scheduler.join()
        call.cancel()
    assert not (tmp_path / marker.read_text().strip()).exists()


@pytest.mark.parametrize(
    ("imports", "verdict"), [("from slug import create as make", "verified"), ("make = str.lower", "unverified")]
)
async def test_task_runs_its_commands_and_checks_against_a_library_version(
    tmp_path, bytecode_directory, imports, verdict
):
    script = "python3 -c 'from slug import create' && " if verdict == "verified" else ""
    script += f"echo \"$(sed 's/^from slug.*/{imports}/' test_app.py)\" > test_app.py"
    async with run_pair(tmp_path, "python", policy="open", check_consumers=False) as pair:
        link_bytecode_caches(tmp_path / "state", bytecode_directory)
        pair.commit_files(build_tests(), LIBRARY)
        library = pair.export_version("after", {"src/slug/__init__.py": RENAMED_SOURCE})
        task = await pair.actor.send(
            replace(SendMessage.from_text("Adapt", base="HEAD", script=script), libraries=[library])
        )
    assert task.status.state is TaskState.COMPLETED
    receipt = Receipt.from_artifacts(task.artifacts)
    assert (receipt.verdict, [file.path for file in receipt.files]) == (verdict, ["test_app.py"]), receipt
