import pytest

from tests.support.backend import open_backend


@pytest.fixture
async def agent(tmp_path, model, monkeypatch):
    async with open_backend("claude", tmp_path, model, None, monkeypatch) as fixture:
        yield fixture
