"""How the reports of consumers change a receipt."""

import pytest

from yak.actors.changes.attribution import Attribution
from yak.actors.checks.consumer_verdicts import apply_consumer_reports, qualify_report
from yak.wire.models.receipts import ConsumerReport, Receipt, TaskUsage


@pytest.mark.parametrize(
    ("own_verdict", "consumer_verdict", "is_required", "expected"),
    [
        ("verified", "broken", False, ("breaking", "verified")),
        ("suspect", "broken", False, ("breaking", "suspect")),
        ("broken", "broken", True, ("broken", None)),
        ("verified", "already-failing", True, ("verified", None)),
        ("verified", "unverified", False, ("verified", None)),
        ("verified", "unverified", True, ("unverified", None)),
        ("unverified", "verified", False, ("unverified", None)),
    ],
)
def test_verdict_follows_the_precedence(own_verdict, consumer_verdict, is_required, expected):
    receipt = Receipt([], [], 0, TaskUsage(), own_verdict, [])
    apply_consumer_reports(receipt, [ConsumerReport("app", consumer_verdict)], is_required=is_required)
    assert (receipt.verdict, receipt.own_verdict) == expected


def test_reasons_name_only_the_broken_consumers():
    receipt = Receipt([], [], 0, TaskUsage(), "suspect", ["A test was deleted."])
    reports = [ConsumerReport("private", "unverified"), ConsumerReport("app", "broken", ["test_a"])]
    apply_consumer_reports(receipt, reports, is_required=False)
    expected = ["The consumer app newly fails: test_a.", "A test was deleted.", "1 consumer was not checked."]
    assert receipt.reasons == expected
    assert receipt.public_reasons == ["1 consumer newly fails.", *expected[1:]]


@pytest.mark.parametrize(
    ("verdict", "attribution", "expected"),
    [
        ("broken", Attribution(changed_by_others=["other.py"]), "broken"),
        ("broken", Attribution(changed_by_others=["task.py"]), "unverified"),
        ("broken", Attribution(overwritten=["task.py"]), "unverified"),
        ("already-failing", Attribution(uncertain=["other.py"]), "unverified"),
        ("already-failing", Attribution(uncertain=["task.py"]), "already-failing"),
        ("verified", Attribution(uncertain=["other.py"], overwritten=["task.py"]), "verified"),
    ],
)
def test_failure_with_an_unknown_author_is_unverified(verdict, attribution, expected):
    assert qualify_report(ConsumerReport("app", verdict), attribution, {"task.py"}).verdict == expected
