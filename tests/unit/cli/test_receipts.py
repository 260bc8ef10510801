"""The text of a receipt."""

from msgspec import convert

from yak.cli.output.receipts import format_receipt
from yak.wire.models.receipts import Receipt


def test_baseline_is_shown_only_if_it_was_run():
    checks = [
        {"command": "pytest", "before": "not-run", "after": "passed"},
        {"command": "mypy", "before": "failed", "after": "passed"},
    ]
    fields = {"files": [], "checks": checks, "verdict": "verified", "reasons": [], "repairs": 0, "usage": {}}
    receipt = convert(fields, Receipt)
    assert format_receipt(receipt).splitlines() == ["passed: pytest", "failed → passed: mypy", "Verdict: verified"]
