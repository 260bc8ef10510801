import tempfile

from yak.wire.state.temporary_files import ScratchDirectory, delete_temporary_files


def test_only_the_scratch_directories_of_the_exited_actor_are_deleted(tmp_path, monkeypatch):
    system_directory = tmp_path / "system"
    (system_directory / "unrelated").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(system_directory))
    abandoned, running = (ScratchDirectory(tmp_path / agent, "control") for agent in ("killed", "other"))
    for directory in abandoned, running:
        directory.create_directory()
        (directory.path / "sibling").symlink_to(system_directory / "unrelated")
    (tmp_path / "killed/tmp/yak-control-other-name").symlink_to(system_directory / "unrelated")

    delete_temporary_files(tmp_path / "killed")
    assert set(system_directory.iterdir()) == {running.path, system_directory / "unrelated"}
    assert list((tmp_path / "killed").iterdir()) == []

    running.delete_directory()
    assert list(system_directory.iterdir()) == [system_directory / "unrelated"]
    assert list((tmp_path / "other/tmp").iterdir()) == []
