"""Imports after an upgrade has replaced the files of a running process."""

import importlib
import shutil
import sys

import pytest

import yak.wire
from tests.support.host import write_files
from yak.wire.errors import YakError
from yak.wire.system import import_guard


def install_library(site_directory, name, version):
    for metadata_directory in site_directory.glob(f"{name}-*"):
        shutil.rmtree(metadata_directory)
    record = f"{name}/__init__.py,,\n"
    write_files(site_directory, {f"{name}/__init__.py": "", f"{name}-{version}.dist-info/RECORD": record})


@pytest.fixture
def site_directory(tmp_path, monkeypatch):
    """Yield a guarded `site-packages` with two libraries and the package `yak.wire.sample`."""
    directory = tmp_path / "site-packages"
    write_files(directory / "yak/wire/sample", {"__init__.py": "", "first.py": "VALUE = 1", "second.py": "VALUE = 2"})
    for name in ("sample_upgraded", "sample_unchanged"):
        install_library(directory, name, "1.0")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(yak.wire, "sample", None, raising=False)
    monkeypatch.setattr(import_guard, "_ROOT_DIRECTORY", str(directory / "yak"))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    import_guard.install_import_guard("wire")
    yield directory
    for name in [name for name in sys.modules if name.startswith(("yak.wire.sample", "sample_"))]:
        del sys.modules[name]


def test_changed_and_deleted_modules_keep_their_initial_code(site_directory):
    (site_directory / "yak/wire/sample/first.py").write_text("VALUE = 'new'")
    assert importlib.import_module("yak.wire.sample.first").VALUE == 1
    shutil.rmtree(site_directory)
    assert importlib.import_module("yak.wire.sample.second").VALUE == 2


def test_only_a_library_with_another_version_is_refused(site_directory):
    install_library(site_directory, "sample_upgraded", "2.0")
    install_library(site_directory, "sample_unchanged", "1.0")
    with pytest.raises(YakError, match="yakd restart"):
        importlib.import_module("sample_upgraded")
    assert importlib.import_module("sample_unchanged").__name__ == "sample_unchanged"
