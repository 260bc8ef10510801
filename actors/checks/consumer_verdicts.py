"""Applies the reports of a library's consumers to the receipt of its task."""

from yak.actors.changes.attribution import Attribution
from yak.actors.checks.baselines.selection import format_names
from yak.wire.models.receipts import CONSUMER_REASON_PREFIX, ConsumerReport, Receipt


def apply_consumer_reports(receipt: Receipt, reports: list[ConsumerReport], *, is_required: bool) -> None:
    """Add `reports` to `receipt`. With `is_required`, a consumer that was not checked rules out `verified`."""
    receipt.consumers = sorted(reports, key=lambda report: report.agent)
    # Reasons go into pull requests, so this one does not name the user's other repositories.
    if unchecked_count := sum(report.verdict == "unverified" for report in reports):
        subject = "1 consumer was" if unchecked_count == 1 else f"{unchecked_count} consumers were"
        receipt.reasons.append(f"{subject} not checked.")
        if is_required and receipt.verdict == "verified":
            receipt.verdict = "unverified"
    receipt.reasons[:0] = map(_describe_failure, receipt.broken_consumers)
    if receipt.broken_consumers and receipt.verdict != "broken":
        receipt.own_verdict = receipt.verdict
        receipt.verdict = "breaking"


def qualify_report(report: ConsumerReport, attribution: Attribution, reverted_paths: set[str]) -> ConsumerReport:
    """Return `report`, as `unverified` if its failure can be neither blamed on the task nor excused.

    `reverted_paths` are the paths in which the two versions of the library differ.
    """
    shared_paths = sorted(reverted_paths.intersection([*attribution.changed_by_others, *attribution.overwritten]))
    uncertain_paths = sorted(set(attribution.uncertain) - reverted_paths)
    if report.verdict == "broken" and shared_paths:
        reason = f"It newly fails, but someone else also changed {format_names(shared_paths)}."
    elif report.verdict == "already-failing" and uncertain_paths:
        reason = f"It fails, and the author of the changes to {format_names(uncertain_paths)} is unknown."
    else:
        return report
    return ConsumerReport(report.agent, "unverified", report.newly_failing, reason, report.output)


def _describe_failure(report: ConsumerReport) -> str:
    summary = f"{CONSUMER_REASON_PREFIX}{report.agent} newly fails"
    if report.newly_failing:
        return f"{summary}: {format_names(report.newly_failing).rstrip('.')}."
    return f"{summary}. {report.reason}".strip()
