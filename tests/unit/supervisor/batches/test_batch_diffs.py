"""The grouping and the size limits of a batch's patches."""

from yak.supervisor.batches.diffs import group_patches
from yak.wire.models.batches import MAX_DIFF_LENGTH, MAX_PATCH_LENGTH


def build_patch(blob_id, body):
    return f"diff --git a/f b/f\nindex {blob_id}..{blob_id}f 100644\n{body}"


def test_blob_ids_and_line_numbers_are_ignored():
    patches = {
        "a": build_patch("aa", "@@ -1 +1 @@\n-x\n+z\n"),
        "b": build_patch("bb", "@@ -1 +1 @@\n-x\n+y\n"),
        "c": build_patch("cc", "@@ -7 +7 @@ def main():\n-x\n+y\n"),
        "d": "",
    }
    assert [group.agents for group in group_patches(patches)] == [["b", "c"], ["a"]]


def test_context_lines_are_ignored():
    patches = {
        "a": build_patch("aa", "@@ -1,4 +1,4 @@\n-x\n+y\n one\n-x\n+y\n two\n\\ No newline at end of file\n"),
        "b": build_patch("bb", "@@ -1,2 +1,2 @@\n three\n-x\n+y\n@@ -20 +20 @@\n-x\n+y\n"),
        "c": build_patch("cc", "@@ -1,3 +1,3 @@\n-x\n+y\n one\n-x\n+y\n\\ No newline at end of file\n"),
    }
    assert [group.agents for group in group_patches(patches)] == [["a", "b"], ["c"]]


def test_binary_files_are_compared_by_blob_id():
    patches = {
        agent: build_patch(blob_id, "Binary files differ\n") for agent, blob_id in zip("abc", "112", strict=True)
    }
    assert [group.agents for group in group_patches(patches)] == [["a", "b"], ["c"]]


def test_long_patches_are_truncated_and_never_grouped():
    patch = "+x\n" * MAX_PATCH_LENGTH
    groups = group_patches({str(index): patch for index in range(20)})
    assert [group.truncated for group in groups] == [True] * 20
    assert len(groups[0].patch) <= MAX_PATCH_LENGTH
    assert sum(len(group.patch) for group in groups) <= MAX_DIFF_LENGTH
