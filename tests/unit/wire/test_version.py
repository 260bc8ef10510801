"""The build id and its cache."""

import shutil
import sys

import pytest

from tests.support.host import write_files
from yak.wire import version
from yak.wire.version import read_installed_build_id


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Return an installation whose id is cached at once."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(version, "_MIN_CACHED_AGE_NS", -(10**12))
    write_files(tmp_path / "yak", {"cli/a.py": "a = 1\n", "wire/state/b.py": "b = 1\n", "wire/__pycache__/b.pyc": ""})
    return tmp_path / "yak"


def test_unchanged_files_are_not_read_again(root, monkeypatch):
    build_id = read_installed_build_id(root)
    monkeypatch.setattr(version, "zlib", None)
    assert read_installed_build_id(root) == build_id


def test_copy_has_the_same_id(root, tmp_path):
    build_id = read_installed_build_id(root)
    assert read_installed_build_id(shutil.copytree(root, tmp_path / "copy")) == build_id


def test_edit_addition_and_deletion_each_change_a_cached_id(root):
    build_ids = {read_installed_build_id(root)}
    for files in ({"wire/state/b.py": "b = 22\n"}, {"actors/c.py": "c = 1\n"}):
        write_files(root, files)
        build_ids.add(read_installed_build_id(root))
    (root / "cli/a.py").unlink()
    build_ids.add(read_installed_build_id(root))
    assert len(build_ids) == 4


def test_id_of_recently_written_files_is_not_cached(root, monkeypatch):
    monkeypatch.setattr(version, "_MIN_CACHED_AGE_NS", 10**12)
    read_installed_build_id(root)
    assert not (root / "wire/__pycache__/build-id").exists()


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"0badc0de", b"0badc0de 1"])
def test_damaged_cache_is_ignored(root, content):
    build_id = read_installed_build_id(root)
    (root / "wire/__pycache__/build-id").write_bytes(content)
    assert read_installed_build_id(root) == build_id
