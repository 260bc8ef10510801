"""Builds regular expressions that search shell commands of any length in linear time."""


def build_call_pattern(program_pattern: str) -> str:
    """Return a pattern for a simple command up to its first word that matches `program_pattern`.

    It is tried once for each command, so a pattern that follows it may scan all the arguments.
    """
    return rf"(?<![^&|;\n])(?>[^&|;\n]*?\b(?:{program_pattern}))"
