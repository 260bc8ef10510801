import math

import pytest

from tests.support.journal import JournalFixture
from yak.actors.changes.authorship import decision, timing


@pytest.fixture(autouse=True)
def quick_commands(monkeypatch):
    """Every command counts as quick, however loaded the machine is."""
    monkeypatch.setattr(decision, "MAX_QUICK_COMMAND_SECONDS", math.inf)
    monkeypatch.setattr(timing, "MAX_STEP_SECONDS", math.inf)


@pytest.fixture
def slow_commands(monkeypatch, quick_commands):
    """Every command counts as slow, without a wait."""
    monkeypatch.setattr(decision, "MAX_QUICK_COMMAND_SECONDS", 0)


@pytest.fixture
def workspace(tmp_path):
    return JournalFixture(tmp_path)


@pytest.fixture
def plain_workspace(tmp_path):
    return JournalFixture(tmp_path, is_repository=False)
