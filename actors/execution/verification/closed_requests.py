"""Reruns the acceptance commands of closed requests in a task that uses changed libraries."""

from pathlib import Path

from yak.actors.checks.requirements import add_unverified_reason
from yak.actors.checks.runs.results import CheckResult
from yak.actors.checks.verdict import MAX_REPORT_OUTPUT_LENGTH, VerificationResult
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.setup.task_libraries import locate_library_copy
from yak.actors.execution.verification.check_runner import CheckRunner
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision
from yak.wire.models.libraries import LibraryVersion
from yak.wire.models.receipts import CheckReport


async def rerun_closed_requests(
    libraries: list[LibraryVersion],
    tree: Path,
    runner: CheckRunner,
    authorizer: TaskAuthorizer,
    verification: VerificationResult,
) -> list[CheckResult]:
    """Run the acceptance commands of `libraries` in the worktree `tree`, report them, and return their results.

    They have no baseline, so a failure makes `verification` only unverified. So does a command that needs approval.
    """
    results = []
    for library in libraries:
        copy = locate_library_copy(tree, library)
        for acceptance in library.acceptance_commands:
            label = f"The acceptance command of {acceptance.request}"
            decision = (await authorizer.evaluate_actions(ShellAction(acceptance.command))).decision
            if decision is PolicyDecision.REFUSE or (decision is PolicyDecision.ASK and not acceptance.is_vetted):
                add_unverified_reason(verification, f"{label} did not run, since the policy does not allow it.")
                continue
            command, _ = copy.relocate_command(acceptance.command, {})
            result = await runner.run_acceptance(command, {"YAK_DELIVERY": str(copy.directory)})
            results.append(result)
            report = CheckReport(acceptance.command, "not-run", result.state)
            verification.checks.append(report)
            if result.state != "passed":
                report.newly_failing = result.get_failed_tests()
                report.output = result.output[-MAX_REPORT_OUTPUT_LENGTH:]
                add_unverified_reason(verification, f"{label} fails against the changed {library.provider}.")
    return results
