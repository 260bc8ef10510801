"""The description of an agent's toolchain, which only a terminal is shown."""

from typing import Literal

from msgspec import Struct


class ToolchainInfo(Struct, rename="camel"):
    """The toolchain of an agent's tasks that no terminal sent."""

    agent: str
    source: Literal["terminal", "host"]
    programs: dict[str, str]
    """The path of each common interpreter and compiler that is found."""
    variables: dict[str, str]
    warnings: list[str]
    """The parts that are not used, because they belong to another project or no longer exist."""
