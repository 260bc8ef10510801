"""The reasons of a receipt that go into a commit or a pull request."""

import pytest

from yak.wire.models.receipts import FileChange, Receipt, TaskUsage


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("Not in the patch: job offer.md.", "Not in the patch."),
        ("`make` fails: it may be these: a.py, draft.txt and 3 more. No repair.", "`make` fails: it may be these."),
        ("Not in the patch: draft.txt, job offer.md.", "Not in the patch."),
        ("Changed since the task wrote them: a.py.", None),
        ("`pytest` newly fails: draft.txt::test_a, old/draft.txt.", None),
    ],
)
def test_public_reasons_name_no_file_that_only_the_user_changed(reason, expected):
    receipt = Receipt([FileChange("a.py", "modified")], [], 0, TaskUsage(), "unverified", [reason])
    receipt.uncertain = ["job offer.md"]
    receipt.changed_by_others = ["a.py", "draft.txt"]
    assert receipt.public_reasons == [expected or reason]
