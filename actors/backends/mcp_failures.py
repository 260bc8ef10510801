"""Words and deduplicates the progress lines about MCP servers that cannot be used, for every backend."""

from collections.abc import Callable


class ProblemReporter:
    """Shows each problem of one session once."""

    def __init__(self) -> None:
        self._reported_problems: set[str] = set()

    def report_problem(self, problem: str, report_progress: Callable[[str], None]) -> bool:
        """Pass `problem` to `report_progress` unless it has been reported, and return whether it was new."""
        if problem in self._reported_problems:
            return False
        self._reported_problems.add(problem)
        report_progress(problem)
        return True


def describe_failed_server(name: str, hint: str) -> str:
    """Return the line for the server `name`, ending in `hint`. It has no error text, which may contain a URL's key."""
    return f"Going on without the MCP server {name!r}, which did not start. {hint}"
