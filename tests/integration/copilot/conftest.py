import pytest

from tests.support.backend import open_backend


@pytest.fixture
async def agent(tmp_path, copilot_runtime_path, model, monkeypatch):
    async with open_backend("copilot", tmp_path, model, copilot_runtime_path, monkeypatch) as fixture:
        yield fixture
