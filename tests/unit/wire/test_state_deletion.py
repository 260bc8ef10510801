"""What a stopping host and a prune may delete."""

import os
import socket
from contextlib import chdir

from yak.wire.state.paths import ACTOR_LOG_FILE, HostPaths
from yak.wire.state.removal_marker import is_removed_before, write_removal_marker


def test_socket_directory_is_deleted_only_without_other_files(tmp_path):
    paths = HostPaths.locate(None, None, {"YAK_HOME": str(tmp_path)})
    directory = paths.socket_directory
    directory.mkdir()
    (directory / "notes.txt").touch()
    with chdir(directory), socket.socket(socket.AF_UNIX) as listener:
        listener.bind("control")
    paths.delete_socket_directory()
    assert os.listdir(directory) == ["notes.txt"]

    (directory / "notes.txt").unlink()
    paths.delete_socket_directory()
    assert not directory.exists()


def test_old_removal_marker_does_not_count_after_a_later_actor(tmp_path):
    assert not is_removed_before(tmp_path, 2000)
    write_removal_marker(tmp_path)
    os.utime(tmp_path / "removed", (1000, 1000))
    assert is_removed_before(tmp_path, 2000)

    (tmp_path / ACTOR_LOG_FILE).touch()
    os.utime(tmp_path / ACTOR_LOG_FILE, (3000, 3000))
    assert not is_removed_before(tmp_path, 2000)
    assert is_removed_before(tmp_path, 4000)
