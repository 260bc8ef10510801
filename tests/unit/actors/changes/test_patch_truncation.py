"""The truncation of a delivery's patch."""

from yak.actors.changes.diffs.patch_truncation import truncate_patch

TASK_ID = "0" * 36


def build_section(path, line_count):
    header = f"diff --git a/{path} b/{path}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{line_count} @@\n"
    return header + "+some text\n" * line_count


def test_short_patch_is_unchanged():
    patch = build_section("a", 3)
    assert truncate_patch(patch, len(patch), TASK_ID) == patch


def test_long_files_share_length_and_keep_short_file():
    short_section = build_section("c", 20)
    result = truncate_patch(build_section("a", 3000) + build_section("b", 2000) + short_section, 4000, TASK_ID)
    summary, first, second, _ = result.split("diff --git ")
    assert 3800 < len(result) <= 4000
    assert summary == f"This patch is truncated to 4,000 characters. `yakctl diff {TASK_ID}` prints all of it.\n"
    for section, line_count in ((first, 3000), (second, 2000)):
        assert (shown_count := section.count("+some text\n")) > 100
        assert section.endswith(f"text\n[Lines left out: {line_count - shown_count:,}]\n")
    assert result.endswith(short_section)


def test_files_that_do_not_fit_are_counted():
    result = truncate_patch("".join(build_section(index, 50) for index in range(2000)), 4000, TASK_ID)
    assert len(result) <= 4000
    assert f"leaves out the last {2000 - result.count('diff --git '):,} of its 2,000 files" in result
