import subprocess

import pytest

from tests.support.journal import JournalFixture

SECRET_LINE = "token = 'ghp" + "_" + "aB3dE6gH9" * 4 + "'"


@pytest.mark.parametrize(
    ("before", "after", "needs_option"),
    [
        ("S x=1 b", "S x=2 b", False),
        ("a x=1 b S c", "a x=2 b S c", False),
        ("a x=1 b S c y=1", "a x=2 new b S c y=2", False),
        ("a x=1 S b", "a x=2 S b", True),
        ("S S b", "S new S b", True),
        ("S", "S new", True),
    ],
)
def test_patch_with_unchanged_secret_nearby_omits_only_that_line(tmp_path, before, after, needs_option):
    old_text, new_text = (f"{text}\n".replace(" ", "\n").replace("S", SECRET_LINE) for text in (before, after))
    fixture = JournalFixture(tmp_path)
    fixture.commit_files({"a.py": old_text})
    changes = fixture.journal.get_change_set(fixture.run_task({"a.py": new_text}))
    assert "ghp" not in changes.patch
    assert any("--unidiff-zero" in note for note in changes.notes) == needs_option
    (copy := tmp_path / "applied").mkdir()
    (copy / "a.py").write_text(old_text)
    options = ["--unidiff-zero"] if needs_option else []
    subprocess.run(["git", "apply", *options], input=changes.patch, text=True, cwd=copy, check=True)
    assert (copy / "a.py").read_text() == new_text
