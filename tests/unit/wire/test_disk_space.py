"""A reached quota counts as a full disk, although the disk has free space."""

import errno
import os
import sqlite3
import sys
import tempfile

import pytest

from yak.wire.state.disk_space import is_disk_full, is_disk_full_error


@pytest.mark.parametrize(("error_number", "expected"), [(errno.EDQUOT, True), (errno.EACCES, False)])
def test_refused_allocation_explains_an_sqlite_io_error(tmp_path, monkeypatch, error_number, expected):
    def refuse_file(**_):
        raise OSError(error_number, os.strerror(error_number))

    path = tmp_path / "missing/tasks.sqlite3"
    error = ExceptionGroup("", [sqlite3.OperationalError("disk I/O error")])
    assert not (is_disk_full(path) or is_disk_full_error(error, path))
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse_file)
    assert (is_disk_full(path), is_disk_full_error(error, path)) == (expected, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems write the bytes.")
def test_write_allocates_only_its_own_size_against_the_quota(tmp_path, monkeypatch):
    def allocate_within_quota(descriptor, offset, byte_count):
        if byte_count > 5000:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "posix_fallocate", allocate_within_quota)
    assert [is_disk_full(tmp_path, byte_count) for byte_count in (5000, 5001, 0)] == [False, True, True]
