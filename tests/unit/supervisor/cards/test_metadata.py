import pytest

from tests.support.host import create_repository, wait_until, write_files
from yak.supervisor.cards.metadata import (
    MAX_DESCRIPTION_LENGTH,
    PROFILE_PATH,
    AgentProfile,
    Skill,
    read_metadata,
    read_profile,
)
from yak.wire.errors import YakError

README_PROFILE = AgentProfile("Yak", "Shaves yaks in bulk.")
DEFAULT_PROFILE = AgentProfile("herd", "Answers questions about herd and works on it.")
BADGE = "[![Build status](b.svg)](https://ci.test)"
RESTRUCTURED_TEXT_README = """\
.. image:: logo.png

===
Yak
===

|build status|

.. |build status| image:: b.svg
   :target: https://ci.test
.. include:: other.rst
.. note:: Not this one.

Shaves ``yaks`` in `bulk <https://a.test>`_.
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.md", f"# Yak {BADGE}\n\n{BADGE}\n{BADGE}\n\nShaves `yaks`\nin [**bulk**](x).\n\nNot this one."),
        ("readme.md", "\ufeffYak\r\n===\r\n\r\nShaves yaks in bulk.\r\n"),
        ("README.md", "---\r\ntitle: Not this\r\n---\r\n# Yak\n<!-- not this one -->\n> Shaves yaks in bulk."),
        ("README.md", '<img src="l.png">\n<h1 align="center">Yak</h1>\n<div><b>Shaves yaks&nbsp;in bulk.</b></div>'),
        ("README.md", "# Yak\nEnglish | [中文](z)\n\n[Docs](d) · [Get help](h)\n\nShaves yaks in bulk."),
        ("README.md", "# Yak\n> [!NOTE]\n> Not this one.\n\n- nor this\n\n```\n# nor this\n```\nShaves yaks in bulk."),
        ("README.md", "Our sponsors say hello.\n\n# Yak\n\n## About\n\nShaves yaks in bulk."),
        ("README.md", b"# Yak\n\nShaves yaks in bulk.\n\nBy Ren\xe9."),
        ("README.rst", RESTRUCTURED_TEXT_README),
        ("README.rst", "\ufeff" + RESTRUCTURED_TEXT_README.replace("\n", "\r\n")),
    ],
)
def test_read_profile_uses_readme_title_and_first_prose(tmp_path, name, text):
    write_files(tmp_path, {name: text, "other.rst": "Never included text."})
    assert read_profile("herd", tmp_path) == README_PROFILE


@pytest.mark.parametrize("sections", ["# Installation\n\nRun it.", "# Speed\n\nIt is fast.\n\n# Thanks"])
def test_read_profile_ignores_section_heading_as_name(tmp_path, sections):
    write_files(tmp_path, {"README.md": "![Yak](logo.png)\n\nヤクを刈ります。\n\n" + sections})
    assert read_profile("herd", tmp_path) == AgentProfile("herd", "ヤクを刈ります。")


def test_read_profile_non_utf8_readme_logs_and_uses_defaults(tmp_path, caplog):
    write_files(tmp_path, {"README.md": "# Yak\n\nShaves yaks in bulk.".encode("utf-16")})
    assert read_profile("herd", tmp_path) == DEFAULT_PROFILE
    assert "not UTF-8" in caplog.text


def test_read_profile_prefers_profile_file_to_readme_to_defaults(tmp_path):
    assert read_profile("herd", tmp_path) == DEFAULT_PROFILE
    write_files(tmp_path, {"README.md": "# Yak\n\nShaves yaks in bulk."})
    assert read_profile("herd", tmp_path) == README_PROFILE
    for name in ("Bos", "Dri"):
        write_files(tmp_path, {PROFILE_PATH: f'\ufeff{{"Name": "{name}", "description": " ", "more": 1}}'})
        assert read_profile("herd", tmp_path) == AgentProfile(name, README_PROFILE.description)


def test_read_profile_unchanged_file_is_cached(tmp_path, caplog):
    def is_readme_parsed():
        caplog.clear()
        read_profile("herd", tmp_path)
        return bool(caplog.records)

    write_files(tmp_path, {"README.md": b"# Caf\xe9"})
    assert is_readme_parsed()
    wait_until(lambda: not is_readme_parsed())
    write_files(tmp_path, {"README.md": b"# Caf\xe8"})
    assert is_readme_parsed()


def test_read_profile_truncates_and_strips_control_characters(tmp_path):
    write_files(tmp_path, {"README.md": "# \x1b[32mYak\x07\n\n" + "long words " * 100_000})
    profile = read_profile("herd", tmp_path)
    assert profile.name == "Yak"
    assert profile.description.endswith("…")
    assert len(profile.description) <= MAX_DESCRIPTION_LENGTH


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{\n"name" "x"}', "line 2"),
        ('{"name": 3}', "name: Expected `str`"),
        ('{"name": "\\ud800"}', "surrogate"),
        pytest.param(" " * 70_000 + "{}", "larger than 64 KiB", id="large"),
    ],
)
def test_read_profile_invalid_file_error_has_reason_and_no_local_path(tmp_path, text, reason):
    write_files(tmp_path, {PROFILE_PATH: text})
    with pytest.raises(YakError, match=f"^{PROFILE_PATH}.*{reason}") as exception_info:
        read_profile("herd", tmp_path)
    assert str(tmp_path) not in exception_info.value.message


def test_read_profile_does_not_follow_symlink_out_of_workspace(tmp_path):
    write_files(tmp_path, {"out/README.md": "# Secret", "out/agent-profile.json": '{"name": "Secret"}', "w/a": ""})
    (tmp_path / "w/README.md").symlink_to(tmp_path / "out/README.md")
    assert read_profile("herd", tmp_path / "w") == DEFAULT_PROFILE
    (tmp_path / "w/.agent").symlink_to(tmp_path / "out")
    with pytest.raises(YakError, match="not a file inside the workspace"):
        read_profile("herd", tmp_path / "w")


def test_read_metadata_reads_current_skills_from_front_matter(tmp_path, caplog):
    skill_text = "\ufeff---\r\nName: Close Shave\r\ndescription: >\r\n  Shaves\r\n  closely.\r\n---\r\nBody"
    workspace = create_repository(tmp_path / "r", {"a/shave/SKILL.md": skill_text, "b/copy/SKILL.md": skill_text})
    first_skill = Skill("close-shave", "Close Shave", "Shaves closely.")
    assert read_metadata("herd", workspace).skills == [first_skill]
    write_files(workspace, {"c/comb/SKILL.md": "---\nname: [\n---\n"})
    assert read_metadata("herd", workspace).skills == [first_skill, Skill("comb", "comb", "The comb skill.")]
    assert "c/comb/SKILL.md" in caplog.text


def test_readme_that_crashes_its_parser_is_ignored(tmp_path):
    write_files(tmp_path, {"README.rst": '.. csv-table::\n   :delim: "\n\n   a'})
    assert read_profile("herd", tmp_path) == DEFAULT_PROFILE


def test_only_one_level_of_substitutions_is_expanded(tmp_path):
    definitions = "".join(f".. |s{level}| replace:: Yak {f'|s{level + 1}| ' * 2}\n" for level in range(40))
    write_files(tmp_path, {"README.rst": f"|s0| shaves in bulk.\n\n{definitions}"})
    assert read_profile("herd", tmp_path).description == "Yak |s1| |s1| shaves in bulk."
