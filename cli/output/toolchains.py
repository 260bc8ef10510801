"""Formats the description of an agent's toolchain."""

from yak.wire.models.toolchains import ToolchainInfo

_SOURCES = {"terminal": "the toolchain stored from a terminal", "host": "the host's toolchain"}


def format_toolchain(info: ToolchainInfo) -> str:
    """Return the source of the toolchain, then a line for each program and each warning."""
    lines = [f"{info.agent} uses {_SOURCES[info.source]}, except for tasks that a terminal sends."]
    lines += [f"  {name:<9}{path}" for name, path in info.programs.items()]
    return "\n".join([*lines, *(f"{warning}." for warning in info.warnings)])


def summarize_toolchain(info: ToolchainInfo) -> str:
    """Return the content of `format_toolchain` as one line."""
    programs = ", ".join(info.programs.values()) or "no known interpreter or compiler"
    return " ".join([f"It uses {_SOURCES[info.source]}: {programs}.", *(f"{warning}." for warning in info.warnings)])
